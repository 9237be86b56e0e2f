package engine

import (
	"context"
	"time"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/limits"
)

// So much for its messages is part of what any request costs.
const leastLoan = 4 << 10

// acquire gets the memory and the descriptor for a request. If it cannot, the engine is woken later.
func (d *Engine) acquire(first *entry, count int, setup *setup, now time.Time) (permit limits.Permit, forMessages int, granted bool) {
	need := 0
	if d.room.share != nil {
		for e := first; count > 0; e, count = e.next, count-1 {
			if e.isStale(setup) {
				d.measureAgain(setup)
				return permit, 0, false
			}
			forMessages += e.need()
		}
		if forMessages < leastLoan {
			forMessages = 0
		}
		need = forMessages
		// One request of each queue is set aside for it, so the others' requests cannot stop it.
		if d.breaker.InFlight() > 0 {
			need += d.room.costOfRequest(setup)
		}
	}
	permit, shortage := d.gate.TryAcquire(need)
	if shortage != limits.Memory {
		d.room.waitingSince = time.Time{}
	} else if d.room.waitingSince.IsZero() {
		d.room.waitingSince = now
	}
	if shortage == limits.Descriptors {
		d.logShortOfDescriptors(now)
		if d.pace.starved.IsZero() && d.breaker.InFlight() == 0 {
			d.pace.starved = now
		}
	} else {
		d.pace.starved = time.Time{}
	}
	return permit, forMessages, shortage == limits.None
}

// send makes a request, with its parked bodies in memory for as long as it lasts.
func (r *request) send(ctx context.Context, messages []*delivery.Message) delivery.Result {
	defer r.permit.Release()
	defer func() {
		for _, e := range r.entries {
			if e.parked {
				e.Body = nil
			}
		}
	}()
	r.permit.Use(r.forMessages)
	for _, e := range r.entries {
		if !e.parked {
			continue
		}
		var err error
		if e.Body, err = e.body.Load(); err != nil {
			return unreadable(err)
		}
	}
	// A message with parked headers goes alone.
	restore, err := loadHeaders(&messages[0].Message, r.entries[0].parkedHeaders)
	if err != nil {
		return unreadable(err)
	}
	defer restore()
	return r.setup.sender.Send(ctx, delivery.Request{Messages: messages, Caution: r.caution})
}

// unreadable is a hold, since a long one ends with the broker sending the message again.
func unreadable(err error) delivery.Result {
	return delivery.Result{Reach: delivery.NotSent, Outcome: delivery.Hold, Reason: err.Error()}
}
