// Package descriptors shares the process's file descriptors among the queues, so that one with a
// high concurrency leaves some for the others, for the broker and for the probes.
package descriptors

import (
	"slices"
	"sync"
	"syscall"
)

// For the standard streams, the poller, the listener, publishing, lookups and files. An eighth of the limit is left for probes and commands.
const reserved = 18

// Budget is the descriptors that connections to handlers may have. It is safe for concurrent use.
// A nil budget has no bound.
type Budget struct {
	total int

	mu             sync.Mutex
	free           int
	idle, mostIdle int      // connections with no request
	empty          int      // shares that hold none
	waiting        []*Share // for their first, in order; only while none is free
}

// New returns a budget of that many descriptors.
func New(total int) *Budget { return &Budget{total: total, free: total, mostIdle: total} }

// OfProcess is what the process's limit leaves for handlers.
func OfProcess(brokerConnections int) (*Budget, error) {
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		return nil, err
	}
	limit := int(min(files.Cur, 1<<30))
	return New(max(limit-limit/8-reserved-brokerConnections, 2)), nil
}

// keptBack is one descriptor for each queue that has none, up to half of the budget.
func (b *Budget) keptBack() int { return min(b.empty, b.total/2) }

// LimitIdle bounds the connections that stay open with no request, since they take memory.
func (b *Budget) LimitIdle(most int) {
	if b != nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.mostIdle = most
	}
}

// TakeIdle reports whether a connection may stay open with no request.
func (b *Budget) TakeIdle() bool {
	if b == nil {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.idle >= b.mostIdle || !b.takeSpare() {
		return false
	}
	b.idle++
	return true
}

// ReleaseIdle undoes a TakeIdle.
func (b *Budget) ReleaseIdle() {
	if b != nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.idle--
		b.release()
	}
}

// TakeFile reports whether a file may be opened to park a message in.
func (b *Budget) TakeFile() bool {
	if b == nil {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.takeSpare()
}

// ReleaseFile undoes a TakeFile.
func (b *Budget) ReleaseFile() {
	if b != nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.release()
	}
}

// takeSpare leaves an eighth of what is not kept back for requests alone.
func (b *Budget) takeSpare() bool {
	if kept := b.keptBack(); b.free-kept <= (b.total-kept)/8 {
		return false
	}
	b.free--
	return true
}

func (b *Budget) release() {
	if len(b.waiting) == 0 {
		b.free++
		return
	}
	next := b.waiting[0]
	b.waiting = slices.Delete(b.waiting, 0, 1)
	next.waits, next.granted = false, true
	go func() {
		next.wake()
		next.giveUpGrant()
	}()
}

// Share is one queue's part of a budget: a descriptor for each of its requests.
type Share struct {
	budget *Budget
	wake   func()

	// Guarded by the budget's mutex.
	held                   int
	waits, granted, closed bool
}

// NewShare returns a share with none taken. If Take fails while it holds none, wake is called when its turn has come.
func (b *Budget) NewShare(wake func()) *Share {
	if b != nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.empty++
	}
	return &Share{budget: b, wake: wake}
}

// Close is for a queue that is gone: none is kept back for it any more.
func (s *Share) Close() {
	if b := s.budget; b != nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		if !s.closed && s.held == 0 {
			b.empty--
		}
		s.closed = true
	}
}

// Take claims a descriptor for a request. A queue may hold twice as many as are free and not kept
// back, so a busy one alone gets two thirds of those, two get two fifths each, and some are left for the next.
func (s *Share) Take() bool {
	b := s.budget
	if b == nil {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case s.granted:
		s.granted = false
	case s.held == 0 && b.free > 0, s.held < 2*(b.free-b.keptBack()):
		b.free--
	case s.held == 0 && !s.waits:
		s.waits, b.waiting = true, append(b.waiting, s)
		return false
	default:
		return false
	}
	if s.held++; s.held == 1 && !s.closed {
		b.empty--
	}
	return true
}

// Release undoes a Take.
func (s *Share) Release() {
	if b := s.budget; b != nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		if s.held--; s.held == 0 && !s.closed {
			b.empty++
		}
		b.release()
	}
}

func (s *Share) giveUpGrant() {
	s.budget.mu.Lock()
	defer s.budget.mu.Unlock()
	if s.granted {
		s.granted = false
		s.budget.release()
	}
}
