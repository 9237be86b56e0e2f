package window_test

import (
	"container/heap"
	"math"
	"math/rand/v2"
	"time"

	"amqp-supervisor/internal/engine/blame"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/engine/window"
	"amqp-supervisor/internal/message"
)

// evidenceWait is how long a client lets messages await evidence before it asks.
const evidenceWait = 250 * time.Millisecond

var timedOut = &delivery.Result{Reach: delivery.Unanswered, Outcome: delivery.Retry, TimedOut: true}

// world runs breakers against a modelled handler, event by event, in virtual time.
type world struct {
	*rand.Rand
	start, now time.Time
	events     events
	clients    []*client
	server     server
	tally      worldTally
}

// worldTally is what has happened since it was last reset.
type worldTally struct {
	useful, wasted, charged int // wasted: refused for load, or timed out
	offered, used           time.Duration
	latency                 time.Duration // of the useful requests
}

type event struct {
	at time.Time
	do func()
}

type events []event

func (e events) Len() int           { return len(e) }
func (e events) Less(i, j int) bool { return e[i].at.Before(e[j].at) }
func (e events) Swap(i, j int)      { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)        { *e = append(*e, x.(event)) }
func (e *events) Pop() (last any) {
	last, *e = (*e)[len(*e)-1], (*e)[:len(*e)-1]
	return last
}

// share is the share of the handler's capacity that did useful work.
func (t worldTally) share() float64 { return float64(t.used) / float64(t.offered) }

func (t worldTally) waste() float64 { return float64(t.wasted) / float64(max(t.useful, 1)) }

// slowdown is the mean latency as a multiple of the unloaded one.
func (t worldTally) slowdown() float64 { return float64(t.latency) / float64(max(t.used, 1)) }

func newWorld(seed uint64, h handler) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0))}
	w.start = time.Unix(1e9, w.Int64N(int64(time.Hour)))
	w.now, w.server = w.start, server{world: w, handler: h}
	return w
}

func (w *world) after(d time.Duration, do func()) { heap.Push(&w.events, event{w.now.Add(d), do}) }

// run lets time pass, and returns what happened in it.
func (w *world) run(d time.Duration) worldTally {
	w.tally = worldTally{offered: d * time.Duration(w.server.workers)}
	w.server.startJobs()
	for _, c := range w.clients {
		c.accepted = 0
		c.schedule()
	}
	end := w.now.Add(d)
	for len(w.events) > 0 && w.events[0].at.Before(end) {
		next := heap.Pop(&w.events).(event)
		w.now = next.at
		next.do()
	}
	w.now = end
	return w.tally
}

// handler is a shape of handler. A test may change it as time passes.
type handler struct {
	workers int
	job     jobTime
	// When all workers are busy a request waits, unless one of these is set.
	refuses    bool
	waitingMax int // it is refused if so many wait
	// A quota allows so many requests a second, in bursts of a tenth of that, and refuses the rest.
	quota      float64
	retryAfter time.Duration
	chance     float64 // of a 503 at any load
	failsLate  bool    // that comes after the work
	later      float64 // the share of messages that are answered with later, at once
	hangs      bool
	// It starts every request at once, and they slow each other down beyond its workers.
	isThreaded bool
	isDown     bool // it answers 503 to all
}

type jobTime func(*rand.Rand) time.Duration

func steady(d time.Duration) jobTime { return logNormal(d, 0.03) }

func logNormal(mean time.Duration, sigma float64) jobTime {
	return func(r *rand.Rand) time.Duration {
		return time.Duration(float64(mean) * math.Exp(sigma*r.NormFloat64()-sigma*sigma/2))
	}
}

func exponential(mean time.Duration) jobTime {
	return func(r *rand.Rand) time.Duration { return time.Duration(float64(mean) * r.ExpFloat64()) }
}

func mixed(usual time.Duration, share float64, other time.Duration) jobTime {
	return func(r *rand.Rand) time.Duration {
		if r.Float64() < share {
			return steady(other)(r)
		}
		return steady(usual)(r)
	}
}

// server runs a handler. Like most, it also runs the requests that their client has abandoned.
type server struct {
	*world
	handler
	busy     int
	waiting  []*call
	tokens   float64
	filledAt time.Time
}

// call is a request. Its end runs once, for the answer or for the timeout.
type call struct {
	began time.Time
	ended bool
	end   func(*delivery.Result)
}

func (c *call) finish(r *delivery.Result) {
	if !c.ended {
		c.ended = true
		c.end(r)
	}
}

