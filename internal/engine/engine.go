// Package engine keeps the ledger of one queue's unacked messages, and decides which go to
// the handler when. Package blame says what a result means, and package settle carries it out.
//
// An engine outlives subscriptions and reloads, so concurrency, order, attempts and a hold
// carry over. A message that cannot be settled stays unacked, and the broker has it again when
// its channel closes.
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
	"amqp-supervisor/internal/limits"
	"amqp-supervisor/internal/limits/descriptors"
	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/rabbit/settle"
	"amqp-supervisor/internal/rabbit/topology"
)

// Meter counts what happens.
type Meter interface {
	Request(took time.Duration, result *delivery.Result)
	Outcome(delivery.Outcome)
}

// Parts are what an engine works with.
type Parts struct {
	NewSender   func(*config.Queue) delivery.Sender
	Settler     *settle.Settler
	Meter       Meter
	Log         *slog.Logger
	Descriptors *descriptors.Budget // nil for no bound
	Memory      *memlimit.Budget    // likewise
	// LogMessages gives the log.messages in force.
	LogMessages func() string
}

// setup is the config in force, with its sender. A reload replaces it whole.
type setup struct {
	*config.Queue
	sender delivery.Sender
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

	mu            sync.Mutex // guards the rest, every entry that is not in a request or being settled, and each Subscription
	traits        topology.Traits
	subscriptions []*Subscription // that are not drained
	ledger        ledger
	breaker       blame.Breaker
	memory        memory
	sequence      *sequence // nil unless the queue is ordered and may be a quorum queue
	pace          pace
	prefetch      prefetch
	slowStart     slowStart
	room          room
	activity      activity
	log           messageLog
}

// New returns an engine with no subscription yet.
func New(q *config.Queue, parts Parts) *Engine {
	d := &Engine{parts: parts, changed: make(chan struct{}, 1), idleWorkers: make(chan *request), log: newMessageLog()}
	d.aborted, d.abort = context.WithCancel(context.Background())
	d.room.share = parts.Memory.NewShare()
	d.gate = limits.NewGate(d.room.share, parts.Descriptors, func() { d.update(func(time.Time) {}) })
	d.Configure(q)
	d.SetTraits(topology.Assumed(q))
	d.UpdateFlow()
	return d
}

// Configure applies a config to the requests that start from now on. Order and prefetch
// belong to a subscription, and change with the next.
func (d *Engine) Configure(q *config.Queue) {
	next := &setup{q, d.parts.NewSender(q)}
	d.update(func(now time.Time) {
		old := d.setup.Swap(next)
		if old != nil {
			old.sender.Close()
		}
		sameHandler := old != nil && reflect.DeepEqual(old.Handler, q.Handler)
		if !sameHandler {
			d.activity.working()
			d.prefetch.widened = 0
		}
		d.breaker.Configure(blame.Bounds{Ceiling: q.Ceiling(), Auto: q.Concurrency == config.Auto, Timeout: q.Handler.Timeout}, sameHandler, now)
		d.followWindow(now)
		d.pace.setRate(q.RateLimit)
		d.chooseSequence()
	})
}

func (d *Engine) chooseSequence() {
	// A broker can be set to pass a quorum queue off as classic, so the config has to agree.
	if q := d.queue(); !q.Ordered() || q.Type == config.TypeClassic && d.traits.Type != config.TypeQuorum {
		d.sequence = nil
	} else if d.sequence == nil {
		d.sequence = newSequence()
	}
}

// update makes a change under the lock, and starts what may start after it.
func (d *Engine) update(change func(now time.Time)) {
	d.mu.Lock()
	defer d.unlockAndLog()
	now := time.Now()
	change(now)
	d.schedule(now)
}

func (d *Engine) queue() *config.Queue { return d.setup.Load().Queue }

// Changed signals that the handler's condition, or a subscription's Renewal, may have changed.
func (d *Engine) Changed() <-chan struct{} { return d.changed }

func (d *Engine) signalChange() {
	select {
	case d.changed <- struct{}{}:
	default:
	}
}

// SetPaused stops or resumes the start of requests, at once.
func (d *Engine) SetPaused(paused bool) { d.update(func(time.Time) { d.pace.paused = paused }) }

// Stop begins a shutdown: no request starts, and one that fails costs no attempt.
func (d *Engine) Stop() { d.update(func(time.Time) { d.pace.stopping = true }) }

// Abort cuts requests and copies short. Their messages stay with the broker.
func (d *Engine) Abort() {
	d.abort()
	d.gate.Close()
	d.setup.Load().sender.Close()
}
