// Package fate tells what becomes of the messages of one replay or import, among all the others on
// their queue. Each of them carries the replay's number, and engines report their outcomes under it.
package fate

import (
	"math"
	"math/rand/v2"
	"sync"

	"amqp-supervisor/internal/engine/delivery"
)

// Counts are the outcomes that this process has seen.
type Counts struct {
	Accepted int `json:"accepted"`
	Failed   int `json:"failed"` // attempts that will be made again
	Dead     int `json:"dead"`
	Filtered int `json:"filtered"`
}

// Tracker counts for the replays that are being watched. The zero value is ready, and safe for concurrent use.
type Tracker struct {
	mu      sync.Mutex
	watched map[int64]Counts
}

// Watch returns the number for a new replay, and counts for it until Forget.
func (t *Tracker) Watch() (replay int64) {
	replay = 1 + rand.Int64N(math.MaxInt64) // at random, since other replicas' replays come here too
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.watched == nil {
		t.watched = map[int64]Counts{}
	}
	t.watched[replay] = Counts{}
	return replay
}

// Record counts an outcome, if its replay is being watched.
func (t *Tracker) Record(replay int64, outcome delivery.Outcome) {
	t.mu.Lock()
	defer t.mu.Unlock()
	counts, isWatched := t.watched[replay]
	if !isWatched {
		return
	}
	switch outcome {
	case delivery.Ack:
		counts.Accepted++
	case delivery.Retry:
		counts.Failed++
	case delivery.Dead:
		counts.Dead++
	case delivery.Filtered:
		counts.Filtered++
	default:
		return
	}
	t.watched[replay] = counts
}

// Counts reads what has been recorded so far.
func (t *Tracker) Counts(replay int64) Counts {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.watched[replay]
}

// Forget ends a watch.
func (t *Tracker) Forget(replay int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.watched, replay)
}
