// Package publish takes messages over HTTP and publishes them to the broker.
//
// A request goes through route.go (token, memory, body), message.go (headers) and hand_over.go (the broker).
// answer.go has what its caller can be told. Each target has a link, which keeps a connection of its own ready.
package publish

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/observe/fate"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/management"
	"amqp-supervisor/internal/rabbit/topology"
)

// Parts are what a Service depends on.
type Parts struct {
	Connections *pool.Group
	Memory      *memlimit.Budget
	Fates       *fate.Tracker
	Management  *management.Watcher
	Health      func() config.Health
	// IsSettingUp reports whether the process may be about to bind queues in a virtual host.
	IsSettingUp func(vhost string) bool
	Log         *slog.Logger
}

// Service is all publish targets of a process. It is safe for concurrent use.
type Service struct {
	Parts
	targets atomic.Pointer[targetSet]

	mu       sync.Mutex // orders reloads and the shutdown
	isClosed bool
	running  sync.WaitGroup  // the targets, removed ones included
	cutShort context.Context // ends when a shutdown can wait no longer
	cut      context.CancelCauseFunc

	releasers     sync.WaitGroup // of delayed messages
	releasing     context.Context
	stopReleasing context.CancelFunc
}

// targetSet is replaced, never changed.
type targetSet struct {
	inOrder []*target
	byName  map[string]*target
}

// New returns a service with no target yet.
func New(parts Parts) *Service {
	s := &Service{Parts: parts}
	s.cutShort, s.cut = context.WithCancelCause(context.Background())
	s.releasing, s.stopReleasing = context.WithCancel(context.Background())
	s.targets.Store(&targetSet{})
	return s
}

// Apply makes cfg's targets the running ones, and does not wait. One that is removed, or that now
// leads elsewhere, first answers the requests that it has taken.
func (s *Service) Apply(cfg *config.Config) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isClosed {
		return
	}
	old := s.targets.Load()
	next := &targetSet{byName: map[string]*target{}}
	exchanges := topology.ExchangesByVHost(cfg)
	for _, settings := range cfg.Publish {
		t := old.byName[settings.Name]
		isNew := t == nil || t.link.to != destinationOf(&settings)
		if isNew {
			t = s.newTarget(&settings, t)
		}
		t.configure(&settings)
		t.link.toDeclare.Store(topology.LeftToTarget(cfg, exchanges, &settings))
		if isNew {
			s.running.Go(t.run)
			t.startLine(&settings)
		}
		next.inOrder = append(next.inOrder, t)
		next.byName[settings.Name] = t
	}
	s.targets.Store(next)
	for _, t := range old.inOrder {
		if successor := next.byName[t.name]; successor == nil || successor.link.to.vhost != t.link.to.vhost {
			t.warnOfStranded()
		}
		if next.byName[t.name] != t {
			t.stop()
		}
	}
}

// Report describes the targets, in the config's order.
func (s *Service) Report() []health.TargetReport {
	targets := s.targets.Load().inOrder
	reports := make([]health.TargetReport, len(targets))
	for i, t := range targets {
		reports[i] = t.report()
	}
	return reports
}

// Close refuses new requests, and waits for the answers to those that were taken. When drain ends they
// are told what is known by then, and when exit ends it returns.
func (s *Service) Close(drain, exit context.Context) {
	s.mu.Lock()
	s.isClosed = true
	s.mu.Unlock()
	for _, t := range s.targets.Load().inOrder {
		t.stop()
	}
	defer context.AfterFunc(drain, func() { s.cut(errShuttingDown) })()
	ended, markEnded := context.WithCancel(exit)
	go func() {
		s.running.Wait()
		markEnded()
	}()
	<-ended.Done()
}
