package limits

// The memory has two parts. The buffer is for messages that wait, and the rest is for requests.
// Waiting messages cannot take that rest, so a queue whose handler is down stops no other.

// SetMemory says how many bytes there are for both parts together.
func (b *Budget) SetMemory(size int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.memory.Store(int64(size))
	b.collectIfDue()
	b.serveWaiting(nil)
}

// Memory is what SetMemory has set.
func (b *Budget) Memory() int { return int(b.memory.Load()) }

// BufferSize is the part for messages that wait.
func (b *Budget) BufferSize() int { return b.Memory() / 5 * 2 }

// LargestRequest is the part for requests, all of which one request can have.
func (b *Budget) LargestRequest() int { return b.Memory() - b.BufferSize() }

// Buffered is how much of the buffer is in use. Charge can take it past BufferSize.
func (b *Budget) Buffered() int { return int(b.buffered.Load()) }

// MemoryInUse is that of both parts.
func (b *Budget) MemoryInUse() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.memoryInUse()
}

func (b *Budget) memoryInUse() int { return b.Buffered() + b.requestMemory }

// Charge counts memory in the buffer, whether or not there is room. A negative size takes it out again.
func (b *Budget) Charge(size int) { b.buffered.Add(int64(size)) }

// TryCharge charges size if the buffer has room for it, for a queue that holds so much already.
// It fails while too much garbage is resident, and never waits for the collection.
func (b *Budget) TryCharge(held, size int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.fitsInBuffer(held, size) || b.isGarbageInTheWay(size) {
		return false
	}
	b.Charge(size)
	return true
}

// TryChargeAnyFree charges size if both parts together have that much free.
func (b *Budget) TryChargeAnyFree(size int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.memoryInUse()+size > b.Memory() {
		return false
	}
	b.Charge(size)
	return true
}

// Discard takes a large allocation out of the buffer, and counts it as garbage.
func (b *Budget) Discard(size int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.Charge(-size)
	b.addGarbage(size)
	b.serveWaiting(nil)
}

func (b *Budget) fitsInBuffer(held, size int) bool {
	return isFairShare(held+size, b.BufferSize()-b.Buffered()-size)
}

func (b *Budget) fitsInRequestPart(held, size int) bool {
	// A buffer that has overflowed takes from this part.
	left := b.Memory() - max(b.Buffered(), b.BufferSize()) - b.requestMemory - size
	if held > 0 {
		return isFairShare(held+size, left)
	}
	// One request can go even so, since only requests can empty the buffer.
	return left >= 0 || b.requestMemory == 0
}
