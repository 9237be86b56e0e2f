package topology

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/definitions"
	"amqp-supervisor/internal/rabbit/errtext"
)

// QueueInfo is what the broker has revealed of a queue.
type QueueInfo struct {
	pool.Shape        // its Arguments are nil unless it is Complete
	Type       string // empty if unknown
	Complete   bool
}

// The broker compares about twenty things, and each refusal corrects one.
const maxGuesses = 24

// discover finds out what a queue is. AMQP has no call for that, but the refusal of a declare names
// the first difference, so discover corrects its guess until the broker agrees. A user who may not
// declare learns only the type. An error means that the connection is lost.
//
// The first guess is always quorum. With relaxed_checks_on_redeclaration a quorum queue accepts a
// classic declare, so only a refused quorum declare proves that a queue is classic.
func discover(ch Declarer, name string, guess pool.Shape) (QueueInfo, error) {
	guess.Arguments = with(guess.Arguments, amqp.Table{typeArgument: definitions.Quorum})
	for range maxGuesses {
		err := ch.Compare(name, guess)
		kind, _ := guess.Arguments[typeArgument].(string)
		switch {
		case err == nil:
			return QueueInfo{Shape: guess, Type: kind, Complete: true}, nil
		case errors.Is(err, pool.ErrCannotAsk):
			return QueueInfo{}, nil
		case errtext.IsInvalidArgument(err): // the broker tried to create the queue, so it is missing
			return QueueInfo{}, nil
		case !pool.IsRefusal(err):
			return QueueInfo{}, err
		}
		if corrected := correctGuess(&guess, err); !corrected {
			break
		}
		if guess.Arguments[typeArgument] == definitions.Stream {
			return QueueInfo{Type: definitions.Stream}, nil
		}
	}
	kind, err := TypeOf(ch, name)
	return QueueInfo{Type: kind}, err
}

// discoverDeadLettering finds out what AMQP can tell of where the queue's dead letters go: the arguments of
// its dead_queue, and which dead-letter exchanges are missing. An error means that the connection is lost.
func (p *Plan) discoverDeadLettering(ch Declarer, f *Found) (err error) {
	if p.OwnersDead != "" {
		f.OwnersDead, err = discover(ch, p.OwnersDead, pool.Shape{Durable: true})
		if err != nil {
			return err
		}
	}
	for _, arguments := range []amqp.Table{p.Queue.Arguments, f.Queue.Arguments, f.OwnersDead.Arguments} {
		name, _ := arguments["x-dead-letter-exchange"].(string)
		if name == "" || !ch.CanRefuse(name) || slices.Contains(f.MissingExchanges, name) {
			continue
		}
		err := ch.DeclareExchange(name, amqp.ExchangeDirect, true, true, nil)
		switch {
		case pool.Code(err) == amqp.NotFound:
			f.MissingExchanges = append(f.MissingExchanges, name)
		case err != nil && !pool.IsRefusal(err):
			return err
		}
	}
	return nil
}

// correctGuess takes the true value from a refusal. There is none where the broker has cut its text
// short, as it does for a long name, but a queue that is not quorum is then probably classic.
func correctGuess(guess *pool.Shape, refusal error) (corrected bool) {
	current, differs := errtext.Inequivalence(refusal)
	if !differs {
		return false
	}
	key := current.Key
	text := current.Value
	if current.Truncated {
		isNotQuorum := key == typeArgument && guess.Arguments[typeArgument] == definitions.Quorum
		if isNotQuorum {
			guess.Arguments[typeArgument] = definitions.Classic
		}
		return isNotQuorum
	}
	number, notNumber := strconv.ParseInt(text, 10, 64)
	switch {
	case key == "durable":
		guess.Durable = text == "true"
	case key == "auto_delete":
		guess.AutoDelete = text == "true"
	case key == typeArgument:
		guess.Arguments[key] = cmp.Or(text, definitions.Classic)
	case key == pool.Uncreatable:
		guess.Arguments[typeArgument] = definitions.Stream
	case current.Unset:
		delete(guess.Arguments, key)
	case current.IsString, strings.HasPrefix(key, "x-dead-letter-"):
		guess.Arguments[key] = text
	case text == "true", text == "false":
		guess.Arguments[key] = text == "true"
	case notNumber == nil:
		guess.Arguments[key] = number
	default:
		guess.Arguments[key] = text
	}
	return true
}

// TypeOf asks the broker for a queue's type, and is empty where it does not tell.
func TypeOf(ch Declarer, name string) (string, error) {
	err := ch.AskType(name)
	if err != nil && !pool.IsRefusal(err) && !errors.Is(err, pool.ErrCannotAsk) {
		return "", err
	}
	return errtext.QueueType(err), nil
}
