package dispatch

import (
	"cmp"
	"slices"
	"time"

	"amqp-supervisor/internal/delivery"
	"amqp-supervisor/internal/health"
)

const (
	firstProbeGap   = 250 * time.Millisecond
	longestProbeGap = 10 * time.Second
	// After this long, other replicas should get the messages that this one sits on.
	longHold = 30 * time.Second
)

// hold stops intake while the handler is absent or asks for room. Single requests probe it.
type hold struct {
	health.Condition
	probing  bool
	probes   int
	gap      time.Duration
	due      time.Time // of the next probe
	earliest time.Time // of a probe with a fresh message, while there is a culprit
	culprit  *item     // the only message that has drawn the hold, which may be all that is wrong
	answered bool      // the handler itself has asked for it at least once
}

// extend begins or prolongs the hold.
func (h *hold) extend(r *request, it *item, answer *delivery.Result, now time.Time) {
	began := !h.Holds()
	if began {
		h.culprit, h.gap = it, firstProbeGap
	}
	h.Condition = h.Continue(now, answer.Reason)
	h.answered = h.answered || answer.Status != 0
	if h.culprit != it || answer.Status == 0 {
		h.culprit = nil
	}
	if began || r.probe {
		h.due, h.earliest = now.Add(h.gap), now
		if !mayBlameMessage(answer.Status) {
			h.earliest = now.Add(firstProbeGap)
		}
		h.gap = min(h.gap*3/2, longestProbeGap)
		h.probes++
	}
	if asked := now.Add(answer.RetryAfter); answer.RetryAfter > 0 {
		if began || r.probe || asked.After(h.due) {
			h.due = asked
		}
		h.earliest = h.due
	}
}

// nextProbe picks among the ready messages. Those that have not drawn the hold go first, from
// either end in turn, so that neither a run of bad ones nor a stream of new ones blocks the rest.
func (h *hold) nextProbe(ready []*item) (index int, notBefore time.Time) {
	for i, it := range ready {
		if best := ready[index].heldAt; it.heldAt < best || it.heldAt == best && h.probes%2 == 0 {
			index = i
		}
	}
	if h.culprit != nil && ready[index] != h.culprit {
		return index, h.earliest
	}
	return index, h.due
}

func (d *Dispatcher) endHold() {
	d.hold = hold{}
	// Messages that drew the hold go first: whether they draw it again tells whose fault it was.
	slices.SortStableFunc(d.ready, func(a, b *item) int {
		return cmp.Or(cmp.Compare(min(b.heldAt, 1), min(a.heldAt, 1)), a.arrived.Compare(b.arrived))
	})
	signal(d.changed)
}

// handBackAt is when the hold becomes a long one. ok is false until then.
func (d *Dispatcher) handBackAt(now time.Time) (at time.Time, ok bool) {
	at = d.hold.Since.Add(min(longHold, d.Queue.ConsumerTimeout()/2))
	return at, d.hold.Holds() && !now.Before(at)
}

// Prefetch is what a new subscription should ask for: in a long hold, one message to probe with.
func (d *Dispatcher) Prefetch() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.prefetch(time.Now())
}

func (d *Dispatcher) prefetch(now time.Time) int {
	// A message that cannot be copied away would fill a window of one for good. And a quorum
	// queue keeps returned messages in order only if the next window takes them all.
	stuck := d.Queue.Ordered() || d.Queue.RetriesInPlace() && d.hold.answered
	if _, long := d.handBackAt(now); long && !stuck {
		return 1
	}
	return d.Queue.Prefetch
}

// Outdated reports whether the subscription should be replaced: to hand its messages back
// once a hold has become long, and to widen it again afterwards.
func (s *Subscription) Outdated() bool {
	d, now := s.d, time.Now()
	d.mu.Lock()
	defer d.mu.Unlock()
	at, long := d.handBackAt(now)
	return s.prefetch != d.prefetch(now) || long && s.began.Before(at)
}

// onHold deals with a message whose request drew a hold.
func (d *Dispatcher) onHold(r *request, it *item, answer *delivery.Result, shared bool, now time.Time) {
	d.Meter.Outcome(delivery.Hold)
	// It drew a hold, a later request was accepted, and now it draws one again.
	ownFault := it.suspect && answer.Status != 0 && d.accepted > it.heldAt && !d.hold.Holds() && !d.stopping
	switch {
	case ownFault && shared:
		d.sendAlone(it)
	case ownFault && mayBlameMessage(answer.Status):
		d.onFailure(it, answer, now)
	case ownFault:
		it.Deferrals++
		d.wait(it, d.Queue.Retry.Delay(it.Deferrals), now, "")
	default:
		if !d.hold.Holds() {
			signal(d.changed)
		}
		d.hold.extend(r, it, answer, now)
		it.heldAt, it.suspect = d.started, answer.Status != 0
		// A copy at the back of the queue makes room for a fresh message to probe with, gives
		// other replicas a turn, and uses none of the delivery limit.
		_, long := d.handBackAt(now)
		crowded := answer.Status != 0 && it.sub.held >= it.sub.prefetch
		if r.probe && (long || crowded) && !d.Queue.RetriesInPlace() && !it.sub.isReleased {
			d.remember(it, setback{heldAt: it.heldAt, suspect: it.suspect})
			d.requeueCopy(it)
		} else {
			d.putBack(it)
		}
	}
}

func mayBlameMessage(status int) bool {
	return status/100 == 3 || slices.Contains([]int{403, 404, 405, 502}, status)
}
