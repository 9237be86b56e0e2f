package recovery

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v7"
)

const (
	// A session that lasted this long resets the back-off.
	steadyAfter = 5 * time.Second
	// Each broker call has its own deadline, but queues take turns to declare. Work that takes
	// longer than this is stuck: the loop stops beating, so that health shows a stall.
	longestWork = 15 * time.Minute
)

// run keeps the queue subscribed until it is removed or the process stops.
func (l *Loop) run() {
	defer close(l.done)
	l.awaitPredecessor()
	go l.keepQuota()
	losses := newBackOff(25*time.Millisecond, 500*time.Millisecond)
	refusals := newBackOff(250*time.Millisecond, 8*time.Second)
	for l.ctx.Err() == nil {
		began := time.Now()
		settings := l.Settings()
		err := l.runSession()
		if err == nil || time.Since(began) >= steadyAfter {
			losses.Reset()
		}
		if _, refused := errors.AsType[Refusal](err); refused {
			l.Sleep(settings.Current, refusals.NextBackOff())
			continue
		}
		refusals.Reset()
		if err != nil {
			l.Sleep(l.ctx, losses.NextBackOff())
		}
	}
	l.connector.Close()
	l.Engine.Abort()
}

// runSession is the same for the first start and for every recovery.
func (l *Loop) runSession() error {
	session, err := l.connector.Open()
	if err != nil {
		return err
	}
	err = session.Watch()
	session.Close(err)
	return err
}

// awaitPredecessor is for a queue that was removed and added again: two engines must not serve it at once.
func (l *Loop) awaitPredecessor() {
	before := l.predecessor.Load()
	if before == nil {
		return
	}
	l.await(before.done, before.Settings().Handler.Timeout+longestWork)
	l.predecessor.Store(nil)
	l.predecessorEnded = time.Now()
}

// PredecessorEnded is when a removed queue of the same name had ended, or zero.
func (l *Loop) PredecessorEnded() time.Time { return l.predecessorEnded }

// Beat publishes the connector's state, which also shows that the loop is alive.
func (l *Loop) Beat() {
	l.Engine.UpdateFlow()
	state := l.connector.UpdateState()
	now := time.Now()
	last := l.state.Load().Link
	link := &state.Link
	link.Beat = now
	link.Tried = link.Tried || last.Tried
	link.Listening = last.Listening
	// Messages are not expected in a pause, or while another consumer is the active one.
	if link.Listening.IsZero() || l.IsPaused() || link.Standby {
		link.Listening = now
	}
	if l.predecessor.Load() != nil {
		link.Connecting = last.Connecting.Continue(now, "finishing the requests made before the queue was removed")
	}
	state.outlook = l.watchBacklog(&state, now)
	l.state.Store(&state)
	if l.ctx.Err() == nil {
		l.logState(now)
	}
}

// UntilTick is the time to the next probe. It is the same for all queues, so an idle process wakes once for all of them.
func (l *Loop) UntilTick() time.Duration {
	interval := l.Health().ProbeInterval
	return interval - time.Duration(time.Now().UnixNano())%interval
}

// Work runs something that blocks, such as a broker call, while the loop goes on beating.
// do must not write to what the connector's UpdateState reads.
func (l *Loop) Work(do func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		do()
	}()
	l.await(done, l.Settings().Handler.Timeout+longestWork)
}

// Sleep beats until d has passed or ctx ends.
func (l *Loop) Sleep(ctx context.Context, d time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	l.await(ctx.Done(), d+time.Second)
}

// await waits for done, and beats for as long as patience lasts.
func (l *Loop) await(done <-chan struct{}, patience time.Duration) {
	giveUp := time.Now().Add(patience)
	for time.Now().Before(giveUp) {
		select {
		case <-done:
			return
		case <-l.nudged:
		case <-time.After(l.UntilTick()):
		}
		l.Beat()
	}
	<-done
}

// newBackOff has jitter, so that queues that fail together do not come back together.
func newBackOff(first, longest time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: first, MaxInterval: longest, Multiplier: 2, RandomizationFactor: 0.25}
}
