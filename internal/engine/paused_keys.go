package engine

import (
	"slices"
	"time"

	"amqp-supervisor/internal/observe/health"
)

// The messages of a paused key wait in the state keyPaused. They go to a lane as soon as there is one. There, or
// where there are no lanes, they make way for others like any message that cannot be posted: see make_way.go.

// SetPausedKeys stops the requests for some keys of fair_by, at once, and resumes those for all others.
func (e *Engine) SetPausedKeys(keys map[string]*health.Pause) {
	e.update(func(now time.Time) {
		if len(keys)+len(e.pausedKeys) == 0 {
			return
		}
		e.pausedKeys = keys
		e.sortByPause(now)
		for _, s := range e.subscriptions {
			s.lap.keyStarves = true // a resumed key may be behind a paused one
		}
	})
}

func (e *Engine) isKeyPaused(m *entry) bool { return m.ticket != nil && e.pausedKeys[m.key] != nil }

// sortByPause moves the messages whose key has been paused or resumed since they came.
func (e *Engine) sortByPause(now time.Time) {
	for _, m := range slices.Collect(e.ledger.in(readyOrPausedStates...)) {
		if e.isKeyPaused(m) != (m.state == keyPaused) {
			e.makeReady(m, now)
		}
	}
}

func (e *Engine) pausedOutsideLanes() (paused []*entry) {
	for _, s := range e.subscriptions {
		if s.hasPausedOutsideLane() {
			paused = append(paused, s.entriesIn(keyPaused)...)
		}
	}
	return paused
}

func (s *Subscription) hasPausedOutsideLane() bool { return !s.isLane && s.ofPausedKeys > 0 }

// isFullOfPausedKeys reports whether their messages keep all others from the handler, and have nowhere to go.
func (e *Engine) isFullOfPausedKeys() bool {
	now := time.Now()
	return slices.ContainsFunc(e.subscriptions, func(s *Subscription) bool {
		return !s.isLane && s.ofPausedKeys >= max(s.prefetch, 1) && !s.firstBlocking().mayMoveBack(now)
	})
}
