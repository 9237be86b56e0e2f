package settle

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/topology"
)

// IsTooLarge reports whether a copy failed because the broker takes no message of its size.
func IsTooLarge(err error) bool { return errors.Is(err, pool.ErrTooLarge) }

var errNoWaitQueue = errors.New("the wait queues cannot be used")

// MustStay reports whether Wait failed for good, so that the message has to be retried in place.
func MustStay(err error) bool {
	return IsTooLarge(err) || errors.Is(err, errNoWaitQueue) || errors.Is(err, ErrCannotReject)
}

// Wait moves a message to the wait queue for delay.
func (s *Settler) Wait(ctx context.Context, d Delivery, delay time.Duration) error {
	if err := s.checkCopy(ctx, d); err != nil {
		return err
	}
	defer s.copied.Store(true)
	due := time.Now().Add(delay)
	return s.ackAfter(ctx, d, func(ctx context.Context) error {
		pub := pool.Publication{Queue: d.Settings.WaitQueue(delay), Message: message.DueAt(d.Copy(), due), Headroom: brokerHeadroom}
		if d.Priority >= topology.HighPriority {
			if high, exists := topology.HighWaitQueue(d.Settings, delay); exists {
				if err := s.waitWithPriority(ctx, d, high, pub); !errors.Is(err, errNoHighWait) {
					return err
				}
				pub.Message = message.DueAt(d.CopyWithoutPriority(), due)
			}
		}
		isGone := func(err error) bool { return errors.Is(err, pool.ErrUnroutable) && s.traits.Load().NoWaitQueues }
		err := s.publishUntilConfirmed(ctx, d, pub, func(err error) bool { return IsTooLarge(err) || isGone(err) })
		if isGone(err) {
			return errNoWaitQueue
		}
		return err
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
	defer s.copied.Store(true)
	// If the publisher's headers leave no room in the frame, ours are left out.
	for _, letter := range []amqp.Publishing{d.DeadLetter(failure), d.Copy(), d.Bare()} {
		if err = s.publishUntilConfirmed(ctx, d, pool.Publication{Queue: d.Settings.DeadQueue(), Message: letter}, IsTooLarge); !IsTooLarge(err) {
			return err
		}
	}
	// It can go nowhere, so it stays unacked and in view.
	s.noteBlocked(d, "a dead letter cannot be stored until a limit is raised: "+err.Error())
	<-d.Released.Done()
	return err
}

// Requeue swaps a message for a fresh copy at the back of its queue.
func (s *Settler) Requeue(ctx context.Context, d Delivery, fresh amqp.Publishing) error {
	return s.tryCopy(ctx, d, pool.Publication{Queue: d.Settings.Name, Message: fresh, Headroom: brokerHeadroom})
}

// tryCopy tries once, briefly, for where the original can go on just as well.
func (s *Settler) tryCopy(ctx context.Context, d Delivery, pub pool.Publication) error {
	if alarm := s.publisher.Alarm(); alarm != "" {
		return fmt.Errorf("%w (%s)", pool.ErrAlarm, alarm)
	}
	if err := s.checkCopy(ctx, d); err != nil {
		return err
	}
	if pub.Queue != d.Settings.Name {
		defer s.copied.Store(true)
	}
	return s.ackAfter(ctx, d, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, copyGrace)
		defer cancel()
		return s.publishOnce(ctx, d, pub)
	})
}
