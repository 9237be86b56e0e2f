package engine

import (
	"context"
	"time"

	"amqp-supervisor/internal/engine/blame"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/rabbit/settle"
	"amqp-supervisor/internal/rabbit/topology"
)

// Returning a message is not free: a quorum queue drops one that has been returned too often, and
// a full queue drops its oldest to take one back.

// A new subscription has had its first deliveries after this long. Ended sooner, it would return
// messages whose count of returns nobody has seen.
const arrivalTime = 250 * time.Millisecond

// SetTraits says what the queue really is.
func (d *Engine) SetTraits(traits topology.Traits) {
	d.parts.Settler.SetTraits(traits)
	d.update(func(time.Time) {
		d.traits = traits
		d.chooseSequence()
	})
}

func (d *Engine) danger(ordered bool, returns int64) settle.Danger {
	return settle.Danger{Queue: d.queue(), Traits: new(d.traits), Ordered: ordered, Returns: returns}
}

// A request that may take longer than this does not outlast a restart.
const longestShortJob = 30 * time.Second

// admitReturned is admit for a message that a quorum queue has counted returns against.
func (d *Engine) admitReturned(e *entry, earlier *failure, now time.Time) {
	danger := d.danger(e.sub.Ordered(), e.Returns)
	e.nearsLimit = danger.NeedsRescue()
	mayBeCutShort := d.slowStart.fruitless > 0 || d.queue().Handler.Timeout > longestShortJob
	if e.nearsLimit && danger.IsUrgent(mayBeCutShort) {
		d.rescue(e, earlier)
		return
	}
	d.resume(e, earlier, now)
}

// A message near the delivery limit is copied once it has waited this long for the handler.
const rescueAfter = time.Second

// rescueIfItWaits is for a message that is ready or delayed. Posting it is quicker than a copy, keeps
// its place, and is the only progress there can be on a narrow link.
func (d *Engine) rescueIfItWaits(e *entry) {
	switch {
	case !e.nearsLimit:
	case d.breaker.State() == blame.Down, d.pace.stopping, d.pace.paused, e.state == oversized:
		d.rescue(e, nil)
	default:
		time.AfterFunc(rescueAfter, func() {
			d.update(func(time.Time) {
				if e.nearsLimit && (e.state == ready || e.state == readyAlone || e.state == delayed) {
					d.rescue(e, nil)
				}
			})
		})
	}
}

// rescue moves a message out of the delivery limit's reach. If the broker takes no copy, the original
// goes on, after the delay that it was in.
func (d *Engine) rescue(e *entry, delay *failure) {
	if e.state == delayed {
		delay = e.failure
		delay.timer.Stop()
	}
	danger, outcome := d.danger(e.sub.Ordered(), e.Returns), delivery.Outcome("")
	e.nearsLimit = false
	d.prefetch.rescues++
	d.settleAside(e, func(ctx context.Context, unacked settle.Delivery) error {
		dead, err := d.parts.Settler.Rescue(ctx, unacked, danger)
		if dead {
			outcome = delivery.Dead
		}
		return err
	}, func(err error, now time.Time) {
		d.prefetch.rescues--
		if err != nil {
			d.slowStart.uncopied = true
			d.resume(e, delay, now)
			return
		}
		if outcome == delivery.Dead {
			d.logDeadLetter(e, &delivery.Result{Reason: danger.Cause()}, now)
		}
		d.afterSettling(e, outcome, nil, now)
	})
}

// MayReturn reports whether the messages here can go back to the broker with no risk of a loss.
func (s *Subscription) MayReturn() bool {
	s.d.mu.Lock()
	defer s.d.mu.Unlock()
	return s.mayReturn(time.Now())
}

// returnLimit is the delivery limit to keep clear of. A limit that is only feared does not count
// where keeping the messages would stop the queue: for every replica, or behind bad messages.
func (d *Engine) returnLimit() int64 {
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
	if s.isReleased {
		return false
	}
	for e := range d.ledger.in(ready, readyAlone, sending, delayed) {
		if e.nearsLimit {
			return true
		}
	}
	return s.isArriving(time.Now()) || d.prefetch.rescues > 0 || d.ledger.count(gathering) > 0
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
