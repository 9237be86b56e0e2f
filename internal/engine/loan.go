package engine

import (
	"context"
	"time"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/limits/memlimit"
)

// So much for its messages is part of what any request costs.
const leastLoan = 4 << 10

// borrow gets the memory for a request, of which forMessages is for its messages. If that means
// waiting, the engine is woken in its turn.
func (d *Engine) borrow(first *entry, count int, setup *setup, now time.Time) (loan memlimit.Loan, forMessages int, granted bool) {
	if d.room.share == nil {
		return loan, 0, true
	}
	for e := first; count > 0; e, count = e.next, count-1 {
		if e.isStale(setup) {
			d.measureAgain(setup)
			return loan, 0, false
		}
		forMessages += e.need()
	}
	if forMessages < leastLoan {
		forMessages = 0
	}
	need := forMessages
	// One request of each queue is set aside for it, so the others' requests cannot stop it.
	if d.breaker.InFlight() > 0 {
		need += d.room.costOfRequest(setup)
	}
	if need == 0 {
		return loan, 0, true
	}
	loan, granted = d.takeLoan(need, now)
	return loan, forMessages, granted
}

func (d *Engine) takeLoan(need int, now time.Time) (loan memlimit.Loan, granted bool) {
	r := &d.room
	if r.granted.Covers(need) {
		loan, r.granted = r.granted, loan
		return loan, true
	}
	r.granted.Return()
	if loan, granted = r.share.TryBorrow(need); !granted && r.waitingSince.IsZero() {
		r.waitingSince = now
		r.share.Borrow(need, d.onLoan)
	}
	return loan, granted
}

func (d *Engine) onLoan(loan memlimit.Loan) {
	d.update(func(now time.Time) {
		d.room.granted, d.room.waitingSince = loan, time.Time{}
		d.schedule(now)
		d.room.granted.Return() // unless a request has taken it
	})
}

// send makes a request, with its parked bodies in memory for as long as it lasts.
func (r *request) send(ctx context.Context, messages []*delivery.Message) delivery.Result {
	defer r.loan.Return()
	defer func() {
		for _, e := range r.entries {
			if e.parked {
				e.Body = nil
			}
		}
	}()
	r.loan.Use(r.forMessages)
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
