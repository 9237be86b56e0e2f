package deadletter

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// pageCache keeps the oldest of the letters that it is offered: one page, and more as far as there is memory.
type pageCache struct {
	letters     map[string]cachedLetter // by id
	bytes       int
	pageSize    int // letters that it must keep
	targetBytes int // what it trims itself to
	quota       quota
	from        time.Time // older letters were on earlier pages
	cutoff      *entry    // the oldest letter that has been trimmed away
}

type cachedLetter struct {
	Letter
	entry entry
}

func (j *job) newPageCache(pageSize int, from time.Time) *pageCache {
	return &pageCache{
		letters:     map[string]cachedLetter{},
		pageSize:    pageSize,
		targetBytes: j.memory.pageCacheBytes,
		quota:       j.memory.newQuota(),
		from:        from,
	}
}

// memorySize is about what a letter takes of memory.
func (l *Letter) memorySize() int {
	const structCost = 512
	return structCost + min(l.Size, PreviewSize) + cap(l.Headers) + cap(l.Properties) + len(l.Error)
}

// offer fails if there is no memory even for the page.
func (c *pageCache) offer(e entry, l letter, idFrom string) error {
	tooOld := !c.from.IsZero() && e.second < c.from.Unix()
	tooNew := c.cutoff != nil && e.compare(*c.cutoff) >= 0
	if tooOld || tooNew {
		return nil
	}
	shown := show(l, e.cause, idFrom)
	c.letters[e.id] = cachedLetter{shown, e}
	c.bytes += shown.memorySize()
	// Trimming sorts, so it waits until there is much to trim.
	if c.bytes >= 2*c.targetBytes && len(c.letters) > c.pageSize+c.pageSize/4 {
		c.trim(c.targetBytes)
	}
	if c.quota.cover(c.bytes) == nil {
		return nil
	}
	c.trim(0)
	if err := c.quota.cover(c.bytes); err != nil {
		return fmt.Errorf("a page of %d letters cannot be shown, since %w; %d did fit, so ask for fewer", c.pageSize, err, len(c.letters)-1)
	}
	return nil
}

// trim removes the newest letters until so many bytes are left, or only the page.
func (c *pageCache) trim(bytes int) {
	entries := make([]entry, 0, len(c.letters))
	for _, cached := range c.letters {
		entries = append(entries, cached.entry)
	}
	slices.SortFunc(entries, entry.compare)
	for _, newest := range slices.Backward(entries[min(c.pageSize, len(entries)):]) {
		if c.bytes <= bytes {
			break
		}
		removed := c.letters[newest.id]
		delete(c.letters, newest.id)
		c.bytes -= removed.memorySize()
		c.cutoff = &newest
	}
}

// loadPages scans the dead queue for the first of some entries, as many as a page cache holds.
func (j *job) loadPages(ctx context.Context, entries []entry, pageSize int) (*pageCache, error) {
	v := &pageLoader{pages: j.newPageCache(pageSize, time.Time{}), wanted: map[string]entry{}}
	bytes := 0
	for _, e := range entries {
		if bytes >= v.pages.targetBytes && len(v.wanted) >= pageSize {
			break
		}
		v.wanted[e.id] = e
		bytes += min(e.size, PreviewSize)
	}
	if err := j.scan(ctx, v); err != nil {
		return nil, err
	}
	return v.pages, v.err
}

// pageLoader is the visitor that fills a page cache, and keeps every letter.
type pageLoader struct {
	pages  *pageCache
	wanted map[string]entry
	err    error
}

func (v *pageLoader) visit(_ context.Context, s *scan, l letter) error {
	if e, wanted := v.wanted[l.ID]; wanted && v.err == nil {
		v.err = v.pages.offer(e, l, s.job.queue.IDFrom)
	}
	return s.keep(l)
}

func (*pageLoader) end(context.Context, *scan, bool) error { return nil }
