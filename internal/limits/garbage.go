package limits

// Go's soft memory limit alone does not bound garbage: the collector runs beside the program, which
// can allocate large bodies faster. So the budget counts what has been freed, and forces a collection on
// a goroutine of its own. Large requests and commands wait for it. A connection's reader serves many queues and
// must not wait: it goes on in the memory that is not in use, and parks bodies once garbage has filled that too.

// The collector keeps up with smaller allocations by itself.
const leastCountedGarbage = 16 << 10

// garbageAllowance is how much garbage the memory limit has room for, on top of the budget's memory.
func (b *Budget) garbageAllowance() int { return b.Memory() / 4 }

func (b *Budget) isCollectionDue() bool { return int(b.garbage.Load()) > b.garbageAllowance() }

// isGarbageInTheWay reports whether a collection has to end before size more bytes may be allocated.
func (b *Budget) isGarbageInTheWay(size int) bool {
	resident := b.memoryInUse() + int(b.garbage.Load())
	return b.isCollectionDue() && resident+size > b.Memory()+b.garbageAllowance()
}

// AwaitCollection is called before a large allocation of memory that has been granted.
// It waits for a collection that is under way, and for further ones only while garbage is in the way.
func (b *Budget) AwaitCollection() {
	if !b.isCollectionDue() {
		return
	}
	b.mu.Lock()
	if b.collecting {
		b.collected.Wait()
	}
	b.mu.Unlock()
	b.awaitRoomBesideGarbage()
}

// awaitRoomBesideGarbage holds any request back while garbage is in the way. With no acks the broker sends
// no more bodies, which is the only bound on them where they cannot be parked.
func (b *Budget) awaitRoomBesideGarbage() {
	if !b.isCollectionDue() {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.isGarbageInTheWay(0) {
		b.collected.Wait()
	}
}

func (b *Budget) addGarbage(size int) {
	b.garbage.Add(int64(size))
	b.collectIfDue()
}

func (b *Budget) collectIfDue() {
	if !b.collecting && b.isCollectionDue() {
		b.collecting = true
		go b.collect(b.garbage.Load())
	}
}

// collect leaves what is freed meanwhile for the next collection.
func (b *Budget) collect(garbage int64) {
	b.Collect()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.garbage.Add(-garbage)
	b.collecting = false
	b.collected.Broadcast()
	b.collectIfDue()
}
