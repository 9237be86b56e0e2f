package dispatch

import (
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/delivery"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/settle"
	"amqp-supervisor/internal/topology"
)

// Returning a message is not free: a quorum queue drops one that has been returned too often, and
// a full queue drops its oldest to take one back.

// A new subscription has had its first deliveries after this long. Ended sooner, it would return
// messages whose count of returns nobody has seen.
const arrivalTime = 250 * time.Millisecond

// SetTraits says what the queue really is.
func (d *Dispatcher) SetTraits(traits topology.Traits) {
	d.parts.Settler.SetTraits(traits)
	d.update(func(time.Time) {
		d.traits = traits
		d.chooseSequence()
	})
}

func (d *Dispatcher) danger(ordered bool, returns int64) settle.Danger {
	return settle.Danger{Queue: d.queue(), Traits: new(d.traits), Ordered: ordered, Returns: returns}
}

// rescue moves a message out of the delivery limit's reach. If the broker takes no copy, the original goes on.
func (d *Dispatcher) rescue(e *entry, earlier *failure) {
	danger, outcome := d.danger(e.sub.Ordered(), e.Returns), delivery.Outcome("")
	d.prefetch.rescues++
	d.settleAside(e, func(ctx context.Context, unacked settle.Delivery) error {
		dead, err := d.parts.Settler.Rescue(ctx, unacked, danger)
		if dead {
			outcome = delivery.Dead
		}
		return err
	}, func(err error, now time.Time) {
		if outcome == delivery.Dead {
			d.logDeadLetter(e, &delivery.Result{Reason: danger.Cause()}, now)
		}
		if d.prefetch.rescues--; err == nil {
			d.afterSettling(e, outcome, nil, now)
		} else {
			d.resume(e, earlier, now)
		}
	})
}

// BeginWith takes the first delivery of a queue that may take no copies, or nil. If that needs a
// rescue, the prefetch is 1 until a message is settled. The queue redelivers in the order of return,
// so each restart then costs one message a return, and each time another.
func (d *Dispatcher) BeginWith(first *amqp.Delivery) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.prefetch.singly = first != nil && d.danger(d.queue().Ordered(), message.ReturnsOf(first)).NeedsRescue()
}

// MayReturn reports whether the messages here can go back to the broker with no risk of a loss.
func (s *Subscription) MayReturn() bool {
	s.d.mu.Lock()
	defer s.d.mu.Unlock()
	return s.mayReturn(time.Now())
}

// returnLimit is the delivery limit to keep clear of. A limit that is only feared does not count
// where keeping the messages would stop the queue: for every replica, or behind bad messages.
func (d *Dispatcher) returnLimit() int64 {
	if d.traits.SingleActive || d.prefetch.widened > d.prefetch.subscribed {
		return d.traits.DeliveryLimit
	}
	return d.traits.LowestDeliveryLimit
}

func (s *Subscription) mayReturn(now time.Time) bool {
	d, limit := s.d, s.d.returnLimit()
	if s.isArriving(now) || d.ledger.total > 0 && (d.traits.Full || limit == 0 && d.traits.CountsReturns()) {
		return false
	}
	for e := range d.ledger.in(gathering, behindKey, ready, readyAlone, sending, undecided, delayed, settling, oversized) {
		if settle.NearDeliveryLimit(limit, e.Returns) {
			return false
		}
	}
	return true
}

func (s *Subscription) isArriving(now time.Time) bool {
	return s.d.traits.CountsReturns() && s.unacked < s.prefetch && now.Sub(s.began) < arrivalTime
}

// IsRescuing reports whether a moment's wait may yet save messages from the delivery limit.
func (s *Subscription) IsRescuing() bool {
	d := s.d
	d.mu.Lock()
	defer d.mu.Unlock()
	return !s.isReleased && (s.isArriving(time.Now()) || d.prefetch.rescues > 0 || d.ledger.count(gathering) > 0)
}

// nearsConsumerTimeout reports whether the broker may soon close the channel over a message's age.
func (s *Subscription) nearsConsumerTimeout(now time.Time) bool {
	limit := s.d.traits.ConsumerTimeout / 2
	if now.Sub(s.began) < limit {
		return false
	}
	for e := range s.d.ledger.in(behindKey, ready, readyAlone, delayed, settling, oversized) {
		if e.sub == s && now.Sub(e.arrived) >= limit {
			return true
		}
	}
	return false
}