func (s *server) receive(c *call) {
	answer := func(r *delivery.Result) {
		s.after(time.Duration(300+s.IntN(400))*time.Microsecond, func() { c.finish(r) })
	}
	s.tokens, s.filledAt = min(s.tokens+s.now.Sub(s.filledAt).Seconds()*s.quota, max(s.quota/10, 2)), s.now
	full := s.refuses && s.busy >= s.workers || s.waitingMax > 0 && len(s.waiting) >= s.waitingMax
	switch {
	case s.hangs:
	case s.isDown, !s.failsLate && s.Float64() < s.chance:
		answer(&delivery.Result{Outcome: delivery.Hold, Status: 503})
	case s.Float64() < s.later:
		answer(&delivery.Result{Outcome: delivery.Later, Status: 202})
	case full, s.quota > 0 && s.tokens < 1:
		s.tally.wasted++
		answer(&delivery.Result{Outcome: delivery.Hold, Status: 429, RetryAfter: s.retryAfter})
	default:
		s.tokens, s.waiting = s.tokens-1, append(s.waiting, c)
		s.startJobs()
	}
}

func (s *server) startJobs() {
	for ; (s.busy < s.workers || s.isThreaded) && len(s.waiting) > 0; s.busy, s.waiting = s.busy+1, s.waiting[1:] {
		c, work := s.waiting[0], s.job(s.Rand)
		s.after(work*time.Duration(max(s.busy+1, s.workers))/time.Duration(s.workers), func() {
			s.busy--
			s.startJobs()
			result := &delivery.Result{Outcome: delivery.Ack, Status: 200}
			if s.failsLate && s.Float64() < s.chance {
				result = &delivery.Result{Outcome: delivery.Hold, Status: 503}
			}
			if t := &s.tally; !c.ended {
				t.useful, t.used, t.latency = t.useful+1, t.used+work, t.latency+s.now.Sub(c.began)
			}
			s.after(200*time.Microsecond, func() { c.finish(result) })
		})
	}
}

// client does for a breaker what the engine does.
type client struct {
	blame.Breaker
	*world
	timeout   time.Duration
	messages  int // requests that it has left to make
	accepted  int
	calls     []*call
	again     []*blame.History
	undecided []func()
	wakeAt    time.Time
}

func (w *world) addClient(b window.Bounds) *client {
	c := &client{world: w, timeout: b.Timeout, messages: math.MaxInt}
	c.Configure(b, false, w.now)
	w.clients = append(w.clients, c)
	return c
}

func (c *client) schedule() {
	for c.messages > 0 {
		admits, at := c.Admits(c.now)
		if admits && c.State() == blame.Down {
			at = c.Hold().NextProbe
		}
		if !admits || at.After(c.now) {
			if !at.IsZero() && !at.Equal(c.wakeAt) {
				c.wakeAt = at
				c.after(at.Sub(c.now), c.schedule)
			}
			return
		}
		h := new(blame.History)
		if len(c.again) > 0 && c.State() != blame.Down && c.IntN(4) == 0 {
			h, c.again = c.again[0], c.again[1:]
			h.Isolation = blame.Together
		}
		c.messages--
		c.send(h)
	}
}

func (c *client) send(h *blame.History) {
	t, _ := c.Start(h, new(message.Trouble), c.now)
	request := &call{began: c.now, end: func(r *delivery.Result) {
		c.End(t, r, c.now)
		f := c.Observe(t, h, new(message.Trouble), r, blame.Situation{AttemptsLeft: 10}, c.now)
		c.act(&f, h)
		c.schedule()
	}}
	if c.calls = append(c.calls, request); len(c.calls) == 1 {
		c.after(c.timeout, c.timeOut)
	}
	c.after(200*time.Microsecond, func() { c.server.receive(request) })
}

// timeOut serves all calls with one event, which keeps the heap small.
func (c *client) timeOut() {
	for ; len(c.calls) > 0; c.calls = c.calls[1:] {
		if oldest := c.calls[0]; !oldest.ended {
			if left := c.timeout - c.now.Sub(oldest.began); left > 0 {
				c.after(left, c.timeOut)
				return
			}
			c.tally.wasted++
			oldest.finish(timedOut)
		}
	}
}

func (c *client) act(f *blame.Finding, h *blame.History) {
	switch action := c.Judge(f, h, new(message.Trouble)); action {
	case blame.Ack:
		c.accepted++
	case blame.Resend, blame.Defer:
		c.again = append(c.again, h)
	case blame.Retry, blame.DeadLetter:
		c.tally.charged++
	case blame.AwaitEvidence:
		if c.undecided = append(c.undecided, func() { c.Conclude(f, h); c.act(f, h) }); len(c.undecided) == 1 {
			c.after(evidenceWait, c.judgeUndecided)
		}
	default:
	}
}

func (c *client) judgeUndecided() {
	if _, known := c.EvidenceAt(true); !known {
		c.after(evidenceWait, c.judgeUndecided)
		return
	}
	for _, judge := range c.undecided {
		judge()
	}
	c.undecided = nil
	c.CloseIncident()
}
