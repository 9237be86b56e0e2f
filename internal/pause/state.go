package pause

import (
	"reflect"
	"strings"

	"github.com/dustin/go-humanize/english"

	"amqp-supervisor/internal/observe/health"
)

// State is what is paused of one queue, in this process. It is replaced, never changed.
type State struct {
	Queue     *health.Pause // nil unless the whole queue is paused
	Condition health.Condition
	Keys      map[string]*health.Pause
	// Remark says where this process may differ from other replicas. It names no key.
	Remark string
}

// The methods in this file need the vhost's lock.

func (q *Queue) refresh() {
	whole := Target{Queue: q.name}
	next := &State{Queue: q.pauseOf(whole), Keys: map[string]*health.Pause{}}
	if next.Queue != nil {
		next.Condition = health.Condition{Since: next.Queue.At, Reason: describe(next.Queue)}
	}
	localKeys := 0
	for target := range q.keyTargets() {
		if pause := q.pauseOf(target); pause != nil {
			next.Keys[target.Key] = pause
		}
		if q.differs(target) {
			localKeys++
		}
	}
	next.Remark = q.remark(localKeys)
	if !reflect.DeepEqual(next, q.State()) {
		q.state.Store(next)
		q.apply(next)
	}
}

func (q *Queue) keyTargets() map[Target]bool {
	targets := map[Target]bool{}
	for _, table := range []map[Target]Change{q.vhost.stored, q.vhost.unstored, q.local} {
		for target := range table {
			if target.IsKey && target.Queue == q.name {
				targets[target] = true
			}
		}
	}
	return targets
}

// byConfig stands where a command has the name of a token.
const byConfig = "config"

// pauseOf is nil for a target that is not paused in this process.
func (q *Queue) pauseOf(target Target) *health.Pause {
	shared, isStored := q.vhost.latest(target)
	local, hasLocal := q.local[target]
	isSetAside := hasLocal && !local.Paused && local.Version == shared.Version
	switch {
	case shared.Paused && !isSetAside:
		return &health.Pause{By: shared.By, At: shared.At, Reason: shared.Reason, Local: !isStored}
	case !local.Paused:
		return nil
	case local.By == "":
		return &health.Pause{By: byConfig, At: local.At, Reason: pausedInConfig, Local: true}
	default:
		return &health.Pause{By: local.By, At: local.At, Reason: local.Reason, Local: true}
	}
}

// differs reports whether a target is paused here and not on the broker, or the reverse.
func (q *Queue) differs(target Target) bool {
	return (q.pauseOf(target) != nil) != q.vhost.stored[target].Paused
}

const pausedInConfig = "paused in the config"

func describe(pause *health.Pause) string {
	if pause.By == byConfig && pause.Reason == pausedInConfig {
		return pausedInConfig
	}
	return pause.String()
}

func (q *Queue) remark(localKeys int) string {
	v := q.vhost
	var remarks []string
	whole := Target{Queue: q.name}
	if q.differs(whole) && v.stored[whole].Paused {
		remarks = append(remarks, "its resume is local, and other replicas stay paused")
	}
	if localKeys > 0 {
		remarks = append(remarks, "the pause or resume of "+english.Plural(localKeys, "key", "")+" is local, in this process only")
	}
	switch {
	case q.waitsForStore():
		remarks = append(remarks, "the broker has not stored that: "+v.whyUnstored())
	case v.isUnreadable() && !isRefusal(v.readErr):
		remarks = append(remarks, "a pause from another replica may be missed: "+v.readErr.Error())
	}
	return strings.Join(remarks, "; ")
}

func (q *Queue) waitsForStore() bool {
	for target, change := range q.vhost.unstored {
		if target.Queue == q.name && change.Paused != q.vhost.stored[target].Paused {
			return true
		}
	}
	return false
}
