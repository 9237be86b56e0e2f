// Package recovery keeps each queue subscribed: it opens a session through the queue's Connector, watches it, and
// opens another when it is lost. It also applies reloads and pauses, and reports health. What a session does on
// the broker is not its business; package rabbit/queue has the connector for RabbitMQ queues.
//
// The first start is the first recovery. Nothing is recorded for replay, and nothing is keyed by consumer tag.
package recovery

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine"
	"amqp-supervisor/internal/pause"
)

// Parts are what a Supervisor works with.
type Parts struct {
	Broker    Broker
	Quota     Quota
	Pauses    *pause.Board
	NewEngine func(*config.Queue, *slog.Logger) (*engine.Engine, Meter)
	Log       *slog.Logger
}

// Supervisor runs all queues.
type Supervisor struct {
	Parts
	routineLogs *rate.Limiter // for lines that all queues write at once, as after a reconnect
	view        atomic.Pointer[view]

	mu      sync.Mutex       // orders Apply and Shutdown
	leaving map[string]*Loop // removed by a reload, and perhaps still draining
}

// view is what readers see, without a lock. It is replaced, never changed.
type view struct {
	health   config.Health
	loops    []*Loop
	byID     map[string]*Loop
	stopping bool
}

// New returns a supervisor with no queues yet.
func New(parts Parts) *Supervisor {
	s := &Supervisor{Parts: parts, leaving: map[string]*Loop{}, routineLogs: rate.NewLimiter(1, 100)}
	s.view.Store(new(view))
	return s
}

// Changes names the queues that a config added, changed and removed.
type Changes struct{ Added, Changed, Removed []string }

// Apply makes cfg the running config, at start and at each reload. It cannot fail and does
// not wait: changed queues go on under their new settings, and removed ones drain in the background.
func (s *Supervisor) Apply(cfg *config.Config) (changes Changes) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.view.Load()
	if old.stopping {
		return changes
	}
	next := &view{health: cfg.Health, byID: map[string]*Loop{}}
	var added []*Loop
	listed := config.IndexExchanges(cfg.Exchanges)
	// Each queue keeps a copy of its own entry. A pointer into cfg would keep all of cfg in memory.
	for _, entry := range cfg.Queues {
		exchanges := listed.Feeding(&entry)
		l := old.byID[entry.ID()]
		if l != nil && !l.Settings().HasSameSource(&entry) { // as when a stream gets another group
			s.remove(l)
			l = nil
		}
		if l == nil {
			l = s.newLoop(&entry, exchanges)
			added = append(added, l)
			changes.Added = append(changes.Added, l.id)
		} else if l.configure(&entry, exchanges) {
			changes.Changed = append(changes.Changed, l.id)
		}
		next.loops = append(next.loops, l)
		next.byID[l.id] = l
	}
	maps.DeleteFunc(s.leaving, func(id string, l *Loop) bool { return next.byID[id] != nil || l.hasEnded() })
	for _, l := range old.loops {
		if next.byID[l.id] == nil {
			s.remove(l)
			changes.Removed = append(changes.Removed, l.id)
		}
	}
	s.Broker.Configure(cfg)
	s.view.Store(next)
	for _, l := range added {
		go l.run()
	}
	if next.health != old.health {
		for _, l := range next.loops {
			l.nudge()
		}
	}
	return changes
}

func (s *Supervisor) remove(l *Loop) {
	l.stop()
	s.leaving[l.id] = l
}

// RetryInPlace is engine.Engine.RetryNow for a queue. One that is unknown has no messages.
func (s *Supervisor) RetryInPlace(id string, gap time.Duration, isDryRun bool) (released, kept int) {
	if l := s.view.Load().byID[id]; l != nil {
		return l.Engine.RetryNow(gap, isDryRun)
	}
	return 0, 0
}

// Queue returns a queue's settings.
func (s *Supervisor) Queue(id string) (*config.Queue, error) {
	if l := s.view.Load().byID[id]; l != nil {
		return l.Settings().Queue, nil
	}
	return nil, config.ErrNoSuchQueue
}

// StopIntake ends readiness, and lets no more requests start. It does not wait, and may be called again.
func (s *Supervisor) StopIntake() { s.stopLoops() }

func (s *Supervisor) stopLoops() []*Loop {
	s.mu.Lock()
	last := *s.view.Load()
	last.stopping = true
	s.view.Store(&last)
	loops := slices.AppendSeq(slices.Clone(last.loops), maps.Values(s.leaving))
	s.mu.Unlock()

	s.Broker.Stop()
	for _, l := range loops {
		l.stop()
	}
	return loops
}

// Shutdown stops intake, lets requests in flight finish, and closes the connections. Requests that
// have not finished when drain ends are cut short, and acks are then given until flush ends.
func (s *Supervisor) Shutdown(drain, flush context.Context) {
	loops := s.stopLoops()
	if late := awaitLoops(drain, loops); len(late) > 0 {
		s.Log.Warn("cutting requests short at shutdown_timeout; their messages stay with the broker", "queues", late[:min(len(late), 20)])
		for _, l := range loops {
			l.abort()
		}
		awaitLoops(flush, loops)
	}
	s.Broker.Close()
}

func awaitLoops(ctx context.Context, loops []*Loop) (late []string) {
	for _, l := range loops {
		select {
		case <-l.done:
		case <-ctx.Done():
		}
		if !l.hasEnded() {
			late = append(late, l.id)
		}
	}
	return late
}
