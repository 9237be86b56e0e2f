package deadletter

import (
	"slices"
	"sync"
	"time"

	"amqp-supervisor/internal/limits/memlimit"
)

const (
	indexLife  = 5 * time.Minute
	maxIndexes = 3
)

// indexCache holds the latest few indexes, for the next page or for the action that follows a look.
type indexCache struct {
	mu     sync.Mutex
	latest []*index
	claim  *memlimit.Claim
}

func (c *indexCache) add(x *index) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.latest = slices.DeleteFunc(c.latest, func(old *index) bool { return old.queue == x.queue && old.scope == x.scope })
	if len(c.latest) == maxIndexes {
		c.latest = slices.Delete(c.latest, 0, 1)
	}
	c.latest = append(c.latest, x)
	c.updateClaim()
	time.AfterFunc(indexLife, c.expire)
}

// replacePages gives an index other letters to show.
func (c *indexCache) replacePages(x *index, pages *pageCache) {
	c.mu.Lock()
	defer c.mu.Unlock()
	x.pages.Store(pages)
	c.updateClaim()
}

// updateClaim counts the indexes' memory, which outlasts the claims of the jobs that made them.
func (c *indexCache) updateClaim() {
	bytes := 0
	for _, x := range c.latest {
		bytes += x.bytes + x.pages.Load().bytes
	}
	c.claim.Set(bytes)
}

// find returns the index for a request that follows an earlier one. It returns nil if there is none,
// and for any other request, which must see the queue as it is now.
func (c *indexCache) find(r Request, followsEarlier bool) *index {
	if !followsEarlier {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, x := range c.latest {
		if x.queue == r.Queue.ID() && x.scope == r.Filter.scope() && (r.Look == "" || r.Look == x.look) {
			return x
		}
	}
	return nil
}

func (c *indexCache) expire() {
	c.discard(func(x *index) bool { return time.Since(x.at) >= indexLife })
}

func (c *indexCache) forget(queue string) {
	c.discard(func(x *index) bool { return x.queue == queue })
}

func (c *indexCache) discard(isStale func(*index) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.latest = slices.DeleteFunc(c.latest, isStale)
	c.updateClaim()
}
