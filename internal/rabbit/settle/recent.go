package settle

import (
	"sync"
	"time"
)

// Names can come from messages, so there may be any number of them.
const mostRecentNames = 1024

// recentNames is a set from which each name drops out after a while. It is safe for concurrent use.
type recentNames struct {
	lifetime time.Duration

	mu      sync.Mutex
	addedAt map[string]time.Time
}

func (r *recentNames) add(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.addedAt == nil || len(r.addedAt) >= mostRecentNames {
		r.addedAt = map[string]time.Time{}
	}
	r.addedAt[name] = time.Now()
}

func (r *recentNames) remove(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.addedAt, name)
}

func (r *recentNames) has(name string) bool { return r.timeLeft(name) > 0 }

// timeLeft is 0 for a name that is not in the set.
func (r *recentNames) timeLeft(name string) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return max(time.Until(r.addedAt[name].Add(r.lifetime)), 0)
}
