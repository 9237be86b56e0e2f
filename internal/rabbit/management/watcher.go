package management

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"net/http/httptrace"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"amqp-supervisor/internal/clock"
	"amqp-supervisor/internal/config"
)

const (
	// The broker's statistics are no fresher than this.
	shortestInterval = 5 * time.Second
	// AwaitFirst waits no longer than this after the start.
	firstReadingTimeout = time.Second
	// AwaitFirstOf waits no longer than this after the start.
	neededReadingTimeout = 10 * time.Second
	// While the API fails, the last reading stands for this long.
	staleAfter = 10 * time.Minute
	// One slow virtual host does not hold up the others, and a hundred do not swamp the API.
	readingsAtOnce = 4
)

// Status is the outcome of the readings so far.
type Status struct {
	Latest *Reading // nil before the first, and once it is stale
	Err    error    // of the latest try
}

// Watcher reads the API again and again, beside the flow of messages. A nil Watcher has read nothing.
type Watcher struct {
	api     *API
	log     *slog.Logger
	backoff *backoff
	// firstRound is done when the first round of readings has ended, or after firstReadingTimeout.
	firstRound context.Context
	// wholeFirstRound is the same, with neededReadingTimeout.
	wholeFirstRound context.Context
	// connected says that the API's port has accepted a connection.
	connected atomic.Bool

	mu     sync.Mutex
	status map[string]Status // by virtual host
}

// Watch reads every reconcile_interval until ctx ends. It returns nil if there is no API to ask.
// current gives the running config, and may not change its broker section.
func Watch(ctx context.Context, current func() *config.Config, log *slog.Logger) *Watcher {
	api := New(&current().Broker)
	if api == nil {
		return nil
	}
	wholeFirstRound, endFirstRound := context.WithTimeout(ctx, neededReadingTimeout)
	firstRound, release := context.WithTimeout(wholeFirstRound, firstReadingTimeout)
	w := &Watcher{api: api, log: log, backoff: newBackoff(), firstRound: firstRound, wholeFirstRound: wholeFirstRound, status: map[string]Status{}}
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{ConnectDone: func(_, _ string, err error) {
		if err == nil {
			w.connected.Store(true)
		}
	}})
	go func() {
		defer release()
		defer endFirstRound()
		for ctx.Err() == nil {
			w.readAll(ctx, current())
			endFirstRound()
			if _, inUse := w.Summary(); inUse {
				w.backoff.reset()
				clock.Sleep(ctx, max(current().Health.ReconcileInterval, shortestInterval))
			} else {
				w.backoff.wait(ctx)
			}
		}
	}()
	return w
}

func (w *Watcher) readAll(ctx context.Context, cfg *config.Config) {
	vhosts := cfg.AllVHosts()
	queues := cfg.QueuesByVHost()
	w.mu.Lock()
	maps.DeleteFunc(w.status, func(vhost string, _ Status) bool { return !slices.Contains(vhosts, vhost) })
	w.mu.Unlock()
	if _, inUse := w.Summary(); !inUse && len(vhosts) > 0 {
		// One virtual host shows whether the default address answers. They take turns, since one may be gone.
		turn := w.backoff.tries % len(vhosts)
		if err := w.read(ctx, vhosts[turn], queues[vhosts[turn]]); err != nil {
			if w.backoff.tries == 0 && ctx.Err() == nil {
				w.log.Info("policies are not checked, since the management API's usual address gives no reading", "cause", err)
			}
			return
		}
		vhosts = slices.Concat(vhosts[:turn], vhosts[turn+1:])
	}
	slots := make(chan struct{}, readingsAtOnce)
	var readings sync.WaitGroup
	for _, vhost := range vhosts {
		slots <- struct{}{}
		readings.Go(func() {
			defer func() { <-slots }()
			_ = w.read(ctx, vhost, queues[vhost]) // its status has the error
		})
	}
	readings.Wait()
}

func (w *Watcher) read(ctx context.Context, vhost string, queues []*config.Queue) error {
	was := w.Status(vhost)
	reading, err := w.api.Read(ctx, vhost, queues)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil && was.Err == nil && !w.api.IsDefault():
		w.log.Warn("cannot read the management API, so policies are not checked; delivery goes on", "vhost", vhost, "error", err)
	case err == nil && (was.Err != nil || was.Latest == nil):
		w.log.Info("policies are checked through the management API", "vhost", vhost, "policies", len(reading.Policies))
	}
	if err != nil && was.Latest != nil && time.Since(was.Latest.At) < staleAfter {
		reading = was.Latest
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.status[vhost] = Status{Latest: reading, Err: err}
	return err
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

// Summary has the oldest reading of any virtual host, and the first error. The default address is
// in use only while it answers; otherwise it is as if there were no API.
func (w *Watcher) Summary() (sum Status, inUse bool) {
	if w == nil {
		return Status{}, false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	inUse = !w.api.IsDefault()
	for _, vhost := range slices.Sorted(maps.Keys(w.status)) {
		s := w.status[vhost]
		if sum.Latest == nil || (s.Latest != nil && s.Latest.At.Before(sum.Latest.At)) {
			sum.Latest = s.Latest
		}
		sum.Err = cmp.Or(sum.Err, s.Err)
		inUse = inUse || s.Err == nil
	}
	if !inUse {
		return Status{}, false
	}
	return sum, true
}

// IsFirstReadingDue reports whether a virtual host's first reading can be expected soon.
func (w *Watcher) IsFirstReadingDue(vhost string) bool {
	if w == nil || w.Status(vhost) != (Status{}) {
		return false
	}
	_, inUse := w.Summary()
	return inUse || w.connected.Load() && w.firstRound.Err() == nil
}

// AwaitFirst waits for the first try, but only until shortly after the start. Its caller has reached
// the same host by AMQP, so a default address that has not even connected is not worth a wait.
func (w *Watcher) AwaitFirst() {
	if w.isWorthAWait() {
		<-w.firstRound.Done()
	}
}

// AwaitFirstOf is AwaitFirst with more patience, for a queue that could lose messages without its virtual host's reading.
func (w *Watcher) AwaitFirstOf(vhost string) {
	for w.isWorthAWait() && w.wholeFirstRound.Err() == nil && w.Status(vhost) == (Status{}) {
		clock.Sleep(w.wholeFirstRound, 20*time.Millisecond)
	}
}

func (w *Watcher) isWorthAWait() bool { return w != nil && (!w.api.IsDefault() || w.connected.Load()) }

// NoteBrokerIsUp says that AMQP has connected, so an API that was down with its broker may be back.
func (w *Watcher) NoteBrokerIsUp() {
	if w != nil {
		w.backoff.noteBrokerIsUp()
	}
}
