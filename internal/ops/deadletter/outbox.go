package deadletter

import (
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/stored"
)

// A crash repeats no more than the copies that are unconfirmed, and those whose acks are on their way.
const maxUnconfirmed = 256

// outbox publishes in order, ahead of the confirms.
type outbox struct {
	ch               channel
	settled          func() error // called after each run of confirms
	pending          []outgoing
	bytes, mostBytes int
}

type outgoing struct {
	await func() error
	size  int
	done  func(refusal error)
}

// send calls done later, with nil or with the reason for which the broker did not take the message.
// done must not call send. An error means that the channel is of no more use.
func (o *outbox) send(queue string, message amqp.Publishing, done func(refusal error)) error {
	if len(o.pending) >= maxUnconfirmed || o.bytes >= o.mostBytes {
		if err := o.await((len(o.pending) + 1) / 2); err != nil {
			return err
		}
	}
	await, err := o.ch.Publish(queue, message)
	switch {
	case isRefusal(err):
		done(err)
		return nil
	case err == nil:
		size := len(message.Body) + stored.MemorySize(message.Headers)
		o.pending = append(o.pending, outgoing{await, size, done})
		o.bytes += size
	}
	return err
}

func (o *outbox) drain() error { return o.await(len(o.pending)) }

func (o *outbox) await(count int) error {
	for range count {
		oldest := o.pending[0]
		err := oldest.await()
		if err != nil && !isRefusal(err) {
			return errors.Join(err, o.settled())
		}
		o.pending[0], o.pending, o.bytes = outgoing{}, o.pending[1:], o.bytes-oldest.size
		oldest.done(err)
	}
	return o.settled()
}

func isRefusal(err error) bool {
	return errors.Is(err, pool.ErrNacked) || errors.Is(err, pool.ErrUnroutable) || errors.Is(err, pool.ErrTooLarge)
}
