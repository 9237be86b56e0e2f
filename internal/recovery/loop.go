package recovery

import (
	"context"
	"log/slog"
	"reflect"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pause"
)

// Loop keeps one queue subscribed. It has one goroutine, which alone may call Beat, Work and Sleep.
type Loop struct {
	Engine *engine.Engine
	Meter  Meter
	Log    *slog.Logger

	supervisor *Supervisor
	id         string // see config.Queue.ID
	connector  Connector
	pauses     *pause.Queue
	ctx        context.Context
	cancel     context.CancelFunc
	done       chan struct{}
	nudged     chan struct{}

	settings    atomic.Pointer[Settings] // written by the supervisor
	state       atomic.Pointer[State]    // written by the loop
	predecessor atomic.Pointer[Loop]     // a removed queue of the same name, until it has ended

	// Only the loop's goroutine uses these.
	predecessorEnded time.Time
	backlog          backlogWatch
	logged           health.Verdict
	stateLogs        *rate.Limiter
}

// Settings is one version of a queue's config.
type Settings struct {
	*config.Queue
	Exchanges []config.Exchange // those that lead to it
	Current   context.Context   // ends when there is a newer version, or with the queue
	replace   context.CancelFunc
}

func (s *Supervisor) newLoop(q *config.Queue, exchanges []config.Exchange) *Loop {
	l := &Loop{
		Log:        s.Log.With("queue", q.ID()),
		supervisor: s,
		id:         q.ID(),
		done:       make(chan struct{}),
		nudged:     make(chan struct{}, 1),
		logged:     health.Verdict{State: health.Connecting, Status: health.Degraded},
		stateLogs:  rate.NewLimiter(rate.Every(15*time.Second), 8),
	}
	l.Engine, l.Meter = s.NewEngine(q, l.Log)
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.settings.Store(l.newSettings(q, exchanges))
	l.predecessor.Store(s.leaving[l.id])
	l.pauses = s.Pauses.Join(l.ctx, q, l.applyPauses)
	l.pauses.SetConfigured(q.Paused)
	l.connector = s.Broker.NewConnector(l)

	state := l.connector.UpdateState()
	state.Link.Beat = time.Now()
	// A queue that a reload adds counts as tried, or it would take the process out of service.
	state.Link.Tried = len(s.view.Load().loops) > 0
	l.state.Store(&state)
	return l
}

func (l *Loop) newSettings(q *config.Queue, exchanges []config.Exchange) *Settings {
	s := &Settings{Queue: q, Exchanges: exchanges}
	s.Current, s.replace = context.WithCancel(l.ctx)
	return s
}

// Context ends when the queue is removed, or at shutdown.
func (l *Loop) Context() context.Context { return l.ctx }

// Settings are the latest.
func (l *Loop) Settings() *Settings { return l.settings.Load() }

// Health is that section of the latest config.
func (l *Loop) Health() config.Health { return l.supervisor.view.Load().health }

// Nudged signals that IsPaused or Health may have changed.
func (l *Loop) Nudged() <-chan struct{} { return l.nudged }

// configure gives a running queue its settings, and reports whether they are new.
func (l *Loop) configure(q *config.Queue, exchanges []config.Exchange) (changed bool) {
	old := l.Settings()
	if reflect.DeepEqual(old.Queue, q) && reflect.DeepEqual(old.Exchanges, exchanges) {
		return false
	}
	l.pauses.SetConfigured(q.Paused)
	l.Engine.Configure(q)
	l.settings.Store(l.newSettings(q, exchanges))
	old.replace()
	return true
}

func (l *Loop) nudge() {
	select {
	case l.nudged <- struct{}{}:
	default:
	}
}

// stop ends intake at once, and the loop when the requests in flight have ended.
func (l *Loop) stop() {
	l.Engine.Stop()
	l.cancel()
}

func (l *Loop) abort() {
	l.Engine.Abort()
	if before := l.predecessor.Load(); before != nil {
		before.abort()
	}
}

func (l *Loop) hasEnded() bool {
	select {
	case <-l.done:
		return true
	default:
		return false
	}
}
