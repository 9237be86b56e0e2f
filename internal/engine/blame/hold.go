package blame

import (
	"iter"
	"time"

	"amqp-supervisor/internal/engine/delivery"
)

const (
	firstProbeGap   = 250 * time.Millisecond
	longestProbeGap = 10 * time.Second
	keyProbeGap     = time.Second
)

// NextProbeGap follows gap, which is 0 before the first.
func NextProbeGap(gap time.Duration) time.Duration {
	return min(max(gap*3/2, firstProbeGap), longestProbeGap)
}

// Hold describes the time for which a handler is Down.
type Hold struct {
	Since     time.Time // zero unless it is Down
	Reason    string
	NextProbe time.Time
	// NextKeyProbe is for the keys of fair_by that were failing already, all together.
	NextKeyProbe time.Time
	AtLongestGap bool // so many probes have failed
	HasStatus    bool // the latest result had one
	Reached      bool // a request may have got to the handler, so a message may be the cause
}

type hold struct {
	Hold
	probing bool
	probes  int
	gap     time.Duration
	// While only one message has drawn the hold, that message may be all that is wrong. onlyMessage is
	// then its History.failureMark, and any other message may probe sooner, at otherProbeAt.
	onlyMessage  uint64
	otherProbeAt time.Time
}

// Hold returns the present hold, or the zero value.
func (b *Breaker) Hold() Hold { return b.hold.Hold }

func (b *Breaker) endHold() {
	b.hold = hold{}
	b.holdEndedAt = b.started
}

// extend begins or prolongs the hold. The marks are the message's failureMark before and after the try.
func (h *hold) extend(t Try, r *delivery.Result, markBefore, markAfter uint64, now time.Time) {
	began := h.Since.IsZero()
	if began {
		h.Since = now
	}
	h.Reason = r.Reason
	h.HasStatus = r.Status != 0
	h.Reached = h.Reached || r.Reach != delivery.NotSent
	sameMessage := began || markBefore != 0 && markBefore == h.onlyMessage
	if sameMessage && r.Reach == delivery.Answered {
		h.onlyMessage = markAfter
	} else {
		h.onlyMessage = 0
	}
	if began || t.Probe {
		h.gap = NextProbeGap(h.gap)
		h.AtLongestGap = h.gap == longestProbeGap
		h.NextProbe = now.Add(h.gap)
		h.otherProbeAt = now.Add(firstProbeGap)
		h.probes++
	}
	if r.RetryAfter > 0 {
		asked := now.Add(r.CappedRetryAfter())
		if began || t.Probe || asked.After(h.NextProbe) {
			h.NextProbe = asked
		}
		h.otherProbeAt = h.NextProbe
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
	if best != nil && b.hold.onlyMessage != 0 && best.failureMark != b.hold.onlyMessage {
		return chosen, b.hold.otherProbeAt
	}
	return chosen, b.hold.NextProbe
}
