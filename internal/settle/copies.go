package settle

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/topology"
)

// IsTooLarge reports whether a copy failed because the broker takes no message of its size.
func IsTooLarge(err error) bool { return errors.Is(err, pool.ErrTooLarge) }

// MustStay reports whether Wait failed for good, so that the message has to be retried in place.
func MustStay(err error) bool {
	return IsTooLarge(err) || errors.Is(err, errNoWaitQueue) || errors.Is(err, ErrCannotReject)
}

// Wait moves a message to the wait queue for delay.
func (s *Settler) Wait(ctx context.Context, d Delivery, delay time.Duration) error {
	if err := s.checkCopy(ctx, d); err != nil {
		return err
	}
	due := time.Now().Add(delay)
	return s.ackAfter(ctx, d, func(ctx context.Context) error {
		ordinary := topology.WaitQueue(d.Settings, delay)
		waitIn := func(wait topology.Queue, copied amqp.Publishing) error {
			copied = message.DueAt(copied, due)
			return s.untilConfirmed(d, wait.Name, func() error {
				// The ordinary one is made in any case: only beside it do others look for the one for high priorities.
				if err := s.prepareWait(ctx, ordinary); err != nil {
					return err
				}
				return s.publishToWait(ctx, d, wait, copied)
			}, MustStay)
		}
		if d.Priority >= topology.HighPriority && d.Settings.Type != config.TypeClassic {
			if high, exists := topology.HighWaitQueue(d.Settings, delay); exists {
				if err := waitIn(high, d.Copy()); !errors.Is(err, errNoWaitQueue) {
					return err
				}
			}
			return waitIn(ordinary, d.CopyWithoutPriority())
		}
		return waitIn(ordinary, d.Copy())
	})
}

// DeadLetter moves a message to the dead queue, or rejects it to its queue's dead-letter exchange.
// If it succeeds and is not done, the message comes once more, as Condemned.
func (s *Settler) DeadLetter(ctx context.Context, d Delivery, failure message.Failure) (done bool, err error) {
	if !d.Settings.HasDeadQueue() {
		return s.reject(ctx, d, failure)
	}
	err = s.ackAfter(ctx, d, func(ctx context.Context) error { return s.publishDeadLetter(ctx, d, failure) })
	return err == nil, err
}

func (s *Settler) publishDeadLetter(ctx context.Context, d Delivery, failure message.Failure) (err error) {
	// If the publisher's headers leave no room in the frame, ours are left out.
	for _, letter := range []amqp.Publishing{d.DeadLetter(failure), d.Copy(), d.Bare()} {
		if err = s.untilConfirmed(d, d.Settings.DeadQueue(), func() error { return s.publishToDead(ctx, d, letter) }, IsTooLarge); !IsTooLarge(err) {
			return err
		}
	}
	// It can go nowhere, so it stays unacked and in view.
	s.noteBlocked(d, "a dead letter cannot be stored until a limit is raised: "+err.Error())
	<-d.Released.Done()
	return err
}

// publishToDead tries once to put a letter in the dead queue.
func (s *Settler) publishToDead(ctx context.Context, d Delivery, letter amqp.Publishing) error {
	err := s.publishOnce(ctx, d, pool.Publication{Key: d.Settings.DeadQueue(), Message: letter})
	s.noteUse(d.Settings.DeadQueue())
	if errors.Is(err, pool.ErrUnroutable) {
		signal(s.queueLost)
	}
	return err
}

// Requeue swaps a message for a fresh copy at the back of its queue.
func (s *Settler) Requeue(ctx context.Context, d Delivery, fresh amqp.Publishing) error {
	return s.tryCopy(ctx, d, func(ctx context.Context) error {
		return s.publishOnce(ctx, d, pool.Publication{Key: d.Settings.Name, Message: fresh, Headroom: brokerHeadroom})
	})
}

// tryCopy tries once, briefly, for where the original can go on just as well.
func (s *Settler) tryCopy(ctx context.Context, d Delivery, publish func(context.Context) error) error {
	if alarm := s.publisher.Alarm(); alarm != "" {
		return fmt.Errorf("%w (%s)", pool.ErrAlarm, alarm)
	}
	if err := s.checkCopy(ctx, d); err != nil {
		return err
	}
	return s.ackAfter(ctx, d, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, d.grace())
		defer cancel()
		return publish(ctx)
	})
}
