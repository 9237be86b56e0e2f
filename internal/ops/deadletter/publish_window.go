package deadletter

import (
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/stored"
)

// A crash repeats no more than the copies that are unconfirmed, and those whose acks are on their way.
const maxUnconfirmed = 256

// publishWindow publishes in order, and bounds the number and size of the messages that are unconfirmed.
type publishWindow struct {
	ch          channel
	unconfirmed []unconfirmedMessage // oldest first
	bytes       int
	mostBytes   int
}

type unconfirmedMessage struct {
	await func() error
	size  int
	done  func(refusal error)
}

func (j *job) newPublishWindow(ch channel) *publishWindow {
	return &publishWindow{ch: ch, mostBytes: j.memory.unconfirmedBytes}
}

// publish calls done later, with nil or with the reason for which the broker did not take the message.
// done must not publish. An error means that the channel is of no more use.
func (w *publishWindow) publish(queue string, message amqp.Publishing, done func(refusal error)) error {
	if len(w.unconfirmed) >= maxUnconfirmed || w.bytes >= w.mostBytes {
		if err := w.awaitOldest((len(w.unconfirmed) + 1) / 2); err != nil {
			return err
		}
	}
	await, err := w.ch.Publish(queue, message)
	if isRefusal(err) {
		done(err)
		return nil
	}
	if err != nil {
		return err
	}
	size := len(message.Body) + stored.MemorySize(message.Headers)
	w.unconfirmed = append(w.unconfirmed, unconfirmedMessage{await, size, done})
	w.bytes += size
	return nil
}

// drain waits for the outcome of every message.
func (w *publishWindow) drain() error { return w.awaitOldest(len(w.unconfirmed)) }

func (w *publishWindow) awaitOldest(count int) error {
	for range count {
		oldest := w.unconfirmed[0]
		err := oldest.await()
		if err != nil && !isRefusal(err) {
			return err
		}
		w.unconfirmed[0] = unconfirmedMessage{} // lets its letter be collected
		w.unconfirmed = w.unconfirmed[1:]
		w.bytes -= oldest.size
		oldest.done(err)
	}
	return nil
}

// isRefusal reports whether err concerns one message, and leaves the channel open.
func isRefusal(err error) bool {
	return errors.Is(err, pool.ErrNacked) || errors.Is(err, pool.ErrUnroutable) || errors.Is(err, pool.ErrTooLarge)
}
