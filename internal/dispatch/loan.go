package dispatch

import (
	"context"
	"time"

	"amqp-supervisor/internal/delivery"
	"amqp-supervisor/internal/memlimit"
)

// A request that needs less than this needs no loan.
const leastLoan = 16 << 10

// borrow gets the memory for a request. If that means waiting, the dispatcher is woken in its turn.
func (d *Dispatcher) borrow(first *entry, count int, setup *setup, now time.Time) (loan memlimit.Loan, granted bool) {
	r, need := &d.room, 0
	if r.share == nil {
		return loan, true
	}
	for e := first; count > 0; e, count = e.next, count-1 {
		need += e.need(setup)
	}
	switch {
	case need < leastLoan:
		return loan, true
	case r.granted.Covers(need):
		loan, r.granted = r.granted, loan
		return loan, true
	}
	r.granted.Return()
	if loan, granted = r.share.TryBorrow(need); !granted && r.waitingSince.IsZero() {
		r.waitingSince = now
		go d.awaitLoan(need)
	}
	return loan, granted
}

func (d *Dispatcher) awaitLoan(size int) {
	loan, err := d.room.share.Borrow(d.aborted, size)
	if err != nil {
		return
	}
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
	r.loan.Use()
	for _, e := range r.entries {
		if !e.parked {
			continue
		}
		var err error
		if e.Body, err = e.body.Load(); err != nil {
			// A long hold ends with the broker sending the message again.
			return delivery.Result{Reach: delivery.NotSent, Outcome: delivery.Hold, Reason: err.Error()}
		}
	}
	return r.setup.sender.Send(ctx, delivery.Request{Messages: messages, Caution: r.caution})
}
