package settle

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/stored"
	"amqp-supervisor/internal/rabbit/topology"
)

// IsTooLarge reports whether a copy failed because the broker takes no message of its size.
func IsTooLarge(err error) bool { return errors.Is(err, pool.ErrTooLarge) }

// MustStay reports whether MoveToWaitQueue failed for good, so that the message has to be retried in place.
func MustStay(err error) bool {
	return IsTooLarge(err) || errors.Is(err, errNoWaitQueue)
}

// MoveToWaitQueue moves a message to the wait queue for delay. That queue has the delay for its TTL, and then
// dead-letters the message back to its own queue.
func (s *Settler) MoveToWaitQueue(ctx context.Context, d Delivery, delay time.Duration) error {
	ordinary := topology.WaitQueue(d.Settings, delay)
	if d.Priority < topology.HighPriority || d.Settings.Retry.QueueType == config.TypeClassic {
		return s.waitIn(ctx, d, ordinary, delay, stored.Copy(d.Message))
	}
	// In a quorum wait queue, a message of high priority would keep the others past their time.
	if high, exists := topology.HighWaitQueue(d.Settings, delay); exists {
		if err := s.waitIn(ctx, d, high, delay, stored.Copy(d.Message)); !errors.Is(err, errNoWaitQueue) {
			return err
		}
	}
	return s.waitIn(ctx, d, ordinary, delay, stored.CopyWithoutPriority(d.Message))
}

// waitIn publishes the copy until the broker confirms it, and then schedules the original's ack.
func (s *Settler) waitIn(ctx context.Context, d Delivery, wait topology.Queue, delay time.Duration, copied amqp.Publishing) error {
	copied = stored.DueAt(copied, time.Now().Add(delay))
	ordinary := topology.WaitQueue(d.Settings, delay)
	return s.publishThenAck(ctx, d, wait.Name, func(ctx context.Context) error {
		try := func() error {
			// Other replicas look for the queue for high priorities only beside the ordinary one, so that is made in any case.
			if err := s.prepareWait(ctx, ordinary); err != nil {
				return describeCopy(ordinary.Name, err)
			}
			return describeCopy(wait.Name, s.publishToWait(ctx, d, wait, copied))
		}
		return s.untilConfirmed(d, "a retry", try, MustStay)
	})
}

// TryWaitQueue is MoveToWaitQueue for a message that can go on just as well. It tries once, briefly.
func (s *Settler) TryWaitQueue(ctx context.Context, d Delivery, delay time.Duration) error {
	wait := topology.WaitQueue(d.Settings, delay)
	return s.publishThenAck(ctx, d, wait.Name, func(ctx context.Context) error {
		return s.briefly(ctx, d, func(ctx context.Context) error { return s.publishToWait(ctx, d, wait, stored.Copy(d.Message)) })
	})
}

// Requeue swaps a message for a fresh copy at the back of its queue. It tries once, briefly.
func (s *Settler) Requeue(ctx context.Context, d Delivery, withoutPriority bool) error {
	fresh := stored.Copy(d.Message)
	if withoutPriority {
		fresh = stored.CopyWithoutPriority(d.Message)
	}
	return s.publishThenAck(ctx, d, d.Settings.Name, func(ctx context.Context) error {
		return s.briefly(ctx, d, func(ctx context.Context) error {
			return s.publishOnce(ctx, d, pool.Publication{Key: d.Settings.Name, Message: fresh, Headroom: brokerHeadroom})
		})
	})
}

// briefly is for a copy that is not worth a long wait, since the original can go on just as well.
func (s *Settler) briefly(ctx context.Context, d Delivery, publish func(context.Context) error) error {
	if alarm := s.publisher.Alarm(); alarm != "" {
		return fmt.Errorf("%w (%s)", pool.ErrAlarm, alarm)
	}
	ctx, cancel := context.WithTimeout(ctx, d.grace())
	defer cancel()
	return publish(ctx)
}

func describeCopy(queue string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot publish to %q: %w", queue, err)
}
