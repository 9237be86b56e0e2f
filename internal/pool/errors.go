package pool

import (
	"errors"
	"fmt"
	"strings"

	"amqp-supervisor/internal/rabbit/errtext"

	amqp "github.com/rabbitmq/amqp091-go"
)

// OverrunError is a call that the broker did not answer in time. Its connection is closed,
// since the library offers no other way to end a call.
type OverrunError struct {
	Call  string
	Heard bool // the broker sent other things meanwhile, so the link itself was alive
}

func (e *OverrunError) Error() string { return "the broker did not answer " + e.Call + " in time" }

// ErrNoChannel means that a limit of the broker's leaves no room for another channel.
var ErrNoChannel = errors.New("no channel is to be had")

// noChannelError is ErrNoChannel in words that name the limit.
type noChannelError string

func (e noChannelError) Error() string      { return string(e) }
func (noChannelError) Is(target error) bool { return target == ErrNoChannel }

// Code is the reply code with which the broker turned a call down, or 0.
func Code(err error) int {
	if refusal, ok := errors.AsType[*amqp.Error](err); ok && refusal.Server {
		return refusal.Code
	}
	return 0
}

// IsRefusal reports whether the broker turned a call down and left the connection open.
func IsRefusal(err error) bool {
	refusal, ok := errors.AsType[*amqp.Error](err)
	return ok && refusal.Server && refusal.Recover || errors.Is(err, ErrNoChannel)
}

// IsFatal reports whether the broker has closed the connection over something that happened on it.
func IsFatal(err error) bool {
	_, atChannelLimit := errtext.ChannelLimitReached(err)
	return Code(err) != 0 && Code(err) != amqp.ConnectionForced && !IsRefusal(err) && !atChannelLimit
}

// IsAbsent reports whether the broker says that a queue does not exist. It gives the same code for
// one whose node is down.
func IsAbsent(err error) bool { return errtext.IsNoQueue(err) }

// Describe puts an error in words for an operator.
func Describe(err error) string {
	text := err.Error()
	if exception, ok := errors.AsType[*amqp.Error](err); ok {
		plain := exception.Reason
		switch {
		case exception.Server:
			plain = fmt.Sprintf("%d %s", exception.Code, errtext.WithoutUser(plain))
		case strings.HasSuffix(plain, "EOF"):
			plain = "the other side closed the connection"
		}
		text = strings.Replace(text, exception.Error(), plain, 1)
	}
	return text
}
