// Package limits shares the process's memory and file descriptors among the queues.
//
// There is one Budget. Each queue has a Gate, and a request starts only with a Permit from it, which
// is a descriptor and some memory. Two rules keep one queue from stopping another:
//
//   - A queue may hold about twice what it leaves free. So one busy queue gets two thirds, two get two
//     fifths each, and some is left for the next. Only a queue that holds nothing may take all that is free.
//   - Queues that have to wait are served in the order of asking.
//
// Package memlimit works out how much memory there is, and keeps the bodies of waiting messages.
package limits

import (
	"math"
	"runtime/debug"
	"sync"
	"sync/atomic"
)

// Unlimited is more than any process has, and small enough to calculate with.
const Unlimited = math.MaxInt / 8

// Budget is the memory and the file descriptors for messages. It is safe for concurrent use.
type Budget struct {
	// Collect collects garbage and returns it to the system. A test may replace it before the budget is used.
	Collect func()

	// These are read, and buffered is also written, for every message. So they need no lock.
	memory   atomic.Int64 // for the buffer and for requests together
	buffered atomic.Int64 // in use, of the buffer
	garbage  atomic.Int64 // freed, and perhaps still resident

	mu            sync.Mutex
	requestMemory int // in use, of the part for requests
	passedMemory  int // of that, what went ahead of a waiting request
	descriptors   descriptorCounts
	waiting       []*Gate // in the order of asking
	collecting    bool
	collected     *sync.Cond // on mu
}

// NewBudget returns a budget of that many descriptors, with unlimited memory.
func NewBudget(descriptors int) *Budget {
	b := &Budget{
		Collect:     debug.FreeOSMemory,
		descriptors: descriptorCounts{total: descriptors, free: descriptors, maxIdle: descriptors},
	}
	b.collected = sync.NewCond(&b.mu)
	b.memory.Store(Unlimited)
	return b
}

// isFairShare is the rule that a queue may hold twice what is free.
func isFairShare(held, free int) bool { return held <= 2*free }
