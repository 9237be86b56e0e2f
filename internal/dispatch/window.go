package dispatch

import (
	"time"

	"amqp-supervisor/internal/delivery"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/policy"
)

const (
	// After this long a hold is a long one, and other replicas should get the messages held here.
	longHold = 30 * time.Second
	// To change an ordered queue's prefetch, no request starts for quietTime. If those in flight
	// outlast that, the queue goes on as it is until quietGap has passed.
	quietTime = time.Second
	quietGap  = 30 * time.Second
)

// window is the prefetch in force, which is not always the config's.
type window struct {
	subscribed  int // what the latest subscription asked for
	probing     int // in a long hold, if above 1
	nextQuietAt time.Time
}

// Renewal is what a subscription needs, to get the prefetch that it should have.
type Renewal uint8

const (
	// Keep leaves it as it is.
	Keep Renewal = iota
	// HandOver starts a new one. The old one is cancelled, and works off its messages.
	HandOver
	// HandBack releases it, returns its messages to the broker, and then starts a new one.
	HandBack
)

// Prefetch is what a new subscription should ask for.
func (d *Dispatcher) Prefetch() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.prefetch(time.Now())
}

func (d *Dispatcher) prefetch(now time.Time) int {
	q := d.queue()
	_, long := d.longHoldAt(now)
	switch {
	case d.sequence != nil && d.sequence.scrambled:
		return max(q.Prefetch, d.sequence.widest)
	case !long, q.Ordered():
		return q.Prefetch
	case q.RetriesInPlace() && d.breaker.Hold().Reached:
		return q.Prefetch // a bad message cannot be moved away, and would fill a window of one for good
	default:
		return min(max(d.window.probing, 1), q.Prefetch)
	}
}

func (d *Dispatcher) longHoldAt(now time.Time) (at time.Time, long bool) {
	at = d.breaker.Hold().Since.Add(min(longHold, d.queue().ConsumerTimeout()/2))
	return at, d.breaker.State() == policy.Down && !now.Before(at)
}

func (d *Dispatcher) windowIsFull() bool { return d.ledger.total >= d.window.subscribed }

// Renewal says whether and how to replace the subscription.
func (s *Subscription) Renewal() Renewal {
	d, now := s.d, time.Now()
	d.mu.Lock()
	defer d.mu.Unlock()
	want, idle := d.prefetch(now), d.breaker.InFlight() == 0
	longAt, long := d.longHoldAt(now)
	switch {
	case long && s.began.Before(longAt) && (s.burst == nil || !s.burst.mayHaveMore):
		return HandBack
	case s.prefetch == want:
		return Keep
	case idle && (s.ordered() || want < s.prefetch):
		d.pace.quietUntil = now.Add(quietTime)
		return HandBack
	case s.ordered():
		if !now.Before(d.window.nextQuietAt) {
			d.pace.quietUntil, d.window.nextQuietAt = now.Add(quietTime), now.Add(quietGap)
		}
		return Keep
	case d.ledger.total-s.unacked > want:
		return Keep // earlier subscriptions have yet to work off theirs
	default:
		return HandOver
	}
}

// resend has a message go again at no cost. It goes to the back of its queue where that makes
// room for a fresh one to probe with, or gives other replicas a turn at it.
func (d *Dispatcher) resend(e *entry, f *policy.Finding, now time.Time) {
	_, long := d.longHoldAt(now)
	probe, crowded := f.Try().Probe, f.WindowFull && f.Reach != delivery.NotSent
	toTheBack := probe && (long || crowded) || f.NeedsWitness
	if !toTheBack || e.retriesInPlace() || e.sub.isReleased {
		d.makeReady(e, now)
		return
	}
	copyOf := (*message.Message).Copy
	// The copy of an urgent message comes first again, so the window has to reach past it.
	if long && crowded && e.Priority > 0 && f.TriedBefore && !d.hasUntried() {
		if width := d.prefetch(now); width < d.queue().Prefetch {
			d.window.probing = 2 * width
			d.signalChange()
		} else {
			copyOf = (*message.Message).CopyWithoutPriority
		}
	}
	d.requeue(e, copyOf)
}

func (d *Dispatcher) hasUntried() bool {
	for e := range d.ledger.in(ready) {
		if !e.history.Tried() {
			return true
		}
	}
	return false
}
