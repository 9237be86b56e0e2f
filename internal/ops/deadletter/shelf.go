package deadletter

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// shelf keeps the oldest of the letters that it is offered: one page, and more as far as there is room.
type shelf struct {
	letters map[string]shelved
	bytes   int
	least   int // letters
	usual   int // bytes
	quota   quota
	from    time.Time
	tooNew  *entry
}

type shelved struct {
	Letter
	entry entry
}

func (j *job) newShelf(least int, from time.Time) *shelf {
	return &shelf{letters: map[string]shelved{}, least: least, usual: j.room.shelf, quota: j.room.newQuota(), from: from}
}

// weight is about what a letter takes of memory.
func (l *Letter) weight() int {
	const structCost = 512
	return structCost + min(l.Size, PreviewSize) + cap(l.Headers) + cap(l.Properties) + len(l.Error)
}

// offer fails if there is no memory even for the page.
func (s *shelf) offer(e entry, l letter, idHeader string) error {
	if !s.from.IsZero() && e.second < s.from.Unix() || s.tooNew != nil && e.compare(*s.tooNew) >= 0 {
		return nil
	}
	shown := show(l, e.cause, idHeader)
	s.letters[e.id] = shelved{shown, e}
	s.bytes += shown.weight()
	if s.bytes >= 2*s.usual && len(s.letters) > s.least+s.least/4 {
		s.trim(s.usual)
	}
	if s.quota.cover(s.bytes) == nil {
		return nil
	}
	s.trim(0)
	if err := s.quota.cover(s.bytes); err != nil {
		return fmt.Errorf("a page of %d letters cannot be shown, since %w; %d did fit, so ask for fewer", s.least, err, len(s.letters)-1)
	}
	return nil
}

// trim removes the newest letters until so many bytes are left, or only the page.
func (s *shelf) trim(bytes int) {
	entries := make([]entry, 0, len(s.letters))
	for _, kept := range s.letters {
		entries = append(entries, kept.entry)
	}
	slices.SortFunc(entries, entry.compare)
	for _, newest := range slices.Backward(entries[min(s.least, len(entries)):]) {
		if s.bytes <= bytes {
			break
		}
		removed := s.letters[newest.id]
		delete(s.letters, newest.id)
		s.bytes -= removed.weight()
		s.tooNew = &newest
	}
}

// fetcher fills a shelf with the first of some entries, and keeps every letter.
type fetcher struct {
	shelf  *shelf
	wanted map[string]entry
	err    error
}

func (j *job) newFetcher(entries []entry, least int) *fetcher {
	v := &fetcher{shelf: j.newShelf(least, time.Time{}), wanted: map[string]entry{}}
	for bytes := 0; len(entries) > 0 && (bytes < v.shelf.usual || len(v.wanted) < least); entries = entries[1:] {
		v.wanted[entries[0].id] = entries[0]
		bytes += min(entries[0].size, PreviewSize)
	}
	return v
}

func (v *fetcher) visit(_ context.Context, p *lap, l letter) error {
	if e, is := v.wanted[l.ID]; is && v.err == nil {
		v.err = v.shelf.offer(e, l, p.job.queue.IDHeader())
	}
	return p.keep(l)
}

func (*fetcher) end(context.Context, *lap, bool) error { return nil }
