// Package memlimit keeps the process within memory_limit. RabbitMQ has no prefetch in bytes and
// does not say how large a message is before it sends it, so this takes four things:
//
//   - Each queue has an allowance, from which its prefetch follows.
//   - A body that arrives with no room for it is parked in a temporary file. Refusing it would
//     count toward its delivery limit, and not reading it would stop the whole connection.
//   - A request waits at its queue's limits.Gate for the memory that it needs.
//   - A command or a reload claims what it needs, or is refused.
//
// All of them are counted in one limits.Budget. The nil value of each type here stands for no limit.
package memlimit

import (
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"amqp-supervisor/internal/limits"
)

const (
	// minLimit is the least that memory_limit may be.
	minLimit = 64 << 20
	// Even a container that is too small gets this much for messages.
	minForMessages = 4 << 20
)

// Budget is a memory limit. It is safe for concurrent use.
type Budget struct {
	limit    int
	counts   *limits.Budget // of the memory and the descriptors in use
	folder   string         // to park in
	log      *slog.Logger
	parkLogs rate.Sometimes

	queues         atomic.Int64
	parked         atomic.Int64 // bytes
	idleWorkers    atomic.Int64
	maxIdleWorkers atomic.Int64

	mu      sync.Mutex // taken before the mutex of counts
	claimed int
	demands demands
}

// New returns the budget of a process with that limit, and sets the memory of counts. If that is nil, descriptors have no bound.
func New(limit int, counts *limits.Budget, log *slog.Logger) *Budget {
	if counts == nil {
		counts = limits.NewBudget(limits.Unlimited)
	}
	counts.SetMemory(forMessages(limit, nil))
	return &Budget{
		limit:    limit,
		counts:   counts,
		folder:   parkingFolder(),
		log:      log,
		parkLogs: rate.Sometimes{Interval: 10 * time.Minute},
		demands:  demands{byShare: map[*Share]int{}},
	}
}

// Usage is a budget's state, in bytes.
type Usage struct{ Limit, Held, Parked int }

// Usage is zero with no limit.
func (b *Budget) Usage() Usage {
	if b == nil {
		return Usage{}
	}
	return Usage{Limit: b.limit, Held: b.counts.MemoryInUse(), Parked: int(b.parked.Load())}
}

// Largest is the most memory that one request can ever have.
func (b *Budget) Largest() int {
	if b == nil {
		return math.MaxInt
	}
	return b.counts.LargestRequest()
}

// Sweep is called, with no lock held, before memory that has been claimed is allocated. It may wait for a garbage collection.
func (b *Budget) Sweep() {
	if b != nil {
		b.counts.AwaitCollection()
	}
}
