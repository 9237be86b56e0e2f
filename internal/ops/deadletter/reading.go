package deadletter

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"amqp-supervisor/internal/limits/memlimit"
)

const (
	// Readings serve the next page, or the action that follows a look, for this long.
	readingLife = 5 * time.Minute
	maxReadings = 3
)

// entry is what a reading remembers of a letter.
type entry struct {
	id     string
	second int64 // in which it failed
	place  int64
	size   int
	cause  *Cause
}

func entryOf(l letter) entry {
	return entry{id: l.ID, second: l.Failure.At.Unix(), place: l.Place, size: l.Size}
}

// compare orders letters oldest first.
func (e entry) compare(other entry) int {
	return cmp.Or(cmp.Compare(e.second, other.second), cmp.Compare(e.place, other.place), strings.Compare(e.id, other.id))
}

func (e entry) failedAt() time.Time { return presentable(time.Unix(e.second, 0)) }

// reading is what one lap has found under a filter.
type reading struct {
	queue, scope string
	at           time.Time
	total        int
	entries      []entry // oldest first
	look         string
	bytes        int // of its entries and causes
	shelf        atomic.Pointer[shelf]
}

// About is what each answer says of the reading behind it.
type About struct {
	Total   int       `json:"total"` // the queue's dead letters
	Matched int       `json:"matched"`
	Look    string    `json:"look"`
	ReadAt  time.Time `json:"read_at"`
}

func (r *reading) about(matched int) About { return About{r.total, matched, r.look, r.at.UTC()} }

// choose applies the cause and the limit. The caller must not change the result.
func (r *reading) choose(f Filter) []entry {
	chosen := r.entries
	if f.namesCauses() {
		chosen = slices.DeleteFunc(slices.Clone(chosen), func(e entry) bool { return !f.admits(e.cause) })
	}
	return chosen[:min(len(chosen), cmp.Or(f.Limit, len(chosen)))]
}

// lookOf names a list of letters by their number and their ids, so that any replica can check it.
func lookOf(entries []entry) string {
	hash := sha256.New()
	for _, e := range entries {
		hash.Write([]byte(e.id))
	}
	return fmt.Sprintf("%d.%x", len(entries), hash.Sum(nil)[:8])
}

// narrowTo leaves out the letters that have come since look, and reports whether the rest are the same.
func (r *reading) narrowTo(look string) bool {
	var count int
	if _, err := fmt.Sscanf(look, "%d.", &count); err != nil || count < 0 || count > len(r.entries) {
		return false
	}
	r.entries = r.entries[:count]
	return lookOf(r.entries) == look
}

// indexer makes a reading, and keeps every letter.
type indexer struct {
	*reading
	filter Filter
	causes causes
	shown  *shelf // or nil
	err    error  // there is no memory for more
}

func (j *job) read(ctx context.Context, f Filter, shown *shelf) (*reading, error) {
	v := &indexer{reading: &reading{queue: j.queue.ID(), scope: f.scope(), at: time.Now()}, filter: f, causes: causes{}, shown: shown}
	if err := j.lap(ctx, v); err != nil || v.err != nil {
		return nil, cmp.Or(err, v.err)
	}
	slices.SortFunc(v.entries, entry.compare)
	v.look = lookOf(v.entries)
	v.shelf.Store(shown)
	return v.reading, nil
}

func (v *indexer) visit(_ context.Context, p *lap, l letter) error {
	v.total++
	if v.err == nil && v.filter.inScope(l, p.job.queue.IDHeader()) {
		v.err = v.add(p.job, l)
	}
	if v.err != nil {
		p.stop()
	}
	return p.keep(l)
}

func (v *indexer) add(j *job, l letter) error {
	e, known, cost := entryOf(l), len(v.causes), entryCost
	e.cause = v.causes.of(l)
	if len(v.causes) > known {
		cost += causeCost + len(l.Failure.Error)
	}
	if err := j.room.grow(cost); err != nil {
		return tooManyLetters(err)
	}
	v.bytes += cost
	v.entries = append(v.entries, e)
	if v.shown == nil || !v.filter.admits(e.cause) {
		return nil
	}
	return v.shown.offer(e, l, j.queue.IDHeader())
}

func (*indexer) end(context.Context, *lap, bool) error { return nil }

// readings holds the latest few.
type readings struct {
	mu     sync.Mutex
	latest []*reading
	claim  *memlimit.Claim
}

func (rs *readings) add(r *reading) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.latest = slices.DeleteFunc(rs.latest, func(old *reading) bool { return old.queue == r.queue && old.scope == r.scope })
	rs.latest = append(slices.Delete(rs.latest, 0, max(len(rs.latest)+1-maxReadings, 0)), r)
	rs.recount()
	time.AfterFunc(readingLife, rs.expire)
}

// reshelve gives a reading other letters to show.
func (rs *readings) reshelve(r *reading, s *shelf) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	r.shelf.Store(s)
	rs.recount()
}

// recount takes over what the jobs have claimed for the readings.
func (rs *readings) recount() {
	bytes := 0
	for _, r := range rs.latest {
		bytes += r.bytes + r.shelf.Load().bytes
	}
	rs.claim.Set(bytes)
}

// find returns the reading for a request, or nil if there is none or the request does not follow an earlier one.
func (rs *readings) find(r Request, follows bool) *reading {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for _, old := range rs.latest {
		if follows && old.queue == r.Queue.ID() && old.scope == r.Filter.scope() && (r.Look == "" || r.Look == old.look) {
			return old
		}
	}
	return nil
}

func (rs *readings) expire() {
	rs.discard(func(r *reading) bool { return time.Since(r.at) >= readingLife })
}

func (rs *readings) forget(queue string) {
	rs.discard(func(r *reading) bool { return r.queue == queue })
}

func (rs *readings) discard(isOver func(*reading) bool) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.latest = slices.DeleteFunc(rs.latest, isOver)
	rs.recount()
}
