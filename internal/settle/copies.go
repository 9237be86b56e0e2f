package settle

import (
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/topology"
)

// IsTooLarge reports whether a copy failed because its headers do not fit in a frame.
func IsTooLarge(err error) bool { return errors.Is(err, pool.ErrTooLarge) }

// Wait moves a message to the wait queue for delay.
func (s *Settler) Wait(ctx context.Context, d Delivery, delay time.Duration) error {
	defer s.copied.Store(true)
	return s.ackAfter(ctx, d, func(ctx context.Context) error {
		pub := pool.Publication{Queue: d.Settings.WaitQueue(delay), Message: d.Copy(), Headroom: brokerHeadroom}
		if d.Priority >= topology.HighPriority {
			if high, exists := topology.HighWaitQueue(d.Settings, delay); exists {
				if err := s.waitWithPriority(ctx, d, high, pub); !errors.Is(err, errNoHighWait) {
					return err
				}
				pub.Message = d.CopyWithoutPriority()
			}
		}
		return s.publishUntilConfirmed(ctx, d, pub, IsTooLarge)
	})
}

// DeadLetter moves a message to the dead queue, or rejects it to its queue's dead-letter exchange.
func (s *Settler) DeadLetter(ctx context.Context, d Delivery, failure message.Failure, reason string) error {
	if !d.Settings.HasDeadQueue() {
		d.Acker.finish(d.Tag, rejected)
	} else if err := s.ackAfter(ctx, d, func(ctx context.Context) error { return s.publishDeadLetter(ctx, d, failure) }); err != nil {
		return err
	}
	if s.logLimit.Allow() {
		s.log.Warn("message dead-lettered", "error", reason, "message_id", d.MessageID, "attempts", d.Attempts)
	}
	return nil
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
	s.noteBlocked(d, "a dead letter's headers do not fit in a frame; raise the broker's frame_max")
	<-d.Released.Done()
	return err
}

// Requeue swaps a message for a fresh copy at the back of its queue, which has its whole delivery
// limit before it. It tries once, briefly, since the original can go on just as well.
func (s *Settler) Requeue(ctx context.Context, d Delivery, fresh amqp.Publishing) error {
	if alarm := s.publisher.Alarm(); alarm != "" {
		return errors.New(alarm)
	}
	return s.ackAfter(ctx, d, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, copyGrace)
		defer cancel()
		return s.publishOnce(ctx, d, pool.Publication{Queue: d.Settings.Name, Message: fresh, Headroom: brokerHeadroom})
	})
}

// NearDeliveryLimit reports whether a message needs a fresh copy before a quorum queue drops it.
// It leaves a margin of ten returns, or half of a small limit.
func NearDeliveryLimit(limit, returns int64) bool {
	return limit >= 0 && returns >= max(limit-10, (limit+1)/2, 1)
}
