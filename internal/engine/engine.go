// Package engine takes one queue's messages to its handler. It keeps the ledger of unacked messages,
// starts the requests, and has each message settled as its result calls for. Begin with pipeline.go.
//
// It knows no broker: messages come from a Source and are settled there. Package order says when a
// message may go, package window how many requests may run, and package blame what a result means.
//
// An engine outlives subscriptions and reloads, so the window, the order of keys, attempts and a hold
// carry over. A message that cannot be settled stays unacked, and the broker has it again when its
// subscription ends.
package engine

import (
	"context"
	"log/slog"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/blame"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/engine/order"
	"amqp-supervisor/internal/engine/window"
	"amqp-supervisor/internal/limits"
	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/observe/health"
)

// Meter counts what happens.
type Meter interface {
	Request(took time.Duration, result *delivery.Result)
	Outcome(delivery.Outcome)
}

// Parts are what an engine works with.
type Parts struct {
	NewSender func(*config.Queue) delivery.Sender
	Meter     Meter
	Log       *slog.Logger
	Budget    *limits.Budget   // for requests; nil for no bound
	Memory    *memlimit.Budget // for messages that wait; nil with no memory_limit
	// LogMessages gives the log.messages in force.
	LogMessages func() string
	// ReplayOutcome, if set, gets the outcomes of messages that a replay or an import has sent.
	ReplayOutcome func(replay int64, outcome delivery.Outcome)
}

// setup is the config in force, with its sender. A reload replaces it whole.
type setup struct {
	*config.Queue
	sender delivery.Sender
	// requestCost is the memory that any request takes, besides what its messages need.
	requestCost int
}

// Engine serves one queue. It is safe for concurrent use.
type Engine struct {
	parts       Parts
	aborted     context.Context
	abort       context.CancelFunc
	changed     chan struct{}
	idleWorkers chan *request
	gate        *limits.Gate
	setup       atomic.Pointer[setup]       // written under mu
	lastFlow    atomic.Pointer[health.Flow] // written under mu

	// mu guards the rest, each Subscription, and every entry that is not in a request or being settled.
	mu               sync.Mutex
	constraints      Constraints
	broker           *delivery.Broker // of the next subscriptions
	subscriptions    []*Subscription  // those that are not drained
	order            order.Order[*entry]
	orderBy          string // the order_by for which order was made
	ledger           ledger
	breaker          blame.Breaker
	redeliveries     redeliveryCache
	pace             pace
	demand           demand
	memory           memoryBudget
	activity         activity
	backlog          backlogRecord
	log              messageLog
	rescues          int // in progress
	searchedFloodsAt time.Time
	pausedKeys       map[string]*health.Pause // never changed
	picked           []*entry                 // reused by pick
}

// New returns an engine with no subscription yet.
func New(q *config.Queue, parts Parts) *Engine {
	e := &Engine{
		parts:       parts,
		changed:     make(chan struct{}, 1),
		idleWorkers: make(chan *request),
		order:       newOrder(""),
		memory:      memoryBudget{share: parts.Memory.NewShare()},
	}
	e.aborted, e.abort = context.WithCancel(context.Background())
	e.log = newMessageLog(e.aborted, parts.LogMessages)
	e.pace.onTimer = func() { e.update(func(time.Time) { e.pace.timerAt = time.Time{} }) }
	e.pace.share.wanted = make(chan struct{}, 1)
	e.gate = limits.NewGate(parts.Budget, e.wake)
	e.Configure(q)
	e.UpdateFlow()
	return e
}

// Configure applies a config to the requests that start from now on. Order and prefetch
// belong to a subscription, and change with the next.
func (e *Engine) Configure(q *config.Queue) {
	next := &setup{Queue: q, sender: e.parts.NewSender(q), requestCost: memlimit.RequestCost(q)}
	e.update(func(now time.Time) {
		old := e.setup.Swap(next)
		if old != nil {
			old.sender.Close()
		}
		sameHandler := old != nil && reflect.DeepEqual(old.Handler, q.Handler)
		if !sameHandler {
			e.activity.endFailures()
			e.demand.lookahead = 0
		}
		bounds := window.Bounds{Ceiling: q.Ceiling(), Auto: q.Concurrency == config.Auto, Timeout: q.Handler.Timeout}
		e.breaker.Configure(bounds, sameHandler, now)
		e.demand.followWindow(e.breaker.Window().Size(), q.Ceiling(), now)
		e.breaker.RetriesInPlace = e.retriesInPlace()
		e.pace.setRate(q.RateLimit)
		e.configureTurns(q, sameHandler, now)
		e.redeliveries.prefetch = q.Prefetch + e.floodDepth()
		e.log.idFrom = q.IDFrom
	})
}

// Queue is the config in force. It takes no lock.
func (e *Engine) Queue() *config.Queue { return e.setup.Load().Queue }

// SetConstraints applies them from now on.
func (e *Engine) SetConstraints(c Constraints) {
	e.update(func(time.Time) {
		e.constraints = c
		e.breaker.RetriesInPlace = e.retriesInPlace()
	})
}

// SetBroker says where the next subscriptions' messages come from.
func (e *Engine) SetBroker(b delivery.Broker) { e.update(func(time.Time) { e.broker = &b }) }

// SetPaused stops or resumes the start of requests, at once.
func (e *Engine) SetPaused(paused bool) { e.update(func(time.Time) { e.pace.paused = paused }) }

// Stop begins a shutdown: no request starts, and one that fails costs no attempt.
func (e *Engine) Stop() { e.update(func(time.Time) { e.pace.stopping = true }) }

// Abort cuts requests and copies short. Their messages stay with the broker.
func (e *Engine) Abort() {
	e.abort()
	e.gate.Close()
	e.memory.share.Close()
	e.setup.Load().sender.Close()
}

// Changed signals that Status or Demand may have changed in a way that matters to a source.
func (e *Engine) Changed() <-chan struct{} { return e.changed }

// SignalChange makes Changed signal. It never blocks.
func (e *Engine) SignalChange() {
	select {
	case e.changed <- struct{}{}:
	default:
	}
}

// update makes a change under the lock, and then starts the requests that may start.
func (e *Engine) update(change func(now time.Time)) {
	e.mu.Lock()
	defer e.unlockAndLog()
	now := time.Now()
	change(now)
	e.startRequests(now)
}

// wake is for when another queue has freed memory or descriptors.
func (e *Engine) wake() { e.update(func(time.Time) {}) }

// unlockAndLog ends a change that may have made log lines. They are written after it, since a write can block.
func (e *Engine) unlockAndLog() {
	lines := e.log.takeLines()
	e.mu.Unlock()
	writeLines(e.parts.Log, lines)
}
