package settle

import (
	"context"
	"errors"
	"fmt"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/stored"
	"amqp-supervisor/internal/rabbit/topology"
)

// NearDeliveryLimit reports whether a message should be returned no more. It leaves a margin of
// ten returns, or half of a small limit, for those that cannot be avoided.
func NearDeliveryLimit(limit, returns int64) bool {
	return limit != topology.NoLimit && returns >= max(limit-10, (limit+1)/2, 1)
}

// atDeliveryLimit leaves a margin of two returns at most. A message past the limit shows it to be wrong.
func atDeliveryLimit(limit, returns int64) bool {
	return returns >= max(limit-min(limit/4, 2), 1) && returns <= limit
}

// Danger is how a message stands to a quorum queue's delivery limit.
type Danger struct {
	Queue   *config.Queue
	Traits  *topology.Traits
	Ordered bool
	Returns int64
}

// near goes by the lowest limit that the queue may have, and last by the one that it is known to have.
func (d Danger) near() bool { return NearDeliveryLimit(d.Traits.LowestDeliveryLimit, d.Returns) }
func (d Danger) last() bool { return atDeliveryLimit(d.Traits.DeliveryLimit, d.Returns) }

func (d Danger) mayMove() bool { return !d.Ordered && !d.Traits.Full }

// IsUrgent reports whether a message that NeedsRescue must be copied before it is tried. mayBeCutShort
// says that a request is likely to end in another return, and not in an answer.
func (d Danger) IsUrgent(mayBeCutShort bool) bool {
	if d.Ordered {
		return d.Returns == d.Traits.DeliveryLimit // its copy is a dead letter, so that comes last
	}
	return d.last() || mayBeCutShort && d.Returns >= d.Traits.LowestDeliveryLimit
}

type refuge uint8

const (
	ownQueue refuge = iota
	waitQueue
	deadQueue
)

// refuges are where a message gets a fresh delivery count. Those that apply are tried in this order.
var refuges = []struct {
	when  func(Danger) bool
	where refuge
}{
	{func(d Danger) bool { return d.near() && d.mayMove() }, ownQueue},
	// Its own queue is full.
	{func(d Danger) bool {
		return d.last() && d.mayMove() && !d.Queue.RetriesInPlace() && !d.Traits.NoWaitQueues
	}, waitQueue},
	{func(d Danger) bool { return d.last() && d.Queue.DeadLetter != config.DeadLetterDiscard }, deadQueue},
	// Out of order is better than lost.
	{func(d Danger) bool {
		return d.last() && !d.mayMove() && d.Queue.DeadLetter != config.DeadLetterQueue
	}, ownQueue},
}

// NeedsRescue reports whether Rescue has anything to try.
func (d Danger) NeedsRescue() bool {
	if d.Returns == 0 {
		return false
	}
	for _, r := range refuges {
		if r.when(d) {
			return true
		}
	}
	return false
}

// Cause is the error of a dead letter that Rescue makes.
func (d Danger) Cause() string {
	return fmt.Sprintf("the broker would drop it at the queue's delivery limit of %d: it was returned %d times, as by restarts or lost connections",
		d.Traits.DeliveryLimit, d.Returns)
}

// Rescue swaps a message for a copy before the broker would drop it, and reports whether that is
// a dead letter. It tries each place once, briefly, since the original can still go to the handler.
func (s *Settler) Rescue(ctx context.Context, d Delivery, danger Danger) (dead bool, err error) {
	err = errors.New("there is no place for a copy")
	for _, r := range refuges {
		if !r.when(danger) {
			continue
		}
		switch r.where {
		case ownQueue:
			err = s.Requeue(ctx, d, stored.Copy(d.Message))
		case waitQueue:
			wait := topology.WaitQueue(d.Settings, d.Settings.WaitDelays()[0])
			err = s.ackAfter(ctx, d, wait.Name, func(ctx context.Context) error {
				return s.briefly(ctx, d, func(ctx context.Context) error { return s.publishToWait(ctx, d, wait, stored.Copy(d.Message)) })
			})
		case deadQueue:
			dead, err = s.rescueAsDeadLetter(ctx, d, message.Failure{Error: danger.Cause(), At: time.Now()})
		}
		if err == nil {
			return dead, nil
		}
	}
	if s.logLimit.Allow() {
		s.log.Warn("a message nears the queue's delivery limit and cannot be copied; it stays here, and each restart brings it nearer",
			"returns", danger.Returns, "message_id", d.PublishersID(d.Settings.IDHeader()), "error", pool.Describe(err))
	}
	return false, err
}

func (s *Settler) rescueAsDeadLetter(ctx context.Context, d Delivery, failure message.Failure) (done bool, err error) {
	how, err := s.settleAfter(ctx, d, d.Settings.DeadQueue(), func(ctx context.Context) (how settlement, err error) {
		err = s.briefly(ctx, d, func(ctx context.Context) (err error) {
			how, err = s.tryDeadLetter(ctx, d, failure)
			return err
		})
		return how, err
	})
	return err == nil && how != sentRound, err
}
