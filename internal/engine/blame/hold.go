package blame

import (
	"iter"
	"time"

	"amqp-supervisor/internal/engine/delivery"
)

const (
	firstProbeGap   = 250 * time.Millisecond
	longestProbeGap = 10 * time.Second
)

// Hold describes the time for which a handler is Down.
type Hold struct {
	Since     time.Time // zero unless it is Down
	Reason    string
	NextProbe time.Time
	Reached   bool // a request may have got to the handler, so a message may be the cause
}

type hold struct {
	Hold
	probing   bool
	probes    int
	gap       time.Duration
	hasStatus bool // the latest result had one
	// While only one message has drawn the hold, it may be all that is wrong. culprit is then its
	// History.failureMark, and another message may probe at otherProbe already.
	culprit    uint64
	otherProbe time.Time
}

// Hold returns the present hold, or the zero value.
func (b *Breaker) Hold() Hold { return b.hold.Hold }

// extend begins or prolongs the hold. before and after are the message's failureMark.
func (h *hold) extend(t Try, r *delivery.Result, before, after uint64, now time.Time) {
	began := h.Since.IsZero()
	if began {
		h.Since, h.gap = now, firstProbeGap
	}
	h.Reason, h.hasStatus, h.Reached = r.Reason, r.Status != 0, h.Reached || r.Reach != delivery.NotSent
	if sameMessage := began || before != 0 && before == h.culprit; sameMessage && r.Reach == delivery.Answered {
		h.culprit = after
	} else {
		h.culprit = 0
	}
	if began || t.Probe {
		h.NextProbe, h.otherProbe = now.Add(h.gap), now
		if !mayBeAboutOneMessage(r.Status) {
			h.otherProbe = now.Add(firstProbeGap)
		}
		h.gap = min(h.gap*3/2, longestProbeGap)
		h.probes++
	}
	if asked := now.Add(r.Break()); r.RetryAfter > 0 {
		if began || t.Probe || asked.After(h.NextProbe) {
			h.NextProbe = asked
		}
		h.otherProbe = h.NextProbe
	}
}

// ProbesNewestFirst says in which order NextProbe wants its candidates. It changes with each probe,
// so that neither a run of bad messages nor a stream of new ones keeps the rest from being tried.
func (b *Breaker) ProbesNewestFirst() bool { return b.hold.probes%2 == 0 }

// NextProbe picks the message to probe with, and says when: the first that has not been tried, or
// else the one that was tried longest ago.
func NextProbe[M any](b *Breaker, candidates iter.Seq2[M, *History]) (chosen M, notBefore time.Time) {
	var best *History
	for m, h := range candidates {
		if best == nil || h.failureMark < best.failureMark {
			chosen = m
			best = h
		}
		// This runs at each delivery during a hold, so it must not go through a whole prefetch.
		if !best.Tried() {
			break
		}
	}
	if b.hold.culprit != 0 && best.failureMark != b.hold.culprit {
		return chosen, b.hold.otherProbe
	}
	return chosen, b.hold.NextProbe
}
