package limits

// Permit is the memory and the descriptor of one request.
type Permit struct {
	gate       *Gate
	memory     int
	fromBuffer bool
	garbage    int // what the request leaves behind
}

// Use is called, with no lock held, before the request allocates size bytes for its messages. It may wait for a garbage collection.
func (p *Permit) Use(size int) {
	if size >= leastCountedGarbage {
		p.garbage = min(size, p.memory)
		p.gate.budget.AwaitCollection()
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

// acquire takes a descriptor and the memory that g wants, or neither. The caller holds the mutex.
func (b *Budget) acquire(g *Gate, requestPartIsReserved bool) (Permit, Shortage) {
	if !b.descriptors.allowsRequest(g.requests) {
		return Permit{}, Descriptors
	}
	permit := Permit{gate: g, memory: g.wanted}
	switch {
	case g.wanted == 0:
	case !requestPartIsReserved && b.fitsInRequestPart(g.memory, g.wanted):
		b.requestMemory += g.wanted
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
	if permit.garbage > 0 {
		b.addGarbage(permit.garbage)
	}
}
