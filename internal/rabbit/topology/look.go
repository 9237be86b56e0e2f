package topology

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/definitions"
)

// Look is what the broker has revealed of a queue.
type Look struct {
	pool.Shape        // its Arguments are nil unless it is Complete
	Type       string // empty if unknown
	Complete   bool
}

// The broker compares about twenty things, and each refusal corrects one.
const maxGuesses = 24

var (
	differenceText = regexp.MustCompile(`(?s)inequivalent arg '([^']+)' .* but current is (?:none|(?:the value )?'(.*?)'(?: of type '(\w+)')?)$`)
	typeText       = regexp.MustCompile(`of queue type rabbit_(classic|quorum)_queue$|prefetch count is not set`)
)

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
		case errors.Is(err, pool.ErrCannotAsk), isMissing(err):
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

// isMissing reports whether Compare got as far as trying to create the queue.
func isMissing(err error) bool {
	return pool.Code(err) == amqp.PreconditionFailed && strings.Contains(err.Error(), "invalid arg")
}

func isDifference(err error) bool {
	return pool.Code(err) == amqp.PreconditionFailed && strings.Contains(err.Error(), "inequivalent arg")
}

func reasonOf(err error) string {
	if refusal, is := errors.AsType[*amqp.Error](err); is {
		return refusal.Reason
	}
	return ""
}

// correct takes the true value from a refusal. There is none where the broker has cut its text
// short, as it does for a long name, but a queue that is not quorum is then probably classic.
func correct(guess *pool.Shape, refusal error) bool {
	named := differenceText.FindStringSubmatch(reasonOf(refusal))
	if named == nil {
		isNotQuorum := guess.Arguments[typeArgument] == definitions.Quorum && strings.Contains(reasonOf(refusal), "inequivalent arg '"+typeArgument+"'")
		if isNotQuorum {
			guess.Arguments[typeArgument] = definitions.Classic
		}
		return isNotQuorum
	}
	key, text, kind := named[1], named[2], named[3]
	number, notNumber := strconv.ParseInt(text, 10, 64)
	switch isNone := strings.HasSuffix(named[0], "current is none"); {
	case key == "durable":
		guess.Durable = text == "true"
	case key == "auto_delete":
		guess.AutoDelete = text == "true"
	case key == typeArgument:
		guess.Arguments[key] = cmp.Or(text, definitions.Classic)
	case key == pool.Uncreatable:
		guess.Arguments[typeArgument] = definitions.Stream
	case isNone:
		delete(guess.Arguments, key)
	case kind == "longstr", strings.HasPrefix(key, "x-dead-letter-"):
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
	if named := typeText.FindStringSubmatch(reasonOf(err)); named != nil {
		return cmp.Or(named[1], definitions.Stream), nil
	}
	return "", nil
}
