package deadletter

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// entry is what an index remembers of a letter.
type entry struct {
	id     string
	second int64 // in which it failed
	place  int64
	size   int
	cause  *Cause
}

// compare orders letters oldest first.
func (e entry) compare(other entry) int {
	return cmp.Or(cmp.Compare(e.second, other.second), cmp.Compare(e.place, other.place), strings.Compare(e.id, other.id))
}

func (e entry) failedAt() time.Time { return presentable(time.Unix(e.second, 0)) }

// index is what one scan has found under a filter.
type index struct {
	queue, scope string
	at           time.Time
	total        int
	entries      []entry // oldest first
	look         string
	bytes        int // of its entries and causes
	pages        atomic.Pointer[pageCache]
}

// About is what each answer says of the scan behind it.
type About struct {
	Total   int       `json:"total"` // the queue's dead letters
	Matched int       `json:"matched"`
	Look    string    `json:"look"`
	ReadAt  time.Time `json:"read_at"`
}

func (x *index) about(matched int) About { return About{x.total, matched, x.look, x.at.UTC()} }

// choose applies the cause and the limit. The caller must not change the result.
func (x *index) choose(f Filter) []entry {
	chosen := x.entries
	if f.namesCauses() {
		chosen = slices.DeleteFunc(slices.Clone(chosen), func(e entry) bool { return !f.admits(e.cause) })
	}
	if f.Limit > 0 && f.Limit < len(chosen) {
		chosen = chosen[:f.Limit]
	}
	return chosen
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
func (x *index) narrowTo(look string) bool {
	var count int
	if _, err := fmt.Sscanf(look, "%d.", &count); err != nil || count < 0 || count > len(x.entries) {
		return false
	}
	x.entries = x.entries[:count]
	return lookOf(x.entries) == look
}

// buildIndex scans the dead queue. It fills pages too, unless that is nil.
func (j *job) buildIndex(ctx context.Context, f Filter, pages *pageCache) (*index, error) {
	x := &index{queue: j.queue.ID(), scope: f.scope(), at: time.Now()}
	x.pages.Store(pages)
	builder := &indexer{index: x, filter: f, causes: causes{}}
	var err error
	if j.replayOfAll != nil {
		err = (&indexOrReplay{indexer: builder}).run(ctx, j)
	} else {
		err = j.scan(ctx, builder)
	}
	if err != nil {
		return nil, err
	}
	if builder.err != nil {
		return nil, builder.err
	}
	x.entries = slices.DeleteFunc(x.entries, func(e entry) bool { return j.removed[hashID(e.id)] }) // replayed out of turn
	slices.SortFunc(x.entries, entry.compare)
	x.look = lookOf(x.entries)
	return x, nil
}

// indexer is the visitor that fills an index, and keeps every letter.
type indexer struct {
	index  *index
	filter Filter
	causes causes
	err    error // there is no memory for more
}

func (v *indexer) visit(_ context.Context, s *scan, l letter) error {
	v.index.total++
	if v.err == nil && v.filter.inScope(l, s.job.queue.IDFrom) {
		v.err = v.add(s.job, l)
	}
	if v.err != nil {
		s.stopped = true
	}
	return s.keep(l)
}

func (v *indexer) add(j *job, l letter) error {
	knownCauses := len(v.causes)
	e := entry{id: l.ID, second: l.Failure.At.Unix(), place: l.Place, size: l.Size, cause: v.causes.of(l)}
	cost := entryCost
	if len(v.causes) > knownCauses {
		cost += causeCost + len(l.Failure.Error)
	}
	if err := j.memory.grow(cost); err != nil {
		return tooManyLetters(err)
	}
	v.index.bytes += cost
	v.index.entries = append(v.index.entries, e)
	if pages := v.index.pages.Load(); pages != nil && v.filter.admits(e.cause) {
		return pages.offer(e, l, j.queue.IDFrom)
	}
	return nil
}

func (*indexer) end(context.Context, *scan, bool) error { return nil }
