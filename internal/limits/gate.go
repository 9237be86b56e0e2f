// Package limits shares the process's memory and file descriptors among the queues' requests.
package limits

import (
	"sync"
	"time"

	"amqp-supervisor/internal/limits/descriptors"
	"amqp-supervisor/internal/limits/memlimit"
)

// How often a queue that is short of file descriptors looks whether others have freed some.
const descriptorPoll = 100 * time.Millisecond

// Shortage is what keeps a request from starting.
type Shortage uint8

// The shortages.
const (
	None Shortage = iota
	Memory
	Descriptors
)

// Gate lets one queue's requests start once there is memory and a descriptor for them. It is safe for concurrent use.
type Gate struct {
	memory      *memlimit.Share
	descriptors *descriptors.Share
	wake        func()

	mu      sync.Mutex
	waiting bool          // for a loan
	polling bool          // for a descriptor
	granted memlimit.Loan // until the request that waited takes it
}

// NewGate returns a gate, which the caller closes. Either budget may be nil, for no bound. After a
// shortage, wake is called on another goroutine when it is worth trying again.
func NewGate(memory *memlimit.Share, files *descriptors.Budget, wake func()) *Gate {
	return &Gate{memory: memory, descriptors: files.NewShare(wake), wake: wake}
}

// Permit is the memory and the descriptor of one request.
type Permit struct {
	loan        memlimit.Loan
	descriptors *descriptors.Share
}

// TryAcquire never waits. memory is what the request needs, in bytes, and may be 0.
func (g *Gate) TryAcquire(memory int) (Permit, Shortage) {
	g.mu.Lock()
	defer g.mu.Unlock()
	loan, granted := g.borrow(memory)
	if !granted {
		return Permit{}, Memory
	}
	if !g.descriptors.Take() {
		loan.Return()
		g.poll()
		return Permit{}, Descriptors
	}
	return Permit{loan, g.descriptors}, None
}

func (g *Gate) borrow(size int) (loan memlimit.Loan, granted bool) {
	if size == 0 || g.memory == nil {
		return loan, true
	}
	if g.granted.Covers(size) {
		loan, g.granted = g.granted, loan
		return loan, true
	}
	g.granted.Return()
	loan, granted = g.memory.TryBorrow(size)
	if !granted && !g.waiting {
		g.waiting = true
		g.memory.Borrow(size, g.onLoan)
	}
	return loan, granted
}

func (g *Gate) onLoan(loan memlimit.Loan) {
	g.mu.Lock()
	g.granted = loan
	g.waiting = false
	g.mu.Unlock()
	g.wake()
	g.mu.Lock()
	g.granted.Return() // unless a request has taken it
	g.mu.Unlock()
}

func (g *Gate) poll() {
	if g.polling {
		return
	}
	g.polling = true
	time.AfterFunc(descriptorPoll, func() {
		g.mu.Lock()
		g.polling = false
		g.mu.Unlock()
		g.wake()
	})
}

// Close is for a queue that is gone. Its permits are still released as usual.
func (g *Gate) Close() {
	g.descriptors.Close()
	g.memory.Close()
}

// Use is called, with no lock held, before size bytes of the permit are allocated for messages.
func (p *Permit) Use(size int) { p.loan.Use(size) }

// Release is called once, when the request has ended.
func (p *Permit) Release() {
	p.loan.Return()
	p.descriptors.Release()
}
