package queue

import (
	"context"
	"errors"
	"fmt"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/settle"
	"amqp-supervisor/internal/rabbit/topology"
)

// A quorum queue counts each time that a message is returned to it, as when its channel closes, and drops
// the message at the delivery limit. Three things keep a message from that:
//
//   - No subscription is ended by choice while it has a message near the limit: mayReturn.
//   - Such a message is swapped for a copy, whose count starts at 0: Risk and rescue.
//   - Messages that never get here are returned too, and only a small prefetch helps them: slow_start.go.

// isNearLimit reports whether a message should be returned no more. It leaves a margin of
// ten returns, or half of a small limit, for those that cannot be avoided.
func isNearLimit(limit, returns int64) bool {
	return limit != topology.NoLimit && returns >= max(limit-10, (limit+1)/2, 1)
}

// isAtLimit leaves a margin of two returns at most. A message past the limit shows that limit to be wrong.
func isAtLimit(limit, returns int64) bool {
	return returns >= max(limit-min(limit/4, 2), 1) && returns <= limit
}

// mayReturn reports whether the engine's messages can go back to the broker with no risk of a loss.
func (s *subscription) mayReturn(status engine.Status) bool {
	traits := s.subscriber.traits.Load()
	limit := traits.LowestDeliveryLimit
	// A limit that is only feared does not count where keeping the messages would stop the queue:
	// for every replica, or behind bad messages.
	if traits.SingleActive || status.Lookahead > s.prefetch {
		limit = traits.DeliveryLimit
	}
	// A full queue drops its oldest message to take one back.
	anyReturnLoses := traits.Full || limit == 0 && traits.CountsReturns()
	if s.isArriving() || anyReturnLoses && status.Unacked > 0 {
		return false
	}
	return !s.subscriber.engine.HasUnacked(func(m *message.Message) bool { return isNearLimit(limit, m.Returns) })
}

// A new subscription has had its first deliveries after this long.
const arrivalTime = 250 * time.Millisecond

// isArriving reports whether ending the subscription now could return messages whose count nobody has seen.
func (s *subscription) isArriving() bool {
	return s.subscriber.traits.Load().CountsReturns() && time.Since(s.began) < arrivalTime && s.Counts().Own < s.prefetch
}

// isRescuing reports whether a moment's wait may yet save messages from the limit.
func (s *subscription) isRescuing() bool { return s.isArriving() || s.IsRescuing() }

// copyTarget is a place where a message gets a fresh delivery count.
type copyTarget uint8

const (
	ownQueue copyTarget = iota
	waitQueue
	deadQueue
)

// deliveryLimitRisk is how one message stands to the limit.
type deliveryLimitRisk struct {
	queue   *config.Queue
	traits  *topology.Traits
	ordered bool
	returns int64
}

func (s *subscriber) riskOf(returns int64, ordered bool) deliveryLimitRisk {
	return deliveryLimitRisk{queue: s.engine.Queue(), traits: s.traits.Load(), ordered: ordered, returns: returns}
}

// copyTargets lists where the message may be copied, the best place first. It is empty while there is no need.
func (r deliveryLimitRisk) copyTargets() (targets []copyTarget) {
	// A harmless copy goes by the lowest limit that the queue may have. Any other goes by the one that it is known to have.
	mayMove := !r.ordered && !r.traits.Full
	if mayMove && isNearLimit(r.traits.LowestDeliveryLimit, r.returns) {
		targets = append(targets, ownQueue)
	}
	if !isAtLimit(r.traits.DeliveryLimit, r.returns) {
		return targets
	}
	if mayMove && !r.queue.RetriesInPlace() && !r.traits.NoWaitQueues {
		targets = append(targets, waitQueue) // for when its own queue refuses the copy
	}
	if r.queue.DeadLetter != config.DeadLetterDiscard {
		targets = append(targets, deadQueue)
	}
	if !mayMove && r.queue.DeadLetter != config.DeadLetterQueue {
		targets = append(targets, ownQueue) // out of order is better than lost
	}
	return targets
}

func (r deliveryLimitRisk) needsCopy() bool { return len(r.copyTargets()) > 0 }

// isUrgent reports whether the copy must come before any request. mayBeCutShort says that a request
// is likely to end in another return, and not in an answer.
func (r deliveryLimitRisk) isUrgent(mayBeCutShort bool) bool {
	if r.ordered {
		return r.returns == r.traits.DeliveryLimit // its copy is a dead letter, so that comes last
	}
	return isAtLimit(r.traits.DeliveryLimit, r.returns) || mayBeCutShort && r.returns >= r.traits.LowestDeliveryLimit
}

// A request that may take longer than this does not outlast a restart.
const longestShortJob = 30 * time.Second

// Risk implements engine.Source.
func (s *subscription) Risk(m *message.Message) engine.Risk {
	if m.Returns == 0 {
		return engine.Safe
	}
	risk := s.subscriber.riskOf(m.Returns, s.Ordered())
	mayBeCutShort := s.subscriber.slowStart.lastSettledNothing() || risk.queue.Handler.Timeout > longestShortJob
	switch {
	case !risk.needsCopy():
		return engine.Safe
	case risk.isUrgent(mayBeCutShort):
		return engine.RescueFirst
	default:
		return engine.RescueIfItWaits
	}
}

// rescue swaps a message for a copy. It tries each target once, briefly, since the original can still go to the handler.
func (s *subscription) rescue(ctx context.Context, d settle.Delivery) (receipt engine.Receipt, err error) {
	settler := s.subscriber.settler
	risk := s.subscriber.riskOf(d.Returns, s.Ordered())
	receipt.Cause = fmt.Sprintf("the broker would drop it at the queue's delivery limit of %d: "+
		"it was returned %d times, as by restarts or lost connections", risk.traits.DeliveryLimit, d.Returns)
	err = errors.New("there is no place for a copy")
	for _, target := range risk.copyTargets() {
		switch target {
		case ownQueue:
			err = settler.Requeue(ctx, d, false)
		case waitQueue:
			err = settler.TryWaitQueue(ctx, d, d.Settings.WaitDelays()[0])
		case deadQueue:
			receipt.DeadLettered, err = settler.TryDeadLetter(ctx, d, message.Failure{Error: receipt.Cause, At: time.Now()})
		}
		if err == nil {
			return receipt, nil
		}
	}
	s.subscriber.slowStart.noteFailedRescue()
	if s.subscriber.logLimit.Allow() {
		s.subscriber.log.Warn("a message nears the queue's delivery limit and cannot be copied; it stays here, and each restart brings it nearer",
			"returns", d.Returns, "message_id", d.PublishersID(d.Settings.IDFrom), "error", pool.Describe(err))
	}
	return engine.Receipt{}, err
}
