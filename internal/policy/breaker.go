package policy

import (
	"time"

	"amqp-supervisor/internal/delivery"
)

// State is the handler's condition.
type State uint8

const (
	// Working allows the full concurrency.
	Working State = iota
	// Failing follows a run of retry answers, and allows one request at a time.
	Failing
	// Down is a hold: it allows single probes, at growing gaps.
	Down
)

// After this many retry answers in a row, the handler is Failing.
const retriesToFail = 3

// Breaker follows one handler's condition. The zero value is Working.
type Breaker struct {
	started  uint64 // requests so far, which numbers them
	answered uint64 // the highest-numbered request with an answer other than a hold
	accepted uint64 // and with an ack
	inFlight int
	longest  time.Duration // that accepted requests have taken lately

	retries   int // requests in a row that drew retry
	lastRetry uint64
	hold      hold
	silence   silence
	inquiry   inquiry

	latestInFlight bool
	aloneInFlight  bool
	nextAloneAt    time.Time
}

// Try is a request, with how things stood when it began.
type Try struct {
	Number uint64
	Began  time.Time
	Probe  bool

	goesAlone bool // nothing else may start until it ends
	wasIdle   bool
	inSilence bool
	inOutage  bool
}

// State returns the handler's condition.
func (b *Breaker) State() State {
	switch {
	case !b.hold.Since.IsZero():
		return Down
	case b.retries >= retriesToFail:
		return Failing
	default:
		return Working
	}
}

// InFlight counts the requests that have started and not ended.
func (b *Breaker) InFlight() int { return b.inFlight }

// Longest is about the longest that an accepted request has taken lately. ok is false before the first.
func (b *Breaker) Longest() (longest time.Duration, ok bool) { return b.longest, b.accepted > 0 }

// Admits reports whether there is room for another request.
func (b *Breaker) Admits(concurrency int) bool {
	// Only the latest request takes the one place, so that a long job from before does not.
	if b.State() == Failing && b.latestInFlight {
		return false
	}
	return b.inFlight < concurrency && !b.aloneInFlight && !b.hold.probing
}

// NextAloneAt is when a message that must go alone may again hold up others that are ready.
func (b *Breaker) NextAloneAt() time.Time { return b.nextAloneAt }

// Start notes a request whose first message has the history h.
func (b *Breaker) Start(h *History, now time.Time) (Try, delivery.Caution) {
	b.started++
	t := Try{
		Number: b.started, Began: now, Probe: b.State() == Down,
		goesAlone: h.Isolation == Alone, wasIdle: b.inFlight == 0, inSilence: b.silence.messages > 0, inOutage: b.silence.isOutage(),
	}
	b.inFlight++
	b.latestInFlight, b.aloneInFlight, b.hold.probing = true, t.goesAlone, t.Probe
	switch {
	case t.Probe && !b.hold.hasStatus:
		return t, delivery.CheckFirst
	case h.unanswered:
		return t, delivery.NewConnection
	default:
		return t, delivery.Routine
	}
}

// End notes the end of a request. Observe follows for each of its messages.
func (b *Breaker) End(t Try, r *delivery.Result, now time.Time) {
	b.inFlight--
	b.latestInFlight = b.latestInFlight && t.Number != b.started
	took := now.Sub(t.Began)
	if t.Probe {
		b.hold.probing = false
	}
	if t.goesAlone {
		b.aloneInFlight = false
		if r.Reach == delivery.Unanswered {
			b.nextAloneAt = now.Add(took) // the other messages get as much time as this one took
		}
	}
	if r.Outcome == delivery.Ack {
		b.longest = max(took, b.longest-b.longest/256)
	}
}

// Reset forgets the handler's failures, because the config names another handler.
func (b *Breaker) Reset() {
	b.retries, b.hold = 0, hold{}
	b.silence.end()
}
