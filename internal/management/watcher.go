package management

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"amqp-supervisor/internal/config"
)

const (
	// The broker's statistics are no fresher than this.
	leastInterval = 5 * time.Second
	// Whoever would like the first reading waits no longer than this after the start.
	firstPatience = time.Second
	// While the API fails, the last reading stands for this long.
	staleAfter = 10 * time.Minute
)

// Status is how the readings have gone.
type Status struct {
	Latest *Reading // nil before the first, and once it is stale
	Err    error    // of the latest try
}

// Watcher reads the API again and again, beside the flow of messages. A nil Watcher has read nothing.
type Watcher struct {
	status atomic.Pointer[Status]
	begun  context.Context
}

// Watch reads every reconcile_interval until ctx ends. It returns nil if no API is configured.
// current gives the running config, and may not change its broker section.
func Watch(ctx context.Context, current func() *config.Config, log *slog.Logger) *Watcher {
	if !current().Broker.Management.URL.IsSet() {
		return nil
	}
	w := new(Watcher)
	w.status.Store(new(Status))
	begun, begin := context.WithTimeout(ctx, firstPatience)
	w.begun = begun
	go func() {
		for ctx.Err() == nil {
			w.read(ctx, current(), log)
			begin()
			select {
			case <-ctx.Done():
			case <-time.After(max(current().Health.ReconcileInterval, leastInterval)):
			}
		}
		begin()
	}()
	return w
}

func (w *Watcher) read(ctx context.Context, cfg *config.Config, log *slog.Logger) {
	was := w.Status()
	reading, err := Read(ctx, cfg)
	switch {
	case ctx.Err() != nil:
		return
	case err != nil && was.Err == nil:
		log.Warn("cannot read the management API, so policies are not checked; delivery goes on", "error", err)
	case err == nil && (was.Err != nil || was.Latest == nil):
		log.Info("policies are checked through the management API", "policies", len(reading.Policies))
	}
	if err != nil && was.Latest != nil && time.Since(was.Latest.At) < staleAfter {
		reading = was.Latest
	}
	w.status.Store(&Status{Latest: reading, Err: err})
}

// Status never waits.
func (w *Watcher) Status() Status {
	if w == nil {
		return Status{}
	}
	return *w.status.Load()
}

// AwaitFirst waits for the first try, but only until shortly after the start.
func (w *Watcher) AwaitFirst() {
	if w != nil {
		<-w.begun.Done()
	}
}
