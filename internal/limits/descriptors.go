package limits

// descriptorCounts is guarded by the budget's mutex.
type descriptorCounts struct {
	total      int
	free       int
	idle       int // connections with no request
	maxIdle    int
	emptyGates int // open gates with no request
}

// reserved is one descriptor for each queue that has none, up to half of all.
func (d *descriptorCounts) reserved() int { return min(d.emptyGates, d.total/2) }

// allowsRequest reports whether a queue with so many requests may start another.
func (d *descriptorCounts) allowsRequest(requests int) bool {
	if requests == 0 {
		return d.free > 0
	}
	return isFairShare(requests+1, d.free-d.reserved())
}

// hasSpare reports whether something other than a request may take a descriptor. The last eighth is for requests alone.
func (d *descriptorCounts) hasSpare() bool {
	return d.free-d.reserved() > (d.total-d.reserved())/8
}

// LimitIdle bounds the connections that stay open with no request, since they take memory.
func (b *Budget) LimitIdle(connections int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.descriptors.maxIdle = connections
}

// TakeIdle claims a descriptor for a connection that stays open with no request. A nil budget always has one.
func (b *Budget) TakeIdle() bool {
	if b == nil {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	d := &b.descriptors
	if d.idle >= d.maxIdle || !d.hasSpare() {
		return false
	}
	d.idle++
	d.free--
	return true
}

// ReleaseIdle undoes a TakeIdle.
func (b *Budget) ReleaseIdle() {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.descriptors.idle--
	b.descriptors.free++
	b.serveWaiting(nil)
}

// TakeFile claims a descriptor for a file to park a message in.
func (b *Budget) TakeFile() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.descriptors.hasSpare() {
		return false
	}
	b.descriptors.free--
	return true
}

// ReleaseFile undoes a TakeFile.
func (b *Budget) ReleaseFile() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.descriptors.free++
	b.serveWaiting(nil)
}
