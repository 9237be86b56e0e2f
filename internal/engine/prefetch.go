package engine

import (
	"math"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/blame"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/rabbit/stored"
)

const (
	// After this long a hold is a long one, and other replicas should get the messages held here.
	longHold = 30 * time.Second
	// An ordered queue's subscription is replaced only with no request in flight, so none starts for
	// firstQuietTime. If those in flight outlast that, the queue goes on for quietGaps times as
	// long, and then tries twice the time.
	firstQuietTime = time.Second
	quietGaps      = 30
	// Each change of prefetch takes a new consumer, so it follows the window in large steps, and down only after a while.
	prefetchStep = 4
	shrinkAfter  = time.Minute
)

// prefetch is the one in force, which is not always the config's.
type prefetch struct {
	feeds       int       // the requests that it is sized for
	neededAt    time.Time // when the window was last too large for the step below
	subscribed  int       // what the latest subscription asked for
	widened     int       // in a long hold, to reach past messages that cannot make way
	rescues     int       // in progress
	quietMisses int
	nextQuietAt time.Time
}

// Renewal is what a subscription needs, to get the prefetch that it should have.
type Renewal uint8

const (
	// Keep leaves it as it is.
	Keep Renewal = iota
	// HandOver starts a new one. The old one is cancelled, and works off its messages.
	HandOver
	// ReturnFirst releases it, returns its messages to the broker, and then starts a new one.
	ReturnFirst
	// Postponed is Keep, although it does not keep the order that the config asks for.
	Postponed
)

// Prefetch is what a new subscription should ask for.
func (d *Engine) Prefetch() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.wantedPrefetch(time.Now())
}

// follow sizes it for a window.
func (p *prefetch) follow(window float64, ceiling int, now time.Time) {
	stepFor := func(window float64) int {
		step := config.UsualConcurrency
		for float64(step) < window {
			step *= prefetchStep
		}
		return min(step, ceiling)
	}
	p.feeds = min(max(p.feeds, stepFor(window)), ceiling)
	// The margin keeps a window at the edge of a step from moving it up and down.
	if enough := stepFor(1.5 * window); enough >= p.feeds {
		p.neededAt = now
	} else if now.Sub(p.neededAt) >= shrinkAfter {
		p.feeds = enough
	}
}

func (d *Engine) followWindow(now time.Time) {
	d.prefetch.follow(d.breaker.Window().Size(), d.queue().Ceiling(), now)
}

func (d *Engine) wantedPrefetch(now time.Time) int {
	return d.withinMemory(d.usefulPrefetch(now), now)
}

// usefulPrefetch is what the handler could make use of, as far as a slow start allows.
func (d *Engine) usefulPrefetch(now time.Time) int {
	useful := d.prefetchForHandler(now)
	if d.slowStart.limit == 0 {
		return useful
	}
	return min(useful, max(d.slowStart.limit, d.prefetch.widened))
}

func (d *Engine) prefetchForHandler(now time.Time) int {
	q := d.queue()
	d.followWindow(now)
	_, long := d.longHoldAt(now)
	switch {
	case d.sequence != nil && d.sequence.scrambled:
		return max(q.Prefetch, d.sequence.widest)
	case !long && q.PrefetchMayFollow() && !d.traits.SingleActive:
		return q.PrefetchFor(d.prefetch.feeds)
	case !long:
		return q.Prefetch
	case q.Ordered(), d.retriesInPlace() && d.breaker.Hold().Reached:
		// A bad message cannot be moved away, and would fill a prefetch of one for good.
		return max(q.Prefetch, d.prefetch.widened)
	default:
		return min(max(d.prefetch.widened, 1), q.Prefetch)
	}
}

func (d *Engine) widen(width int) {
	d.prefetch.widened = min(width, math.MaxUint16)
	d.signalChange()
}

func (d *Engine) longHoldAt(now time.Time) (at time.Time, long bool) {
	at = d.breaker.Hold().Since.Add(min(longHold, d.traits.ConsumerTimeout/2))
	return at, d.breaker.State() == blame.Down && !now.Before(at)
}

func (d *Engine) prefetchIsFull() bool { return d.ledger.total >= d.prefetch.subscribed }

