// Package recovery keeps one subscription alive for each queue: it sets up, probes, repairs
// and reloads. The first start is the first recovery. Nothing is recorded for replay and
// nothing is keyed by consumer tag: each set-up starts from the config, and looks at what is there.
package recovery

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/rabbit/topology"
)

// ErrUnknownQueue means that no queue of that name is configured.
var ErrUnknownQueue = errors.New("no such queue")

// Supervisor runs all queues.
type Supervisor struct {
	Parts
	routineLogs *rate.Limiter // for lines that all queues write at once, as after a reconnect
	riskLogs    *rate.Limiter // one policy may put a thousand queues at risk
	searches    *rate.Limiter // for wait queues, after each queue's first
	moreRisks   rate.Sometimes
	view        atomic.Pointer[view]

	mu      sync.Mutex        // orders Apply, SetPaused and Shutdown
	leaving map[string]*queue // removed by a reload, and perhaps still draining
}

// view is what readers see, without a lock. It is replaced, never changed.
type view struct {
	health    config.Health
	queues    []*queue
	byID      map[string]*queue
	exchanges *exchanges
	routes    *plannedRoutes
	stopping  bool
}

// New returns a supervisor with no queues yet.
func New(parts Parts) *Supervisor {
	s := &Supervisor{
		Parts: parts, leaving: map[string]*queue{},
		routineLogs: rate.NewLimiter(1, 100), riskLogs: rate.NewLimiter(0.1, 50), moreRisks: rate.Sometimes{Interval: time.Minute},
		searches: rate.NewLimiter(0.1, 20),
	}
	s.view.Store(&view{exchanges: newExchanges(nil, false)})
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
	next := &view{health: cfg.Health, byID: map[string]*queue{}, exchanges: old.exchanges}
	var starting []*queue
	// Each queue keeps a copy of its own entry. A pointer into cfg would keep all of cfg in memory.
	for _, entry := range cfg.Queues {
		plan := topology.For(&entry, cfg.Exchanges)
		q := old.byID[entry.ID()]
		if q != nil && q.vhost != entry.VHost { // the queue a@b has made way for a in b, or the reverse
			q.stop()
			s.leaving[q.id], q = q, nil
		}
		if q == nil {
			changes.Added = append(changes.Added, entry.ID())
			q = s.newQueue(&entry, plan)
			starting = append(starting, q)
		} else if q.configure(&entry, plan) {
			changes.Changed = append(changes.Changed, entry.ID())
		}
		if plan.Publishes {
			q.VHost.ConnectPublisher()
		}
		next.queues, next.byID[q.id] = append(next.queues, q), q
	}
	maps.DeleteFunc(s.leaving, func(name string, q *queue) bool { return next.byID[name] != nil || isClosed(q.done) })
	for _, q := range old.queues {
		if next.byID[q.id] == nil {
			changes.Removed = append(changes.Removed, q.id)
			q.stop()
			s.leaving[q.id] = q
		}
	}
	if unbound := topology.Unbound(cfg); !reflect.DeepEqual(unbound, old.exchanges.unbound) {
		old.exchanges.stop()
		next.exchanges = newExchanges(unbound, len(old.queues) > 0)
	}
	next.routes = newPlannedRoutes(next.queues)
	s.view.Store(next)
	if next.exchanges != old.exchanges {
		go next.exchanges.run(s, cfg.Broker.VHost())
	}
	for _, q := range starting {
		go s.newLoop(q).run()
	}
	if next.health != old.health {
		for _, q := range next.queues {
			q.nudge()
		}
	}
	return changes
}

// SetPaused stops or restarts a queue's intake in this process.
func (s *Supervisor) SetPaused(name string, paused bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.view.Load().byID[name]
	if q == nil {
		return ErrUnknownQueue
	}
	q.setPaused(paused, "paused by an operator, in this process only")
	return nil
}

// Queue returns a queue's settings.
func (s *Supervisor) Queue(name string) (*config.Queue, error) {
	if q := s.view.Load().byID[name]; q != nil {
		return q.settings.Load().Queue, nil
	}
	return nil, ErrUnknownQueue
}

// Traits is what has been found out about a queue, and empty for one that is not configured.
func (s *Supervisor) Traits(name string) topology.Traits {
	if q := s.view.Load().byID[name]; q != nil {
		return q.snapshot.Load().traits
	}
	return topology.Traits{}
}

// RecountDead has a queue's dead letters counted at its next probe.
func (s *Supervisor) RecountDead(id string) {
	if q := s.view.Load().byID[id]; q != nil {
		q.deadStirred.Store(true)
	}
}

// StopIntake ends readiness, and lets no more requests start. It does not wait, and may be called again.
func (s *Supervisor) StopIntake() { s.stopQueues() }

func (s *Supervisor) stopQueues() []*queue {
	s.mu.Lock()
	last := *s.view.Load()
	last.stopping = true
	s.view.Store(&last)
	queues := slices.AppendSeq(slices.Clone(last.queues), maps.Values(s.leaving))
	s.mu.Unlock()

	last.exchanges.stop()
	for _, q := range queues {
		q.stop()
	}
	return queues
}

// Shutdown stops intake, lets requests in flight finish, and closes the connections. Requests that
// have not finished when drain ends are cut short, and acks are then given until flush ends.
func (s *Supervisor) Shutdown(drain, flush context.Context) {
	queues := s.stopQueues()
	if late := awaitQueues(drain, queues); len(late) > 0 {
		s.Log.Warn("cutting requests short at shutdown_timeout; their messages stay with the broker", "queues", late[:min(len(late), 20)])
		for _, q := range queues {
			q.abort()
		}
		awaitQueues(flush, queues)
	}
	s.Broker.Close()
}

func awaitQueues(ctx context.Context, queues []*queue) (late []string) {
	for _, q := range queues {
		select {
		case <-q.done:
		case <-ctx.Done():
		}
		if !isClosed(q.done) {
			late = append(late, q.id)
		}
	}
	return late
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
