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

// A message that has gone round its queue already, in place of a side queue that is too new, waits this long, so that a short queue does not spin.
const detourPause = 20 * time.Millisecond

// Retry has a message come again after delay. Beside a copy in a new quorum queue, the original has to stay
// for some seconds. If too many do so already, it goes to the back of its own queue instead,
// with the time at which it is due. If it comes before then, it is retried with the rest of that time.
func (s *Settler) Retry(ctx context.Context, d Delivery, delay time.Duration, tooManyStay bool) error {
	if tooManyStay && d.Priority == 0 && s.isTooNew(ctx, d, topology.WaitQueue(d.Settings, delay)) {
		notDue := *d.Message
		if notDue.NotBefore == 0 {
			notDue.NotBefore = time.Now().Add(delay).UnixMilli()
		} else {
			time.Sleep(detourPause)
		}
		if s.toOwnQueue(ctx, d, stored.Copy(&notDue)) == nil {
			return nil
		}
	}
	return s.MoveToWaitQueue(ctx, d, delay)
}

// isTooNew makes a wait queue if need be, and reports whether it may not outlive a crash yet.
func (s *Settler) isTooNew(ctx context.Context, d Delivery, wait topology.Queue) bool {
	err := s.briefly(ctx, d, func(ctx context.Context) error { return s.prepareWait(ctx, wait) })
	return err == nil && s.newQueues.has(wait.Name)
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
	if withoutPriority {
		return s.toOwnQueue(ctx, d, stored.CopyWithoutPriority(d.Message))
	}
	return s.toOwnQueue(ctx, d, stored.Copy(d.Message))
}

func (s *Settler) toOwnQueue(ctx context.Context, d Delivery, fresh amqp.Publishing) error {
	return s.publishThenAck(ctx, d, d.Settings.WorkQueue(), func(ctx context.Context) error {
		return s.briefly(ctx, d, func(ctx context.Context) error {
			return s.publishOnce(ctx, d, pool.Publication{Key: d.Settings.WorkQueue(), Message: fresh, Headroom: brokerHeadroom})
		})
	})
}

// briefly is for a copy that is not worth a long wait, since the original can go on just as well.
func (s *Settler) briefly(ctx context.Context, d Delivery, publish func(context.Context) error) error {
	return s.within(ctx, d.grace(), publish)
}

func (s *Settler) within(ctx context.Context, patience time.Duration, publish func(context.Context) error) error {
	if alarm := s.publisher.Alarm(); alarm != "" {
		return fmt.Errorf("%w (%s)", pool.ErrAlarm, alarm)
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return publish(ctx)
}

func describeCopy(queue string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot publish to %q: %w", queue, err)
}
