package deadletter

import (
	"fmt"
	"sync"
	"time"
)

// Change is a replay, a drop or an import into the dead queue that this process is making, or has made.
type Change struct {
	Action    string    `json:"action"`
	By        string    `json:"by"`
	Done      int       `json:"done"`
	Total     int       `json:"total"`
	StartedAt time.Time `json:"started_at"`
	Ended     bool      `json:"ended"`
}

// changeLog holds the latest change to each queue's dead letters, so that others can be told of it.
type changeLog struct {
	mu     sync.Mutex
	latest map[string]func() Change // by the id of the consumed queue
}

// begin is for a job that has its turn. It keeps nothing of the job after end.
func (c *changeLog) begin(r Request, progress *tracker) (end func()) {
	startedAt := time.Now().UTC()
	current := func() Change {
		p := progress.get()
		return Change{Action: r.action, By: r.By, Done: p.Handled, Total: max(p.Chosen, p.Handled), StartedAt: startedAt}
	}
	c.set(r.Queue.ID(), current)
	return func() {
		last := current()
		last.Ended = true
		c.set(r.Queue.ID(), func() Change { return last })
	}
}

func (c *changeLog) set(queue string, read func() Change) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.latest == nil {
		c.latest = map[string]func() Change{}
	}
	c.latest[queue] = read
}

// Changes gives the latest change to each queue's dead letters, by the queue's id.
func (s *Service) Changes() map[string]Change {
	s.changes.mu.Lock()
	defer s.changes.mu.Unlock()
	changes := make(map[string]Change, len(s.changes.latest))
	for queue, read := range s.changes.latest {
		changes[queue] = read()
	}
	return changes
}

// holderOf names what keeps a job from a queue's dead letters, as far as this process knows.
func (s *Service) holderOf(queue string) string {
	change, exists := s.Changes()[queue]
	if !exists || change.Ended {
		return otherReader
	}
	return fmt.Sprintf("the %s by %s, which is at %d of %d", change.Action, change.By, change.Done, change.Total)
}