// PrepareRenewal says whether and how to replace the subscription. After ReturnFirst, no request
// starts until the caller has had time to do so. mayEnd is false where the caller could not.
func (s *Subscription) PrepareRenewal(mayEnd bool) Renewal {
	d, now := s.d, time.Now()
	d.mu.Lock()
	defer d.mu.Unlock()
	want, idle := d.wantedPrefetch(now), d.breaker.InFlight() == 0
	if s.Ordered() || d.traits.SingleActive {
		// A new subscription would cost its messages a return, or this process its turn. Parking them costs neither.
		want = max(want, min(d.usefulPrefetch(now), s.prefetch))
	}
	longAt, long := d.longHoldAt(now)
	mayReturn := func() bool { return mayEnd && s.mayReturn(now) }
	// If a quorum queue has more to redeliver, what is returned now would end up behind that.
	forOtherReplicas := long && s.began.Before(longAt) && (s.burst == nil || !s.burst.mayHaveMore) && mayReturn()
	// The timeout would end the queue's last consumer.
	forTheQueue := d.traits.MayAutoDelete && s.nearsConsumerTimeout(now)
	// A smaller window alone is no reason to return messages.
	holdsTooMany := want < s.prefetch && (long || s.prefetch > d.queue().PrefetchFor(d.queue().Ceiling()))
	switch {
	case s.orderBy != d.queue().OrderBy && mayReturn():
		return ReturnFirst
	case s.orderBy != d.queue().OrderBy:
		return Postponed
	case s.isArriving(now) && want <= s.prefetch, forOtherReplicas && !idle, !forOtherReplicas && !forTheQueue && s.prefetch == want:
		return Keep
	case forOtherReplicas, forTheQueue, s.Ordered(), idle && holdsTooMany:
		if mayReturn() && d.seekQuiet(now) {
			return ReturnFirst
		}
		return Keep
	case long && want < s.prefetch:
		return Keep // a hand-over would only add to what is held
	case s.heldByOthers() > want:
		return Keep // earlier subscriptions have yet to work off theirs
	default:
		return HandOver
	}
}

// heldByOthers leaves out released subscriptions, which have only their last requests to finish.
func (s *Subscription) heldByOthers() (count int) {
	for _, other := range s.d.subscriptions {
		if other != s && !other.isReleased {
			count += other.unacked
		}
	}
	return count
}

// SeekQuiet reports whether no request is in flight, and then keeps it so for a moment. Otherwise
// it holds new requests back now and then, and Changed signals if that works.
func (d *Engine) SeekQuiet() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.seekQuiet(time.Now())
}

func (d *Engine) seekQuiet(now time.Time) bool {
	w := &d.prefetch
	if d.breaker.InFlight() == 0 {
		d.pace.quietUntil = now.Add(firstQuietTime)
		return true
	}
	if !now.Before(w.nextQuietAt) && !d.pace.paused {
		quiet := firstQuietTime << min(w.quietMisses, 12)
		d.pace.quietUntil, w.nextQuietAt, w.quietMisses = now.Add(quiet), now.Add(quietGaps*quiet), w.quietMisses+1
	}
	return false
}

// resend has a message go again at no cost. It goes to the back of its queue where that makes
// room for a fresh one to probe with, or gives other replicas a turn at it.
func (d *Engine) resend(e *entry, f *blame.Finding, now time.Time) {
	q := d.queue()
	_, long := d.longHoldAt(now)
	probe, crowded := f.Try().Probe, d.prefetchIsFull() && f.Reach != delivery.NotSent
	allTried := long && crowded && f.TriedBefore && !d.hasUntried()
	if e.retriesInPlace() {
		// What looks like an outage may be a few bad messages, with their keys' followers filling the prefetch.
		if allTried && f.Outage && q.OrderBy != config.OrderByQueue {
			d.widen(2 * q.Prefetch)
		}
		d.makeReady(e, now)
		return
	}
	if toTheBack := probe && (long || crowded) || f.NeedsWitness; !toTheBack || e.sub.isReleased {
		d.makeReady(e, now)
		return
	}
	copyOf := stored.Copy
	// The copy of an urgent message comes first again, so the prefetch has to reach past it.
	if allTried && e.Priority > 0 {
		if width := d.wantedPrefetch(now); width < q.Prefetch {
			d.widen(2 * width)
		} else {
			copyOf = stored.CopyWithoutPriority
		}
	}
	d.requeue(e, copyOf)
}

func (d *Engine) hasUntried() bool {
	for e := range d.ledger.in(ready) {
		if !e.history.Tried() {
			return true
		}
	}
	return false
}
