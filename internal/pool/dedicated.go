package pool

import (
	"slices"
	"sync"
)

// startDedicated starts a connection for one lease, which is its first user. It returns nil if
// limit such connections exist, counting those that are still draining or closing.
func (p *Pool) startDedicated(owner string, use role, limit int) *connectionSlot {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dedicated = slices.DeleteFunc(p.dedicated, func(s *connectionSlot) bool { return s.finished.Load() })
	if len(p.dedicated) >= limit {
		return nil
	}
	slot := p.startSlot("only for "+owner, use)
	slot.users = 1
	p.dedicated = append(p.dedicated, slot)
	return slot
}

// retain adds a user to a dedicated slot, until release is called.
func (p *Pool) retain(slot *connectionSlot) (release func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	slot.users++
	return sync.OnceFunc(func() { p.release(slot) })
}

// release removes a user from a dedicated slot, and closes the connection after the last.
func (p *Pool) release(slot *connectionSlot) {
	p.mu.Lock()
	defer p.mu.Unlock()
	slot.users--
	if slot.users == 0 {
		slot.stop()
	}
}
