package limits

import "slices"

// Shortage is what keeps a request from starting.
type Shortage uint8

// The shortages.
const (
	None Shortage = iota
	Memory
	Descriptors
)

// Gate lets one queue's requests start once there is memory and a descriptor for them. It is safe for concurrent use.
//
// A waiting gate has no goroutine, as it would have with a semaphore, since every queue may be waiting just when memory is short.
type Gate struct {
	budget *Budget
	wake   func()

	// Guarded by the budget's mutex.
	requests int // permits that have not been released
	memory   int // of those permits
	closed   bool

	waiting  bool     // it is in the budget's list
	wanted   int      // the memory that it last asked for
	shortage Shortage // why it waits
	granted  Permit   // from when its turn comes until TryAcquire takes it
	grants   int      // how many there have been, to tell one from the next
}

// NewGate returns a gate, which the caller closes. With a nil budget there is no bound.
// After a shortage, wake is called on another goroutine when the queue's turn has come.
func NewGate(budget *Budget, wake func()) *Gate {
	if budget == nil {
		budget = NewBudget(Unlimited)
	}
	budget.mu.Lock()
	defer budget.mu.Unlock()
	budget.descriptors.emptyGates++
	return &Gate{budget: budget, wake: wake}
}

// TryAcquire never waits: after a shortage the gate is on the waiting list, and keeps its place if it is asked again.
// memory is what the request needs, in bytes, and may be 0.
func (g *Gate) TryAcquire(memory int) (Permit, Shortage) {
	b := g.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	g.wanted = min(memory, b.LargestRequest())
	switch {
	case g.hasGrant() && g.granted.memory >= g.wanted:
		return g.takeGrant(), None
	case g.hasGrant():
		// The request has grown since, as a batch does. It is still this queue's turn.
		b.release(g.takeGrant())
		b.waiting = slices.Insert(b.waiting, 0, g)
	case !g.waiting:
		b.waiting = append(b.waiting, g)
	}
	g.waiting = true
	b.serveWaiting(g)
	return g.takeGrant(), g.shortage
}

// Close is for a queue that is gone. Its permits are still released as usual.
func (g *Gate) Close() {
	b := g.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if g.isEmpty() {
		b.descriptors.emptyGates--
	}
	g.closed = true
	g.waiting = false
	b.waiting = slices.DeleteFunc(b.waiting, func(other *Gate) bool { return other == g })
	b.serveWaiting(nil)
}

// isEmpty reports whether a descriptor is reserved for the gate.
func (g *Gate) isEmpty() bool { return g.requests == 0 && !g.closed }

func (g *Gate) hasGrant() bool { return g.granted.gate != nil }

func (g *Gate) takeGrant() Permit {
	permit := g.granted
	g.granted = Permit{}
	return permit
}

// serveWaiting grants a permit to each waiting gate that can have one, and wakes all of those but the caller's own.
func (b *Budget) serveWaiting(caller *Gate) {
	// A queue that waits for memory and holds none has that memory reserved against all behind it, so that
	// a large request is not starved by small ones. A queue that holds some waits for its own requests, and reserves nothing.
	reserved := 0
	stillWaiting := b.waiting[:0]
	for _, g := range b.waiting {
		g.granted, g.shortage = b.acquire(g, reserved)
		if g.shortage != None {
			stillWaiting = append(stillWaiting, g)
			if g.shortage == Memory && g.memory == 0 {
				reserved = max(reserved, g.wanted)
			}
			continue
		}
		g.waiting = false
		g.grants++
		if g != caller {
			go g.offerGrant(g.grants)
		}
	}
	clear(b.waiting[len(stillWaiting):])
	b.waiting = stillWaiting
}

// offerGrant wakes the queue, and passes the permit on if the queue no longer wants it.
func (g *Gate) offerGrant(grant int) {
	g.wake()
	b := g.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if g.hasGrant() && g.grants == grant {
		b.release(g.takeGrant())
		b.serveWaiting(nil)
	}
}
