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

// MustStay reports whether Wait failed for good, so that the message has to be retried in place.
func MustStay(err error) bool {
	return IsTooLarge(err) || errors.Is(err, errNoWaitQueue)
}

// Wait moves a message to the wait queue for delay.
func (s *Settler) Wait(ctx context.Context, d Delivery, delay time.Duration) error {
	ordinary := topology.WaitQueue(d.Settings, delay)
	due := time.Now().Add(delay)
	waitIn := func(wait topology.Queue, copied amqp.Publishing) error {
		copied = stored.DueAt(copied, due)
		return s.ackAfter(ctx, d, wait.Name, func(ctx context.Context) error {
			try := func() error {
				// The ordinary one is made in any case: only beside it do others look for the one for high priorities.
				if err := s.prepareWait(ctx, ordinary); err != nil {
					return describeCopy(ordinary.Name, err)
				}
				return describeCopy(wait.Name, s.publishToWait(ctx, d, wait, copied))
			}
			return s.untilConfirmed(d, "a retry", try, MustStay)
		})
	}
	if d.Priority < topology.HighPriority || d.Settings.Retry.QueueType == config.TypeClassic {
		return waitIn(ordinary, stored.Copy(d.Message))
	}
	if high, exists := topology.HighWaitQueue(d.Settings, delay); exists {
		if err := waitIn(high, stored.Copy(d.Message)); !errors.Is(err, errNoWaitQueue) {
			return err
		}
	}
	return waitIn(ordinary, stored.CopyWithoutPriority(d.Message))
}

// TryWait is Wait for a message that can go on just as well. It tries once, briefly.
func (s *Settler) TryWait(ctx context.Context, d Delivery, delay time.Duration) error {
	wait := topology.WaitQueue(d.Settings, delay)
	return s.ackAfter(ctx, d, wait.Name, func(ctx context.Context) error {
		return s.briefly(ctx, d, func(ctx context.Context) error { return s.publishToWait(ctx, d, wait, stored.Copy(d.Message)) })
	})
}

// Requeue swaps a message for a fresh copy at the back of its queue. It tries once, briefly.
func (s *Settler) Requeue(ctx context.Context, d Delivery, withoutPriority bool) error {
	fresh := stored.Copy(d.Message)
	if withoutPriority {
		fresh = stored.CopyWithoutPriority(d.Message)
	}
	return s.ackAfter(ctx, d, d.Settings.Name, func(ctx context.Context) error {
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
