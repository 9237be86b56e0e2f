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

// choose applies the cause and the limit.
func (r *reading) choose(f Filter) []entry {
	chosen := slices.DeleteFunc(slices.Clone(r.entries), func(e entry) bool { return !f.admits(e.cause) })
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
}

func (j *job) read(ctx context.Context, f Filter, shown *shelf) (*reading, error) {
	v := &indexer{&reading{queue: j.queue.ID(), scope: f.scope(), at: time.Now()}, f, causes{}, shown}
	if err := j.lap(ctx, v); err != nil {
		return nil, err
	}
	slices.SortFunc(v.entries, entry.compare)
	v.look = lookOf(v.entries)
	v.shelf.Store(shown)
	return v.reading, nil
}

func (v *indexer) visit(_ context.Context, p *lap, l letter) error {
	v.total++
	if idHeader := p.job.queue.IDHeader(); v.filter.inScope(l, idHeader) {
		e := entryOf(l)
		e.cause = v.causes.of(l)
		v.entries = append(v.entries, e)
		if v.shown != nil && v.filter.admits(e.cause) {
			v.shown.offer(e, l, idHeader)
		}
	}
	return p.keep(l)
}

func (*indexer) end(context.Context, *lap, bool) error { return nil }

// readings holds the latest few.
type readings struct {
	mu     sync.Mutex
	latest []*reading
}

func (rs *readings) add(r *reading) *reading {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.latest = slices.DeleteFunc(rs.latest, func(old *reading) bool { return old.queue == r.queue && old.scope == r.scope })
	rs.latest = append(slices.Delete(rs.latest, 0, max(len(rs.latest)+1-maxReadings, 0)), r)
	time.AfterFunc(readingLife, rs.expire)
	return r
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
}
