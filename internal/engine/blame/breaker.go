package blame

import (
	"net/http"
	"time"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/engine/window"
	"amqp-supervisor/internal/message"
)

// State is the handler's condition.
type State uint8

const (
	// Working allows as many requests as the window.
	Working State = iota
	// Down is a hold: it allows single probes, at growing gaps.
	Down
)

// No gateway gives up on a handler sooner than this.
const shortestGatewayTimeout = 500 * time.Millisecond

// Breaker is the circuit breaker of one queue's handler. It is Working after its first Configure.
// For each request call Start and End, and then Observe and Judge for each of its messages.
type Breaker struct {
	// RetriesInPlace says that failed messages cannot make way for others. The engine keeps it up to date.
	RetriesInPlace bool

	window window.Window

	// Requests are numbered from 1 as they start.
	started     uint64
	accepted    uint64 // the highest number with an ack or a later
	holdEndedAt uint64 // how many had started when the last hold ended
	flakyUntil  uint64 // until this one, the handler is taken to refuse at random

	inFlight         int
	latestInFlight   bool // the request that started last has not ended
	aloneInFlight    bool
	heldInFlight     bool
	rationedInFlight int
	retriesHang      bool // the latest request for a message that had failed before ran out of time
	nextAloneAt      time.Time
	longest          time.Duration // that accepted requests have taken lately

	acceptedBegan time.Time // when the newest accepted request began

	// Of answers other than a hold.
	answeredAt    time.Time
	answeredBegan time.Time // when the newest request with one began

	// The failures in a row, by kind.
	run        run
	refusals   refusals
	unanswered unansweredRun
	failovers  failovers

	hold     hold
	incident incident
}

// Try is a request, with how things stood when it began.
type Try struct {
	Number uint64
	Began  time.Time
	Probe  bool
	// The engine sets these two under fair_by, before End. A key that is failing already says nothing of the handler.
	ByKey, KeyIsFailing bool

	isHeld        bool // its message is, so it is a probe among untried messages
	testsLoad     bool // it began while the run mayBeOverload
	isRationed    bool
	hasFailed     bool // its message has, before
	goesAlone     bool // nothing else may start until it ends
	wasIdle       bool // no other request was in flight
	afterNoAnswer bool // a message had gone unanswered since the last answer
	inOutage      bool // several had
	inWindow      window.Request
}

// State returns the handler's condition.
func (b *Breaker) State() State {
	if b.hold.Since.IsZero() {
		return Working
	}
	return Down
}

// InFlight counts the requests that have started and not ended.
func (b *Breaker) InFlight() int { return b.inFlight }

// Longest is about the longest that an accepted request has taken lately. ok is false before the first.
func (b *Breaker) Longest() (longest time.Duration, ok bool) { return b.longest, b.accepted > 0 }

// Window is for reading only: the breaker drives it.
func (b *Breaker) Window() *window.Window { return &b.window }

// Tick lets time pass while no request is asked for.
func (b *Breaker) Tick(now time.Time) { b.window.Tick(b.inFlight, now) }

// Admits lets time pass, and reports whether there is room for another request. If time alone can change that, it says when.
func (b *Breaker) Admits(now time.Time) (admits bool, retryAt time.Time) {
	state := b.State()
	switch {
	case b.aloneInFlight, b.hold.probing:
		return false, time.Time{}
	case state != Down && now.Before(b.refusals.backoffEnd(b.inFlight)):
		return false, b.refusals.backoffEnd(b.inFlight)
	case state != Down && b.run.mayBeOverload():
		// Only the latest request counts, or a long job from before would stop the queue.
		return !b.latestInFlight && b.inFlight < b.window.Ceiling(), time.Time{}
	case state == Down:
		return b.inFlight < b.window.Ceiling(), time.Time{}
	default:
		return b.window.Admit(b.inFlight, now)
	}
}

// NextAloneAt is when a message that must go alone may again hold up others that are ready.
func (b *Breaker) NextAloneAt() time.Time { return b.nextAloneAt }

// Rations reports whether a message is likely to hang. Such messages get half of the window, so that others go on.
func (b *Breaker) Rations(trouble *message.Trouble) bool {
	return b.retriesHang && trouble.LastFailure != 0
}

// AdmitsRationed reports whether that half has room.
func (b *Breaker) AdmitsRationed() bool { return b.rationedInFlight < max(int(b.window.Size())/2, 1) }

