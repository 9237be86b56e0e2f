package pause

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"math/rand/v2"
	"sync"
	"time"
)

const (
	roundGap = 500 * time.Millisecond
	// The broker logs each refusal, so it is asked again only this often, or for a command.
	refusalGap = 30 * time.Second
	// What the store has lost is written back no more often than this, in case something keeps taking it.
	restoreGap = 2 * time.Second
	// A store that cannot be read whole holds up no queue for longer than this.
	readPatience = 10 * time.Second
)

var errPartial = errors.New("another client holds some of the records")

// vhost keeps one virtual host's table in step with its store, in rounds of a read and a write.
type vhost struct {
	store Store
	log   *slog.Logger
	stop  context.CancelFunc
	poked chan struct{}

	// Only the goroutine of the rounds uses these.
	writeAfter time.Time
	restoredAt time.Time

	// mu guards the rest, and each Queue's own fields.
	mu           sync.Mutex
	queues       map[*Queue]bool
	stored       Table // what has been on the broker
	unstored     Table // later changes from this process, which the broker has not confirmed
	nextRound    chan struct{}
	readAt       time.Time // when the last whole reading began
	readErr      error
	failingSince time.Time // of readErr
	writeErr     error
}

func startVHost(store Store, log *slog.Logger) *vhost {
	v := &vhost{
		store: store, log: log, poked: make(chan struct{}, 1),
		queues: map[*Queue]bool{}, stored: Table{}, unstored: Table{}, nextRound: make(chan struct{}),
	}
	var ctx context.Context
	ctx, v.stop = context.WithCancel(context.Background())
	go v.run(ctx)
	return v
}

func (v *vhost) add(q *Queue) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.queues[q] = true
	q.refresh()
}

func (v *vhost) remove(q *Queue) (wasLast bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.queues, q)
	return len(v.queues) == 0
}

func (v *vhost) run(ctx context.Context) {
	defer v.store.Close()
	for ctx.Err() == nil {
		gap := v.round(ctx)
		select {
		case <-ctx.Done():
		case <-v.poked:
			v.writeAfter = time.Time{}
		case <-time.After(gap - rand.N(gap/5)): // replicas that read at the same moment get in each other's way
		}
	}
}

// poke has a round begin as soon as it can.
func (v *vhost) poke() {
	select {
	case v.poked <- struct{}{}:
	default:
	}
}

// roundEnd is closed at the end of the next round to begin.
func (v *vhost) roundEnd() <-chan struct{} {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.nextRound
}

func (v *vhost) awaitRound(patience time.Duration) {
	ended := v.roundEnd()
	v.poke()
	select {
	case <-ended:
	case <-time.After(patience):
	}
}

// round returns the time until the next.
func (v *vhost) round(ctx context.Context) time.Duration {
	v.mu.Lock()
	ended := v.nextRound
	v.nextRound = make(chan struct{})
	v.mu.Unlock()
	defer close(ended)

	began := time.Now()
	contents, err := v.store.Read(ctx)
	if ctx.Err() != nil {
		return roundGap
	}
	if isNews := v.noteReading(began, contents, err); isNews {
		v.log.Warn("pauses cannot be kept on the broker, so each is local to one process", "error", err)
	}
	switch {
	case isRefusal(err):
		return refusalGap
	case err == nil && time.Now().After(v.writeAfter):
		v.write(ctx, contents)
	}
	return roundGap
}

// noteReading reports whether the store has begun to refuse.
func (v *vhost) noteReading(began time.Time, contents Contents, err error) (isNewRefusal bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if err == nil && contents.IsPartial {
		err = errPartial
	}
	isNewRefusal = isRefusal(err) && !isRefusal(v.readErr)
	mayDiffer := err != nil || v.readErr != nil || !v.stored.Covers(contents.Table)
	if v.readErr == nil {
		v.failingSince = time.Now()
	}
	v.readErr = err
	if err == nil {
		v.readAt = began
	}
	if mayDiffer {
		v.noteStored(contents.Table)
	}
	return isNewRefusal
}

func (v *vhost) write(ctx context.Context, contents Contents) {
	changes := v.chooseWrite(contents)
	if len(changes) == 0 {
		return
	}
	err := v.store.Append(ctx, changes)
	if isRefusal(err) {
		v.writeAfter = time.Now().Add(refusalGap)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.writeErr = err
	if err != nil {
		changes = nil
	}
	v.noteStored(changes)
}

// chooseWrite gives the new changes, and with them the whole table if the store lacks some of it or wants a summary.
func (v *vhost) chooseWrite(contents Contents) Table {
	v.mu.Lock()
	defer v.mu.Unlock()
	now := time.Now()
	// A reader that has frozen hides its records until the broker drops it. A replica that starts meanwhile needs them.
	isSettled := !contents.IsPartial || now.Sub(v.failingSince) >= restoreGap
	mayLack := contents.WantsSummary || !contents.Table.Covers(v.stored)
	if !mayLack || !isSettled || now.Sub(v.restoredAt) < restoreGap {
		return maps.Clone(v.unstored)
	}
	v.restoredAt = now
	whole := v.stored.WithoutOldResumes(now)
	if !contents.WantsSummary && contents.Table.Covers(whole) {
		v.stored = whole // the store has dropped old resumes, and so does this table
		v.stored.Merge(contents.Table)
		return maps.Clone(v.unstored)
	}
	whole.Merge(v.unstored)
	return whole
}

// noteStored takes changes that are on the broker, and brings all queues up to date.
func (v *vhost) noteStored(changes Table) {
	v.stored.Merge(changes)
	maps.DeleteFunc(v.unstored, func(_ Target, c Change) bool { return v.stored.has(c) })
	for q := range v.queues {
		q.refresh()
	}
}

// latest is the change that counts for all replicas, or will once it is stored. It is zero if there is none.
func (v *vhost) latest(target Target) (change Change, isStored bool) {
	if change, found := v.unstored[target]; found {
		return change, false
	}
	return v.stored[target], true
}

// whyUnstored explains the changes in unstored.
func (v *vhost) whyUnstored() string {
	switch {
	case v.readErr != nil && !errors.Is(v.readErr, errPartial):
		return v.readErr.Error()
	case v.writeErr != nil:
		return v.writeErr.Error()
	default:
		return "the broker has not answered"
	}
}

// isUnreadable reports whether reading has failed for so long that queues go on without it.
func (v *vhost) isUnreadable() bool {
	return v.readErr != nil && time.Since(v.failingSince) >= readPatience
}
