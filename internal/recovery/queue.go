package recovery

import (
	"context"
	"log/slog"
	"reflect"
	"sync/atomic"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/rabbit/topology"
)

// queue is what the supervisor and a queue's loop share. It is safe for concurrent use.
type queue struct {
	QueueParts
	id          string // see config.Queue.ID
	name, vhost string
	log         *slog.Logger
	ctx         context.Context // ends when the queue is removed, or at shutdown
	cancel      context.CancelFunc
	done        chan struct{}
	nudged      chan struct{}

	settings atomic.Pointer[settings]         // written by the supervisor
	paused   atomic.Pointer[health.Condition] // written by the supervisor
	snapshot atomic.Pointer[snapshot]         // written by the loop
	// deadStirred says that a dead command has ended since the dead queue was counted.
	deadStirred atomic.Bool
	// predecessor is a removed queue of the same name, which must finish first.
	predecessor atomic.Pointer[queue]
}

// settings is one version of a queue's config.
type settings struct {
	*config.Queue
	plan    topology.Plan
	current context.Context // ends when there is a newer version, or with the queue
	replace context.CancelFunc
}

// snapshot is what the loop knows, as it publishes it for readers.
type snapshot struct {
	link   health.Link
	depths *topology.Depths // nil until they are counted
	risks  []health.Risk
	traits topology.Traits
}

func (s *Supervisor) newQueue(cfg *config.Queue, plan topology.Plan) *queue {
	q := &queue{id: cfg.ID(), name: cfg.Name, vhost: cfg.VHost, log: s.Log.With("queue", cfg.ID()), done: make(chan struct{}), nudged: make(chan struct{}, 1)}
	q.QueueParts = s.NewQueue(cfg, q.log)
	q.ctx, q.cancel = context.WithCancel(context.Background())
	q.settings.Store(q.newSettings(cfg, plan))
	q.predecessor.Store(s.leaving[q.id])
	now := time.Now()
	// A queue that a reload adds counts as tried, or it would take the process out of service.
	q.snapshot.Store(&snapshot{link: health.Link{Beat: now, Connecting: health.Condition{Since: now, Reason: "starting"}, Tried: len(s.view.Load().queues) > 0}})
	q.paused.Store(new(health.Condition))
	q.setPaused(cfg.Paused, pausedInConfig)
	return q
}

const pausedInConfig = "paused in the config"

func (q *queue) newSettings(cfg *config.Queue, plan topology.Plan) *settings {
	s := &settings{Queue: cfg, plan: plan}
	s.current, s.replace = context.WithCancel(q.ctx)
	return s
}

// configure gives a running queue its settings, and reports whether they are new.
func (q *queue) configure(cfg *config.Queue, plan topology.Plan) (changed bool) {
	old := q.settings.Load()
	if reflect.DeepEqual(old.Queue, cfg) && reflect.DeepEqual(old.plan, plan) {
		return false
	}
	// An operator's pause or resume stands until the file says something new.
	if cfg.Paused != old.Paused {
		q.setPaused(cfg.Paused, pausedInConfig)
	}
	q.Engine.Configure(cfg)
	q.settings.Store(q.newSettings(cfg, plan))
	old.replace()
	return true
}

func (q *queue) isPaused() bool { return q.paused.Load().Active() }

func (q *queue) setPaused(paused bool, reason string) {
	var next health.Condition
	if paused {
		next = q.paused.Load().Continue(time.Now(), reason)
	}
	q.paused.Store(&next)
	q.Engine.SetPaused(paused)
	q.nudge()
}

func (q *queue) nudge() {
	select {
	case q.nudged <- struct{}{}:
	default:
	}
}

// stop ends intake at once, and the loop when the requests in flight have ended.
func (q *queue) stop() {
	q.Engine.Stop()
	q.cancel()
}

func (q *queue) abort() {
	for ; q != nil; q = q.predecessor.Load() {
		q.Engine.Abort()
	}
}