// Start notes a request, by the past of its first message.
func (b *Breaker) Start(h *History, trouble *message.Trouble, now time.Time) (Try, delivery.Caution) {
	b.started++
	t := Try{
		Number:        b.started,
		Began:         now,
		Probe:         b.State() == Down,
		isHeld:        b.Holds(trouble),
		testsLoad:     b.run.mayBeOverload(),
		isRationed:    b.Rations(trouble),
		hasFailed:     trouble.LastFailure != 0,
		goesAlone:     h.Isolation == Alone,
		wasIdle:       b.inFlight == 0,
		afterNoAnswer: b.unanswered.messages > 0,
		inOutage:      b.unanswered.isOutage(),
	}
	b.inFlight++
	t.inWindow = b.window.Start(window.Traits{Unusual: t.Probe || t.isHeld || t.testsLoad || t.goesAlone, AfterRefusal: b.refusals.count > 0}, b.inFlight, now)
	b.refusals.start(b.latestInFlight, now)
	b.latestInFlight = true
	b.aloneInFlight = t.goesAlone
	b.hold.probing = t.Probe
	b.heldInFlight = b.heldInFlight || t.isHeld
	if t.isRationed {
		b.rationedInFlight++
	}
	switch {
	case t.Probe && !b.hold.HasStatus:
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
	if t.Number == b.started {
		b.latestInFlight = false
	}
	took := now.Sub(t.Began)
	if t.Probe {
		b.hold.probing = false
	}
	if t.isHeld {
		b.heldInFlight = false
		b.run.scheduleProbe(now)
	}
	if t.isRationed {
		b.rationedInFlight--
	}
	if t.goesAlone {
		b.aloneInFlight = false
	}
	heldOthersUp := t.goesAlone || t.isRationed && (t.testsLoad || b.window.Size() <= 1)
	if heldOthersUp && r.Reach == delivery.Unanswered {
		b.nextAloneAt = now.Add(took) // the other messages get as much time as this one took
	}
	b.noteHang(t, r, took)
	r = majorityResult(r)
	if r.OtherAddresses {
		b.failovers.add(t, now)
	}
	signal := b.loadSignal(t, r, took)
	if signal.Signal == window.TimedOut && !b.window.AcceptedSince(t.inWindow) {
		b.run.timeouts++
	}
	b.window.End(t.inWindow, signal, b.inFlight, now)
	if isAccepted(r.Outcome) {
		b.longest = max(took, b.longest-b.longest/256) // a maximum that decays
	}
}

// noteHang keeps track of the requests that run out of time.
func (b *Breaker) noteHang(t Try, r *delivery.Result, took time.Duration) {
	hung := b.ranOutOfTime(r, took)
	if hung || t.hasFailed {
		b.retriesHang = hung
	}
	// Where accepted requests have taken nearly as long, the load is the cause.
	if !hung || !t.testsLoad || b.longest > took/2 {
		return
	}
	b.run.loneTimeouts++
	if b.run.loneTimeouts == loneTimeoutsToRuleOutLoad {
		b.window.ForgetTimeouts()
	}
}

// majorityResult is the result that stands for a batch whose messages each have their own: a hold if most drew one.
func majorityResult(r *delivery.Result) *delivery.Result {
	held := 0
	for i := range r.Each {
		if r.Each[i].Outcome == delivery.Hold {
			held++
		}
		if 2*held > len(r.Each) {
			return &r.Each[i]
		}
	}
	return r
}

// A later shows a working handler as well as an ack does.
func isAccepted(o delivery.Outcome) bool { return o == delivery.Ack || o == delivery.Later }

// loadSignal is what a result tells the window.
func (b *Breaker) loadSignal(t Try, r *delivery.Result, took time.Duration) window.Result {
	switch {
	case r.Outcome == delivery.Ack:
		return window.Result{Signal: window.Accepted}
	case r.Outcome == delivery.Later:
		return window.Result{Signal: window.Postponed}
	case t.KeyIsFailing:
		return window.Result{Signal: window.Ignored}
	case mayMeanOverload(r):
		if r.OtherAddresses || t.ByKey {
			return window.Result{Signal: window.Refused} // its Retry-After is for one address or key only
		}
		return window.Result{Signal: window.Refused, RetryAfter: r.CappedRetryAfter()}
	case b.isOverloadTimeout(t, r, took):
		return window.Result{Signal: window.TimedOut}
	case t.isRationed || b.run.rulesOutLoad():
		return window.Result{Signal: window.Ignored}
	case b.ranOutOfTime(r, took) && b.overlapped(t) && !b.window.AcceptedSince(t.inWindow):
		// So many requests may have slowed each other down that none ends in time.
		return window.Result{Signal: window.TimedOut}
	default:
		return window.Result{Signal: window.Ignored}
	}
}

// mayMeanOverload reports whether an answer may come of too many requests. A proxy says 502 when its backend's queue is full.
func mayMeanOverload(r *delivery.Result) bool {
	return r.Outcome == delivery.Hold && r.Reach == delivery.Answered && r.Status != http.StatusUnauthorized && !delivery.TurnsAway(r.Status)
}

// ranOutOfTime leaves out a 504 that comes sooner than answers do: that gateway did not wait for the handler.
func (b *Breaker) ranOutOfTime(r *delivery.Result, took time.Duration) bool {
	return r.TimedOut || r.Reach == delivery.Unanswered && r.Status == http.StatusGatewayTimeout && took > max(b.longest/2, shortestGatewayTimeout)
}

// isOvertaken reports whether a later request has been answered. Those that begin together arrive in any order.
func (b *Breaker) isOvertaken(t Try) bool { return b.answeredBegan.After(t.Began) }

func (b *Breaker) overlapped(t Try) bool { return !t.wasIdle || b.started != t.Number }

// isOverloadTimeout reports whether a request ran out of time beside others that nearly did.
func (b *Breaker) isOverloadTimeout(t Try, r *delivery.Result, took time.Duration) bool {
	return b.ranOutOfTime(r, took) && b.overlapped(t) && b.longest > took/2
}

// Configure bounds the window. If the config names another handler, all that is known of the last is forgotten.
func (b *Breaker) Configure(bounds window.Bounds, sameHandler bool, now time.Time) {
	b.window.Configure(bounds, sameHandler, now)
	if !sameHandler {
		b.run = run{}
		b.retriesHang = false
		b.refusals = refusals{}
		b.unanswered.end()
		b.failovers = failovers{}
		b.hold = hold{}
	}
}
