// Package dispatch takes one queue's deliveries to its handler, and settles each on the
// channel that it came from: ack, retry, hold or dead.
//
// A dispatcher outlives subscriptions, so concurrency, order and a hold carry over a
// reconnect. Whatever cannot be settled safely is let go unacked, and the broker has it
// again when the channel closes.
package dispatch

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/delivery"
	"amqp-supervisor/internal/health"
	"amqp-supervisor/internal/pool"
)

// Publisher gets a message confirmed by the broker.
type Publisher interface {
	Publish(context.Context, pool.Publication) error
	Alarm() string
}

// Meter counts what happens.
type Meter interface {
	Request(took time.Duration)
	Outcome(delivery.Outcome)
}

// Options are a dispatcher's surroundings.
type Options struct {
	Queue     *config.Queue
	Sender    delivery.Sender
	Publisher Publisher
	Meter     Meter
	Log       *slog.Logger
}

// item is an unacked message. It is in one place at a time: behind its key, ready, in a
// request, waiting for a retry in place, or being copied.
type item struct {
	delivery.Message
	sub     *Subscription
	tag     uint64
	key     string
	arrived time.Time
	alone   bool   // goes in a batch of one
	hash    uint64 // its fingerprint, once that has been asked for
	inPlace bool   // has attempts that are in no header
	heldAt  uint64 // how many requests had started when it last drew a hold
	suspect bool   // that hold was the handler's own answer, so the message may be its cause
}

// Dispatcher serves one queue.
type Dispatcher struct {
	Options
	aborted     context.Context
	abort       context.CancelFunc
	changed     chan struct{}
	sidesLost   chan struct{}
	copyTurns   chan struct{}
	idleWorkers chan *request
	failureLogs *rate.Limiter
	deadLogs    *rate.Limiter
	lastFlow    atomic.Pointer[health.Flow]

	mu         sync.Mutex // guards the rest, and the marked fields of each Subscription
	ready      []*item
	behind     map[string][]*item // has each key that is at work, with the messages after it
	sequence   *sequence          // nil unless the queue is ordered and may be a quorum queue
	waiting    map[*item]pause
	copying    map[*item]health.Condition
	requests   map[*request]struct{}
	setbacks   map[uint64]setback
	limiter    *rate.Limiter // nil without a rate limit
	alarm      *time.Timer
	alarmAt    time.Time
	hold       hold
	started    uint64 // requests so far
	accepted   uint64 // the number of the latest-started request that was accepted
	rejections int    // in a row
	stopping   bool
	paused     bool
	copied     bool
	flow       health.Flow
}

// New returns a dispatcher with no subscription yet.
func New(o Options) *Dispatcher {
	d := &Dispatcher{
		Options: o, changed: make(chan struct{}, 1), sidesLost: make(chan struct{}, 1), copyTurns: make(chan struct{}, maxCopies),
		idleWorkers: make(chan *request),
		failureLogs: rate.NewLimiter(rate.Every(30*time.Second), 3), deadLogs: rate.NewLimiter(rate.Every(10*time.Second), 5),
		behind: map[string][]*item{}, waiting: map[*item]pause{}, copying: map[*item]health.Condition{},
		requests: map[*request]struct{}{}, setbacks: map[uint64]setback{},
	}
	d.aborted, d.abort = context.WithCancel(context.Background())
	d.lastFlow.Store(new(health.Flow))
	if o.Queue.Ordered() && o.Queue.Type != config.TypeClassic {
		d.sequence = &sequence{places: map[uint64]place{}}
	}
	if limit := o.Queue.RateLimit; limit > 0 {
		// A burst of 10 ms makes up for timers that fire late.
		d.limiter = rate.NewLimiter(rate.Limit(limit), int(min(max(limit/100, 1), 1e6)))
	}
	return d
}

// Changed signals that a hold began or ended.
func (d *Dispatcher) Changed() <-chan struct{} { return d.changed }

// SidesLost signals that a wait or dead queue turned out to be missing.
func (d *Dispatcher) SidesLost() <-chan struct{} { return d.sidesLost }

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Stop begins a shutdown: no request starts, and one that fails costs no attempt, because
// the handler may be shutting down too.
func (d *Dispatcher) Stop() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stopping = true
}

// SetPaused stops or resumes the start of requests, at once.
func (d *Dispatcher) SetPaused(paused bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.paused = paused
	d.schedule(time.Now())
}

// TakeCopied reports whether a wait or dead queue may have grown since the last call.
func (d *Dispatcher) TakeCopied() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	copied := d.copied
	d.copied = false
	return copied
}

// Abort cuts requests and copies short. Their messages stay with the broker.
func (d *Dispatcher) Abort() {
	d.abort()
	d.Sender.Close()
}

// Flow returns the facts for a health verdict. It never waits: if the dispatcher is busy or
// stuck, they are the last ones taken.
func (d *Dispatcher) Flow() health.Flow {
	if d.mu.TryLock() {
		defer d.mu.Unlock()
		d.takeFlow()
	}
	return *d.lastFlow.Load()
}

// Refresh takes the facts anew. It waits for the dispatcher, so a stuck one stops the caller.
func (d *Dispatcher) Refresh() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.takeFlow()
}

func (d *Dispatcher) takeFlow() {
	flow := d.flow
	flow.InFlight = len(d.requests)
	// With no message to probe it with, nothing more is known of the handler.
	if flow.Held > 0 || time.Now().Before(d.hold.due.Add(health.RunGap)) {
		flow.Holding = d.hold.Condition
	}
	for r := range d.requests {
		if due := r.began.Add(d.Queue.Handler.Timeout); flow.Overdue.IsZero() || due.Before(flow.Overdue) {
			flow.Overdue = due
		}
	}
	for _, copying := range d.copying {
		if !flow.Blocked.Holds() || copying.Since.Before(flow.Blocked.Since) {
			flow.Blocked = copying
		}
	}
	if flow.Blocked.Holds() {
		if alarm := d.Publisher.Alarm(); alarm != "" {
			flow.Blocked.Reason = "the broker blocks publishing (" + alarm + "), so failed messages and replies cannot move on"
		}
	}
	d.lastFlow.Store(&flow)
}
