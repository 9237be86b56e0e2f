// Package memlimit keeps the process within memory_limit. RabbitMQ has no prefetch in bytes and
// does not say how large a message is before it sends it, so this takes four things:
//
//   - Each queue has an allowance, from which its prefetch follows.
//   - A body that arrives with no room for it is parked in a temporary file. Refusing it would
//     count toward its delivery limit, and not reading it would stop the whole connection.
//   - A request borrows the memory that it needs, in turn. Waiting messages cannot take
//     that part, so a queue whose handler is down stops no other.
//   - A command or a reload claims what it needs, or is refused.
//
// The nil value of each type stands for no limit.
package memlimit

import (
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"amqp-supervisor/internal/limits/descriptors"
)

const (
	// leastLimit is the least that memory_limit may be.
	leastLimit = 64 << 20
	// Even a container that is too small gets this much for messages.
	leastForMessages = 4 << 20
)

// Budget is the memory for messages. It is safe for concurrent use.
type Budget struct {
	limit       int
	folder      string // to park in
	descriptors *descriptors.Budget
	log         *slog.Logger
	parkLogs    rate.Sometimes

	queues    atomic.Int64
	forQueues atomic.Int64
	kept      atomic.Int64 // by all shares and claims
	parked    atomic.Int64

	idleWorkers, mostIdleWorkers atomic.Int64

	garbage garbage

	mu       sync.Mutex
	claimed  int
	lent     int
	overtook int // of lent, what was granted past a borrower that had to wait
	waiting  []*borrower
	demands  demands
}

// New returns the budget of a process with that limit. Each parked body takes one of files.
func New(limit int, files *descriptors.Budget, log *slog.Logger) *Budget {
	return &Budget{
		limit: limit, folder: parkingFolder(), descriptors: files, log: log, parkLogs: rate.Sometimes{Interval: 10 * time.Minute},
		demands: demands{byShare: map[*Share]int{}},
	}
}

// forMessages leaves a third for garbage that is yet to be collected.
func (b *Budget) forMessages() int {
	return max((b.limit-baseCost-int(b.forQueues.Load()))/3*2, leastForMessages)
}

func (b *Budget) toKeep() int { return b.forMessages() / 5 * 2 }

// Usage is a budget's state, in bytes.
type Usage struct{ Limit, Held, Parked int }

// Usage is zero with no limit.
func (b *Budget) Usage() Usage {
	if b == nil {
		return Usage{}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return Usage{Limit: b.limit, Held: int(b.kept.Load()) + b.lent, Parked: int(b.parked.Load())}
}

// Share is one queue's part of a budget.
type Share struct {
	budget *Budget
	kept   atomic.Int64
	lent   int // guarded by the budget's mutex
}

// NewShare returns a share that holds nothing. The caller closes it.
func (b *Budget) NewShare() *Share {
	if b == nil {
		return nil
	}
	return &Share{budget: b}
}

// Close is for a queue that is gone. What it holds is still freed as usual.
func (s *Share) Close() {
	if s != nil {
		s.Allowance(0)
		s.budget.leave(func(waiting *borrower) bool { return waiting.share == s })
	}
}

// Limit is that of the process.
func (s *Share) Limit() int { return s.budget.limit }

// Largest is the budget's.
func (s *Share) Largest() int { return s.budget.Largest() }

// Largest is the most that one request can ever be lent.
func (b *Budget) Largest() int {
	if b == nil {
		return math.MaxInt
	}
	return b.forMessages() - b.toKeep()
}

// keep claims memory if there is room. A share may hold twice what it leaves free, so one alone gets
// two thirds, two get two fifths each, and smaller messages always find some left.
func (s *Share) keep(size int) bool {
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if int(s.kept.Load())+size > 2*(b.toKeep()-int(b.kept.Load())-size) {
		return false
	}
	s.Charge(size)
	return true
}

// Charge counts memory that is taken already, whether or not there is room.
func (s *Share) Charge(size int) {
	if s != nil {
		s.kept.Add(int64(size))
		s.budget.kept.Add(int64(size))
	}
}

// Free undoes a Charge.
func (s *Share) Free(size int) { s.Charge(-size) }
