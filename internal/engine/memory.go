package engine

import (
	"cmp"
	"math"
	"time"

	"amqp-supervisor/internal/limits/memlimit"
)

const (
	// A lookahead takes this many messages even if they have to be parked on disk.
	leastLookahead = 4
	// A prefetch that memory has narrowed stays so for this long, since each change takes a new consumer.
	widenAfter = 5 * time.Second
	// A queue with no message for this long leaves its allowance to the others.
	idleAfter = 10 * time.Second
)

// memoryBudget turns the queue's allowance under memory_limit into a prefetch. All but share is guarded by the engine's lock.
type memoryBudget struct {
	share       *memlimit.Share // nil with no memory_limit
	averageSize int             // of recent messages; 0 before the first

	maxPrefetch   int // 0 for any
	fittedSize    int // averageSize, when maxPrefetch was last worked out
	changedAt     time.Time
	mostOversized int  // that were here at once
	remeasuring   bool // the messages, after a reload
}

// NewInbox returns the place for the large bodies of a subscription that is to be attached.
func (e *Engine) NewInbox() *memlimit.Inbox { return e.memory.share.NewInbox() }

// NeedsSample reports whether the prefetch depends on a size of messages that is not known yet.
func (e *Engine) NeedsSample() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.memory.needsSample()
}

// Sample takes the size of a backlog's first body. If that has not arrived, the prefetch is 1 until it does.
func (e *Engine) Sample(size int, arrived bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case !e.memory.needsSample():
	case !arrived:
		e.memory.maxPrefetch = 1
	default:
		e.memory.averageSize = entryCost + size
		e.activity.delivered(time.Now(), e.ledger.total == 0)
	}
}

// FitInMemory asks for the allowance that a prefetch needs, and returns as much of that prefetch as is granted.
func (e *Engine) FitInMemory(prefetch int) int {
	e.mu.Lock()
	defer e.mu.Unlock()
	b := &e.memory
	now := time.Now()
	idle := e.ledger.total == 0 && now.Sub(e.activity.lastActive) >= idleAfter
	switch {
	case b.share == nil:
	case b.averageSize == 0 || idle:
		b.share.Allowance(0)
		b.narrowToResting(prefetch, now)
	default:
		if b.fittedSize == 0 {
			b.narrowToResting(prefetch, now) // the other queues may not have asked for their allowances yet
		}
		b.followAllowance(prefetch, now)
	}
	if b.maxPrefetch == 0 {
		return prefetch
	}
	// A small prefetch must not be filled for good by oversized messages, or by a few that draw a hold.
	b.mostOversized = max(b.mostOversized, e.ledger.count(oversized))
	lookahead := min(e.demand.lookahead, leastLookahead)
	return min(prefetch, max(b.maxPrefetch, lookahead)+b.mostOversized)
}

func (b *memoryBudget) needsSample() bool { return b.share != nil && b.averageSize == 0 }

// noteSize takes a message into the average, and reports whether that has grown so much that the prefetch should follow.
func (b *memoryBudget) noteSize(m *entry) (grown bool) {
	if b.share == nil || b.neverFits(m) {
		return false
	}
	size := m.totalSize()
	b.averageSize = cmp.Or(b.averageSize, size)
	b.averageSize += (size - b.averageSize) / 8
	return b.averageSize > 2*b.fittedSize
}

// narrowToResting lowers the prefetch to what all queues could have at once.
func (b *memoryBudget) narrowToResting(wanted int, now time.Time) {
	if resting := b.share.RestingPrefetch(); resting < b.allowed(wanted) {
		b.maxPrefetch = resting
		b.changedAt = now
	}
}

// followAllowance lowers the prefetch at once, and raises it in large steps.
func (b *memoryBudget) followAllowance(wanted int, now time.Time) {
	b.fittedSize = b.averageSize
	fits := max(b.share.Allowance(wanted*b.averageSize)/b.averageSize, 1)
	present := b.allowed(wanted)
	mayWiden := b.maxPrefetch != 0 && now.Sub(b.changedAt) >= widenAfter
	switch {
	case mayWiden && fits >= wanted:
		b.maxPrefetch = 0
	case fits < present-present/4, mayWiden && fits >= 2*present:
		b.maxPrefetch = fits
		b.changedAt = now
	}
}

func (b *memoryBudget) allowed(wanted int) int {
	return min(cmp.Or(b.maxPrefetch, math.MaxInt), wanted)
}

// neverFits reports whether a message's request takes more than memory_limit can ever lend. That does not
// depend on whether the body is parked, so every delivery of a message fares alike.
func (b *memoryBudget) neverFits(m *entry) bool {
	switch {
	case b.share == nil:
		return false
	case m.isStale(m.sub.engine.setup.Load()):
		return m.size > b.share.Largest() // only the body is known to count, until it is measured again
	default:
		return m.size+m.scratch > b.share.Largest()
	}
}

// batchBytes is batch.max_bytes, as far as a request may have that. Its buffer is copied as it grows.
func (b *memoryBudget) batchBytes(setup *setup) int {
	if b.share == nil {
		return int(setup.Batch.MaxBytes)
	}
	return min(int(setup.Batch.MaxBytes), b.share.Largest()/4)
}
