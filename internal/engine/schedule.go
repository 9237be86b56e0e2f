package engine

import (
	"slices"
	"time"

	"golang.org/x/time/rate"

	"amqp-supervisor/internal/engine/blame"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/limits"
)

// request is one try in flight.
type request struct {
	entries     []*entry
	single      [1]*entry // backs entries outside a batch, which saves an allocation
	setup       *setup
	try         blame.Try
	caution     delivery.Caution
	permit      limits.Permit
	forMessages int // of the loan
}

// pace is what holds requests back, besides the breaker.
type pace struct {
	paused     bool
	stopping   bool
	quietUntil time.Time     // while an ordered queue's subscription is about to be replaced
	limiter    *rate.Limiter // nil without a rate limit
	starved    time.Time     // since when no file descriptor is to be had, with no request in flight
	timer      *time.Timer
	timerAt    time.Time
}

func (p *pace) setRate(limit float64) {
	if limit == 0 {
		p.limiter = nil
	} else if p.limiter == nil || p.limiter.Limit() != rate.Limit(limit) {
		// A burst of 10 ms makes up for timers that fire late.
		p.limiter = rate.NewLimiter(rate.Limit(limit), int(min(max(limit/100, 1), 1e6)))
	}
}

// take uses up one request of the rate limit, or says when there will be one.
func (p *pace) take(now time.Time) (notBefore time.Time) {
	if p.limiter == nil || p.limiter.AllowN(now, 1) {
		return now
	}
	seconds := min((1-p.limiter.TokensAt(now))/float64(p.limiter.Limit()), time.Hour.Seconds())
	return now.Add(time.Duration(seconds*float64(time.Second)) + 1)
}

// schedule starts every request that may start now.
func (d *Engine) schedule(now time.Time) {
	for r := d.next(now); r != nil; r = d.next(now) {
		select {
		case d.idleWorkers <- r:
		default:
			go d.work(r)
		}
	}
}

// next takes the messages for one request. If only time stands in the way, it sets the timer.
func (d *Engine) next(now time.Time) *request {
	if d.ledger.count(undecided) > 0 {
		d.judgeUndecided(now)
	}
	setup := d.setup.Load()
	d.readmitOversized(now)
	if d.ledger.count(ready)+d.ledger.count(readyAlone) == 0 || d.pace.stopping || d.pace.paused {
		d.pace.starved = time.Time{}
		d.room.waitingSince = time.Time{}
		return nil
	}
	if admits, retryAt := d.breaker.Admits(now); !admits {
		if !retryAt.IsZero() {
			d.wakeAt(retryAt, now)
		}
		return nil
	}
	first, count, notBefore := d.pick(setup, now)
	if first == nil {
		return nil
	}
	if d.pace.quietUntil.After(notBefore) {
		notBefore = d.pace.quietUntil
	}
	if notBefore.After(now) {
		d.wakeAt(notBefore, now)
		return nil
	}
	permit, forMessages, granted := d.acquire(first, count, setup, now)
	if !granted {
		return nil
	}
	if notBefore = d.pace.take(now); notBefore.After(now) {
		permit.Release()
		d.wakeAt(notBefore, now)
		return nil
	}

	r := &request{setup: setup, permit: permit, forMessages: forMessages}
	r.entries = slices.Grow(r.single[:0], count)[:count]
	r.try, r.caution = d.breaker.Start(&first.history, now)
	for i := range r.entries {
		r.entries[i], first = first, first.next
		r.entries[i].request = r
		d.ledger.move(r.entries[i], sending)
	}
	return r
}

// pick says which messages go next, and when: first, and those after it in its state.
func (d *Engine) pick(setup *setup, now time.Time) (first *entry, count int, notBefore time.Time) {
	if d.breaker.State() == blame.Down {
		first, notBefore = d.nextProbe()
		return first, 1, notBefore
	}
	first = d.ledger.first(ready)
	if alone := d.ledger.first(readyAlone); alone != nil && d.ledger.count(undecided) == 0 {
		if at := d.breaker.NextAloneAt(); first != nil && at.After(now) {
			d.wakeAt(at, now)
		} else if d.breaker.InFlight() == 0 {
			return alone, 1, now
		} else if d.holdsBackOthers(alone, setup, now) {
			return nil, 0, now
		}
	}
	if first == nil || !setup.Batched() {
		return first, 1, now
	}
	count, notBefore = d.nextBatch(setup, now)
	return first, count, notBefore
}

// A request that is older than this may well go on for minutes.
const longJob = 5 * time.Second

// holdsBackOthers reports whether no request may start, so that those in flight end and a message
// can go alone. Beside a long job the others go on, until the message has waited a whole timeout.
func (d *Engine) holdsBackOthers(alone *entry, setup *setup, now time.Time) bool {
	if longAt := d.ledger.first(sending).request.try.Began.Add(longJob); longAt.After(now) {
		d.wakeAt(longAt, now)
		return true
	}
	return now.Sub(alone.failure.due) >= setup.Handler.Timeout
}

func (d *Engine) nextProbe() (*entry, time.Time) {
	return blame.NextProbe(&d.breaker, func(yield func(*entry, *blame.History) bool) {
		candidates := d.ledger.in(ready, readyAlone)
		if d.breaker.ProbesNewestFirst() {
			candidates = d.ledger.backward(readyAlone, ready)
		}
		for e := range candidates {
			if !yield(e, &e.history) {
				return
			}
		}
	})
}

// nextBatch says how many ready messages go together, and when.
func (d *Engine) nextBatch(setup *setup, now time.Time) (count int, notBefore time.Time) {
	first, size, most := d.ledger.first(ready), 0, d.room.batchBytes(setup)
	for e := first; e != nil; e = e.next {
		encoded := cap(e.Encoded.Start)
		size += setup.batchSize(e)
		if more := cap(e.Encoded.Start) - encoded; more != 0 {
			e.charge(more) // a reload has had it encoded anew
		}
		if e.history.Isolation != blame.Together || size > most {
			return max(count, 1), now
		}
		if count++; count == setup.Batch.Size {
			return count, now
		}
	}
	if noMoreCanCome := count >= first.sub.prefetch; noMoreCanCome || d.ledger.count(undecided) > 0 {
		return count, now
	}
	return count, first.arrived.Add(setup.Batch.Wait)
}

func (d *Engine) wakeAt(at, now time.Time) {
	p := &d.pace
	if !p.timerAt.IsZero() && !at.Before(p.timerAt) {
		return
	}
	if p.timerAt = at; p.timer != nil {
		p.timer.Reset(at.Sub(now))
		return
	}
	p.timer = time.AfterFunc(at.Sub(now), func() { d.update(func(time.Time) { p.timerAt = time.Time{} }) })
}
