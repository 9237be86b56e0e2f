// Package move follows the broker's address to another cluster, as in a blue-green upgrade: it
// notices the change, lets the old cluster drain, and then has the connections made anew.
package move

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"time"

	"amqp-supervisor/internal/clock"
	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pool"
)

// The health keys can make these times shorter, but not longer.
const (
	longestCheckInterval = 30 * time.Second
	longestTick          = 5 * time.Second
	longestQuiet         = time.Minute
)

const (
	// Each check is a connection, and a few lines in the broker's log.
	shortestCheckInterval = time.Second
	checkTimeout          = 20 * time.Second
)

// Connections are those of one virtual host. See pool.Pool.
type Connections interface {
	CheckAddress(context.Context) error
	Generation() int
	SetMoving(since time.Time, reason string)
	Reconnect()
}

// Watcher watches one virtual host.
type Watcher struct {
	Connections Connections
	Health      func() config.Health
	Queues      func() []health.QueueReport
	Targets     func() []health.TargetReport // may be nil
	Log         *slog.Logger
}

// Run returns when ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	for clock.Sleep(ctx, w.checkInterval()) {
		generation := w.Connections.Generation()
		// A node that is just leaving its cluster can look like another cluster once.
		if w.leadsElsewhere(ctx) && clock.Sleep(ctx, w.tick()) && w.leadsElsewhere(ctx) {
			w.drainAndMove(ctx, generation)
		}
	}
}

// drainAndMove lasts for as long as the queues are moving.
func (w *Watcher) drainAndMove(ctx context.Context, generation int) {
	since := time.Now()
	defer w.Connections.SetMoving(time.Time{}, "")
	old := w.oldCluster(since)
	w.Log.Warn("the broker's address leads to another cluster; draining the old one first", "remains", old.remains())
	nextCheck := since.Add(w.checkInterval())
	failedChecks := 0
	for w.Connections.Generation() == generation {
		old = w.oldCluster(since)
		w.Connections.SetMoving(since, old.reason())
		if old.isDrained() || !time.Now().Before(nextCheck) {
			err := w.check(ctx)
			switch {
			case w.Connections.Generation() != generation:
				continue
			case err == nil:
				w.Log.Info("the broker's address leads to the cluster of the open connections again")
				return
			case errors.Is(err, pool.ErrOtherCluster):
				nextCheck = time.Now().Add(w.checkInterval())
				failedChecks = 0
				old = w.oldCluster(since) // messages may have come during the check
				if old.isDrained() {
					w.Log.Warn("moving to the other cluster", "remains", old.remains())
					w.Connections.Reconnect()
					return
				}
			default:
				failedChecks++
				if failedChecks == 2 {
					w.Log.Warn("staying on the old cluster, since the broker's address no longer leads to another", "error", pool.Describe(err))
					return
				}
			}
		}
		if !clock.Sleep(ctx, w.tick()) {
			return
		}
	}
	w.Log.Warn("the last connection to the old cluster has ended", "remains", old.remains())
}

func (w *Watcher) oldCluster(since time.Time) oldCluster {
	old := oldCluster{queues: w.Queues(), since: since, quiet: min(w.Health().FailAfter, longestQuiet)}
	if w.Targets != nil {
		old.targets = w.Targets()
	}
	return old
}

func (w *Watcher) check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	return w.Connections.CheckAddress(ctx)
}

func (w *Watcher) leadsElsewhere(ctx context.Context) bool {
	return errors.Is(w.check(ctx), pool.ErrOtherCluster)
}

func (w *Watcher) tick() time.Duration { return min(w.Health().ProbeInterval, longestTick) }

// checkInterval is jittered, so that virtual hosts and replicas do not all dial at once.
func (w *Watcher) checkInterval() time.Duration {
	interval := min(max(w.Health().ReconcileInterval, shortestCheckInterval), longestCheckInterval)
	return interval - rand.N(interval/5)
}
