package management

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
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
	// One slow virtual host does not hold up the others, and a hundred do not swamp the API.
	readingsAtOnce = 4
)

// Status is how the readings have gone.
type Status struct {
	Latest *Reading // nil before the first, and once it is stale
	Err    error    // of the latest try
}

// Watcher reads the API again and again, beside the flow of messages. A nil Watcher has read nothing.
type Watcher struct {
	mu     sync.Mutex
	status map[string]Status // by virtual host
	begun  context.Context
}

// Watch reads every reconcile_interval until ctx ends. It returns nil if no API is configured.
// current gives the running config, and may not change its broker section.
func Watch(ctx context.Context, current func() *config.Config, log *slog.Logger) *Watcher {
	if !current().Broker.Management.URL.IsSet() {
		return nil
	}
	w := &Watcher{status: map[string]Status{}}
	begun, begin := context.WithTimeout(ctx, firstPatience)
	w.begun = begun
	go func() {
		for ctx.Err() == nil {
			w.readAll(ctx, current(), log)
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

func (w *Watcher) readAll(ctx context.Context, cfg *config.Config, log *slog.Logger) {
	vhosts, turns := cfg.VHosts(), make(chan struct{}, readingsAtOnce)
	var readings sync.WaitGroup
	for _, vhost := range vhosts {
		turns <- struct{}{}
		readings.Go(func() {
			defer func() { <-turns }()
			w.read(ctx, cfg, vhost, log.With("vhost", vhost))
		})
	}
	readings.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.status, func(vhost string, _ Status) bool { return !slices.Contains(vhosts, vhost) })
}

func (w *Watcher) read(ctx context.Context, cfg *config.Config, vhost string, log *slog.Logger) {
	was := w.Status(vhost)
	reading, err := Read(ctx, cfg, vhost)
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
	w.mu.Lock()
	defer w.mu.Unlock()
	w.status[vhost] = Status{Latest: reading, Err: err}
}

// Status never waits for the API.
func (w *Watcher) Status(vhost string) Status {
	if w == nil {
		return Status{}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.status[vhost]
}

// Summary has the oldest reading of any virtual host, and the first error.
func (w *Watcher) Summary() (sum Status) {
	if w == nil {
		return sum
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, vhost := range slices.Sorted(maps.Keys(w.status)) {
		s := w.status[vhost]
		if sum.Latest == nil || s.Latest != nil && s.Latest.At.Before(sum.Latest.At) {
			sum.Latest = s.Latest
		}
		sum.Err = cmp.Or(sum.Err, s.Err)
	}
	return sum
}

// AwaitFirst waits for the first try, but only until shortly after the start.
func (w *Watcher) AwaitFirst() {
	if w != nil {
		<-w.begun.Done()
	}
}
