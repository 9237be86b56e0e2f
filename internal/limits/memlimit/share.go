package memlimit

import (
	"sync/atomic"
)

// Share is what one queue's waiting messages take of a budget.
type Share struct {
	budget *Budget
	held   atomic.Int64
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
	}
}

// Limit is that of the process.
func (s *Share) Limit() int { return s.budget.limit }

// Largest is the most memory that one request can ever have.
func (s *Share) Largest() int { return s.budget.Largest() }

// Charge counts memory that is taken already, whether or not there is room.
func (s *Share) Charge(size int) {
	if s != nil {
		s.held.Add(int64(size))
		s.budget.counts.Charge(size)
	}
}

// Free undoes a Charge.
func (s *Share) Free(size int) { s.Charge(-size) }

// tryCharge is Charge if there is room. It never waits.
func (s *Share) tryCharge(size int) bool {
	if !s.budget.counts.TryCharge(int(s.held.Load()), size) {
		return false
	}
	s.held.Add(int64(size))
	return true
}

// discard is Free for a large allocation, which stays resident until it is collected.
func (s *Share) discard(size int) {
	s.held.Add(int64(-size))
	s.budget.counts.Discard(size)
}
