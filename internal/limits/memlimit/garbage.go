package memlimit

import (
	"runtime/debug"
	"sync"
	"sync/atomic"
)

// The collector keeps up with smaller allocations by itself.
const leastSwept = 16 << 10

// garbage is what bodies, loans and claims have given back, and may still be resident. Go's soft limit
// alone does not bound it: the collector runs beside the program, which can allocate faster.
type garbage struct {
	size       atomic.Int64
	collecting sync.Mutex
}

// Sweep is called, with no lock held, before memory that has been granted is allocated. It may take a collection.
func (b *Budget) Sweep() {
	if b == nil {
		return
	}
	g, most := &b.garbage, int64(b.forMessages()/4)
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
