package deadletter

import "sync"

// Progress is how far a job has got.
type Progress struct {
	Read    int    `json:"read"` // in the present scan
	Of      int    `json:"of"`
	Waiting string `json:"waiting,omitempty"` // what for

	// Of the letters that were chosen for a replay, a drop, an import or a retry.
	Handled int `json:"-"`
	Chosen  int `json:"-"`
	Kept    int `json:"-"` // by a retry, since they wait for later
}

const otherReader = "another reader of the dead queue"

// tracker is a Progress that a job writes and its caller reads.
type tracker struct {
	mu  sync.Mutex
	now Progress
}

func (t *tracker) get() Progress {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.now
}

func (t *tracker) update(change func(*Progress)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(&t.now)
}

func (t *tracker) read(seen, total int) {
	t.update(func(p *Progress) {
		p.Read = seen
		p.Of = total
	})
}

func (t *tracker) handled() { t.update(func(p *Progress) { p.Handled++ }) }

func (t *tracker) waitFor(what string) (over func()) {
	t.update(func(p *Progress) { p.Waiting = what })
	return func() { t.update(func(p *Progress) { p.Waiting = "" }) }
}
