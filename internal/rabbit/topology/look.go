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

// Look is what the broker has revealed of a queue.
type Look struct {
	pool.Shape        // its Arguments are nil unless it is Complete
	Type       string // empty if unknown
	Complete   bool
}

// The broker compares about twenty things, and each refusal corrects one.
const maxGuesses = 24

// look finds out what a queue is. AMQP has no call for that, but the refusal of a declare names
// the first difference, so look corrects its guess until the broker agrees. A user who may not
// declare learns only the type. An error means that the connection is lost.
//
// The first guess is always quorum. With relaxed_checks_on_redeclaration a quorum queue accepts a
// classic declare, so only a refused quorum declare proves that a queue is classic.
func look(ch Declarer, name string, guess pool.Shape) (Look, error) {
	guess.Arguments = with(guess.Arguments, amqp.Table{typeArgument: definitions.Quorum})
	for range maxGuesses {
		err := ch.Compare(name, guess)
		kind, _ := guess.Arguments[typeArgument].(string)
		switch {
		case err == nil:
			return Look{Shape: guess, Type: kind, Complete: true}, nil
		case errors.Is(err, pool.ErrCannotAsk):
			return Look{}, nil
		case errtext.IsInvalidArgument(err): // the broker tried to create the queue, so it is missing
			return Look{}, nil
		case !pool.IsRefusal(err):
			return Look{}, err
		}
		if !correct(&guess, err) {
			break
		}
		if guess.Arguments[typeArgument] == definitions.Stream {
			return Look{Type: definitions.Stream}, nil
		}
	}
	kind, err := TypeOf(ch, name)
	return Look{Type: kind}, err
}

// lookAtDeadLettering finds out what AMQP can tell of where the queue's dead letters go: the arguments of
// its dead_queue, and which dead-letter exchanges are missing. An error means that the connection is lost.
func (p *Plan) lookAtDeadLettering(ch Declarer, f *Found) (err error) {
	if p.OwnersDead != "" {
		if f.OwnersDead, err = look(ch, p.OwnersDead, pool.Shape{Durable: true}); err != nil {
			return err
		}
	}
	for _, arguments := range []amqp.Table{p.Queue.Arguments, f.Queue.Arguments, f.OwnersDead.Arguments} {
		name, _ := arguments["x-dead-letter-exchange"].(string)
		if name == "" || !ch.CanRefuse(name) || slices.Contains(f.MissingExchanges, name) {
			continue
		}
		switch err := ch.DeclareExchange(name, amqp.ExchangeDirect, true, true, nil); {
		case pool.Code(err) == amqp.NotFound:
			f.MissingExchanges = append(f.MissingExchanges, name)
		case err != nil && !pool.IsRefusal(err):
			return err
		}
	}
	return nil
}

// correct takes the true value from a refusal. There is none where the broker has cut its text
// short, as it does for a long name, but a queue that is not quorum is then probably classic.
func correct(guess *pool.Shape, refusal error) bool {
	current, differs := errtext.Inequivalence(refusal)
	if !differs {
		return false
	}
	key, text := current.Key, current.Value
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
