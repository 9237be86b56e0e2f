package recovery

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pool"
)

const (
	// A session that lasted this long resets the back-off.
	steadyAfter = 5 * time.Second
	// Each broker call has its own deadline, but queues take turns to declare. Work that takes
	// longer than this is stuck: the loop stops beating, so that health shows a stall.
	longestWork = 15 * time.Minute
)

// loop keeps one queue subscribed: it opens a session, watches it until it ends, backs off,
// and starts again. Only the goroutine in run has a reference to it.
type loop struct {
	*queue
	supervisor *Supervisor
	applied    *settings // those that the session was made for, or has adopted
	knowledge
	known       snapshot
	placeholder placeholder
	lease       Lease
	watch       health.Watch
	progress    health.Progress
	order       orderGuard
	isolation   isolation
	blind       bool // this user may not inspect the queue
	retiring    sync.WaitGroup
	logged      health.Verdict
	stateLogs   *rate.Limiter
}

func (s *Supervisor) newLoop(q *queue) *loop {
	return &loop{
		queue: q, supervisor: s, applied: q.settings.Load(), known: *q.snapshot.Load(), lease: q.VHost.Lease(q.name),
		logged: health.Verdict{State: health.Connecting, Status: health.Degraded}, stateLogs: rate.NewLimiter(rate.Every(15*time.Second), 8),
	}
}

func (l *loop) health() config.Health { return l.supervisor.view.Load().health }

func (l *loop) run() {
	defer close(l.done)
	if before := l.predecessor.Load(); before != nil {
		l.known.link.Connecting.Reason = "finishing the requests made before the queue was removed"
		l.await(before.done, before.settings.Load().Handler.Timeout+longestWork)
		l.order.left(time.Now(), false)
		l.predecessor.Store(nil)
	}
	losses, refusals := pool.NewBackOff(25*time.Millisecond, 500*time.Millisecond), pool.NewBackOff(250*time.Millisecond, 8*time.Second)
	for l.ctx.Err() == nil {
		began := time.Now()
		l.renewPlaceholder()
		err := l.runSession()
		if err == nil || time.Since(began) >= steadyAfter {
			losses.Reset()
		}
		if _, refused := errors.AsType[refusal](err); refused {
			l.sleep(l.applied.current, refusals.NextBackOff()) // new settings are tried at once
		} else if refusals.Reset(); err != nil {
			l.sleep(l.ctx, losses.NextBackOff())
		}
	}
	l.work(l.retiring.Wait)
	l.dropPlaceholder()
	l.Engine.Abort()
	l.lease.Release()
	l.VHost.Release()
}

// beat publishes what the loop knows, which also shows that it is alive.
func (l *loop) beat() {
	l.Engine.UpdateFlow()
	now, link := time.Now(), &l.known.link
	link.Beat, link.Stall, link.Standby = now, l.watch.Stall(), l.watch.Standby()
	l.progress.SettledAt(l.Engine.Flow().LastSettled)
	link.NoProgress = l.progress.Stall()
	// Messages are not expected in a pause, or while another consumer is the active one.
	if link.Listening.IsZero() || l.isPaused() || link.Standby {
		link.Listening = now
	}
	l.snapshot.Store(new(l.known))
	if l.ctx.Err() == nil {
		l.logState(now)
	}
}

// untilTick is the same for all queues, so an idle process wakes once for all of them.
func (l *loop) untilTick() time.Duration {
	interval := l.health().ProbeInterval
	return interval - time.Duration(time.Now().UnixNano())%interval
}

// await waits for done, and beats for as long as patience lasts.
func (l *loop) await(done <-chan struct{}, patience time.Duration) {
	for giveUp := time.Now().Add(patience); time.Now().Before(giveUp); l.beat() {
		select {
		case <-done:
			return
		case <-l.nudged:
		case <-time.After(l.untilTick()):
		}
	}
	<-done
}

// work runs something that blocks, such as a broker call, while the loop goes on beating.
// do must not write to the loop's fields.
func (l *loop) work(do func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		do()
	}()
	l.await(done, l.applied.Handler.Timeout+longestWork)
}

func (l *loop) sleep(ctx context.Context, d time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	l.await(ctx.Done(), d+time.Second)
}
