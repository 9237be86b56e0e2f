package memlimit

import (
	"runtime/debug"
	"sync"
	"sync/atomic"
)

// garbage is what bodies and loans have given back, and may still be resident. Go's soft limit
// alone does not bound it: the collector runs beside the program, which can allocate faster.
type garbage struct {
	size       atomic.Int64
	collecting sync.Mutex
}

// Sweep is called, outside any lock, before memory that has been granted is allocated.
func (s *Share) Sweep() {
	if s == nil {
		return
	}
	g, most := &s.budget.garbage, int64(s.budget.forMessages()/4)
	if g.size.Load() <= most {
		return
	}
	g.collecting.Lock()
	defer g.collecting.Unlock()
	if size := g.size.Load(); size > most {
		debug.FreeOSMemory()
		g.size.Add(-size)
	}
}
