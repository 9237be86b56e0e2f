package pause

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"
)

const (
	// MostKeys is how many keys of one queue can be paused at once.
	MostKeys = 1000
	// A command waits this long to read, and then this long to write. With spreadTime that stays within a client's 5 s.
	commandReadPatience  = time.Second
	commandWritePatience = 2500 * time.Millisecond
	// A pause answers this long after it is stored, so that what its caller does next finds the other replicas paused too.
	spreadTime = roundGap + 250*time.Millisecond
)

// ErrTooManyKeys refuses the pause of one more key.
var ErrTooManyKeys = fmt.Errorf("%d keys of this queue are paused, which is the most; resume some, or pause the queue", MostKeys)

// Queue is one queue's place on the Board. It is safe for concurrent use.
type Queue struct {
	name  string
	vhost *vhost
	apply func(*State)
	state atomic.Pointer[State]

	// The vhost's lock guards these.
	pausedInConfig bool
	// local has what is meant for this process alone. A pause there lasts until this process is told to resume.
	// A resume has the Version of the shared pause that it sets aside, and ends with that.
	local map[Target]Change
}

// Command is an operator's pause or resume.
type Command struct {
	Paused bool
	Key    *string // nil for the whole queue
	By     string
	Reason string
	Local  bool // for this process alone
}

// Result is where a command has left its target.
type Result struct {
	Paused bool   // in this process
	Local  bool   // the command has not reached other replicas
	Note   string // completes "The queue is paused" or "resumed"
}

// State takes no lock.
func (q *Queue) State() *State { return q.state.Load() }

// SetConfigured takes the config's paused key. An operator's local pause or resume stands until that changes.
func (q *Queue) SetConfigured(paused bool) {
	q.vhost.mu.Lock()
	defer q.vhost.mu.Unlock()
	if paused == q.pausedInConfig {
		return
	}
	q.pausedInConfig = paused
	target := Target{Queue: q.name}
	if paused {
		q.local[target] = Change{Target: target, Paused: true, At: time.Now().UTC()}
	} else if q.local[target].Paused {
		delete(q.local, target)
	}
	q.refresh()
}

// AwaitCurrent returns once State has the pauses that are on the broker now, or those cannot be had.
func (q *Queue) AwaitCurrent(ctx context.Context) {
	v := q.vhost
	notBefore := time.Now()
	isDone := func(hasTried bool) bool {
		v.mu.Lock()
		defer v.mu.Unlock()
		return !v.readAt.Before(notBefore) || isRefusal(v.readErr) || hasTried && v.isUnreadable()
	}
	giveUp := time.After(readPatience)
	for hasTried := false; !isDone(hasTried); hasTried = true {
		ended := v.roundEnd()
		if !hasTried {
			v.poke()
		}
		select {
		case <-ended:
		case <-giveUp:
			return
		case <-ctx.Done():
			return
		}
	}
}

// Do carries out a command in this process, and unless it is local, waits a few seconds for the broker to store it.
func (q *Queue) Do(command Command) (Result, error) {
	change := Change{Target: Target{Queue: q.name}, Paused: command.Paused, By: command.By, Reason: command.Reason}
	if command.Key != nil {
		change.IsKey = true
		change.Key = *command.Key
	}
	if !command.Local {
		q.vhost.awaitRound(commandReadPatience) // to learn which version this replaces
	}
	if err := q.record(change, command.Local); err != nil {
		return Result{}, err
	}
	if command.Local {
		return Result{Paused: command.Paused, Local: true, Note: "in this one process, until it ends; other replicas are not affected"}, nil
	}
	q.vhost.awaitRound(commandWritePatience)
	result := q.result(change)
	if result.Paused && !result.Local {
		time.Sleep(spreadTime)
	}
	return result, nil
}

func (q *Queue) record(change Change, isLocal bool) error {
	v := q.vhost
	v.mu.Lock()
	defer v.mu.Unlock()
	keys := q.State().Keys
	if _, isPaused := keys[change.Key]; change.IsKey && change.Paused && !isPaused && len(keys) >= MostKeys {
		return ErrTooManyKeys
	}
	change.At = time.Now().UTC()
	shared, _ := v.latest(change.Target)
	if !change.Paused {
		delete(q.local, change.Target)
	}
	switch {
	case !isLocal:
		change.Version = max(change.At.UnixMilli(), shared.Version+1)
		v.unstored[change.Target] = change
		return nil // it takes effect after the write, or it would be reported as local for a moment
	case change.Paused || shared.Paused:
		change.Version = shared.Version
		q.local[change.Target] = change
	}
	q.refresh()
	return nil
}

func (q *Queue) result(change Change) Result {
	v := q.vhost
	v.mu.Lock()
	defer v.mu.Unlock()
	q.refresh()
	latest, isStored := v.latest(change.Target)
	result := Result{Paused: q.pauseOf(change.Target) != nil, Note: "on every replica"}
	switch {
	case latest.Paused != change.Paused:
		result.Local = !isStored
		result.Note = "after all, by a later command from " + latest.By
	case !isStored:
		result.Local = true
		result.Note = "in this process only, and stays local until the broker stores it: " + v.whyUnstored()
	case !change.Paused && !change.IsKey && q.pausedInConfig:
		result.Local = true
		result.Note = "in this process only, until it ends; a resume of paused: true is local, so remove that from the config"
	case change.Paused:
		result.Note = "on every replica, until it is resumed"
	}
	return result
}
