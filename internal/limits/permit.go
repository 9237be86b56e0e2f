package limits

// Permit is the memory and the descriptor of one request.
type Permit struct {
	gate       *Gate
	memory     int
	fromBuffer bool
	passed     bool // it went ahead of a request that waits for memory
	garbage    int  // what the request leaves behind
}

// Use is called, with no lock held, before the request allocates size bytes for its messages. It may wait for a garbage collection.
func (p *Permit) Use(size int) {
	if size >= leastCountedGarbage {
		p.garbage = min(size, p.memory)
		p.gate.budget.AwaitCollection()
	} else {
		p.gate.budget.awaitRoomBesideGarbage()
	}
}

// Release is called once, when the request has ended.
func (p *Permit) Release() {
	b := p.gate.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.release(*p)
	b.serveWaiting(nil)
}

// acquire takes a descriptor and the memory that g wants, or neither. reserved is the most memory that a queue
// ahead of g waits for. The caller holds the mutex.
func (b *Budget) acquire(g *Gate, reserved int) (Permit, Shortage) {
	if !b.descriptors.allowsRequest(g.requests) {
		return Permit{}, Descriptors
	}
	permit := Permit{gate: g, memory: g.wanted}
	// The waiting request must fit beside all that have passed it, so they never delay it.
	mayPass := reserved == 0 || reserved+b.passedMemory+g.wanted <= b.LargestRequest()
	switch {
	case g.wanted == 0:
	case mayPass && b.fitsInRequestPart(g.memory, g.wanted):
		b.requestMemory += g.wanted
		if reserved > 0 {
			b.passedMemory += g.wanted
			permit.passed = true
		}
	case b.fitsInBuffer(g.memory, g.wanted):
		// This is how smaller requests go on while large ones hang or wait, without being in their way.
		b.Charge(g.wanted)
		permit.fromBuffer = true
	default:
		return Permit{}, Memory
	}
	if g.isEmpty() {
		b.descriptors.emptyGates--
	}
	b.descriptors.free--
	g.requests++
	g.memory += permit.memory
	return permit, None
}

// release undoes acquire. The caller holds the mutex, and then serves the waiting gates.
func (b *Budget) release(permit Permit) {
	g := permit.gate
	g.requests--
	g.memory -= permit.memory
	b.descriptors.free++
	if g.isEmpty() {
		b.descriptors.emptyGates++
	}
	if permit.fromBuffer {
		b.Charge(-permit.memory)
	} else {
		b.requestMemory -= permit.memory
	}
	if permit.passed {
		b.passedMemory -= permit.memory
	}
	if permit.garbage > 0 {
		b.addGarbage(permit.garbage)
	}
}
