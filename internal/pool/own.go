package pool

import (
	"slices"
	"sync"
)

// startOwn starts a connection for one lease, which is its first user. It returns nil if
// limit such connections exist, counting those that are still draining or closing.
func (p *Pool) startOwn(owner string, limit int) *connectionSlot {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.own = slices.DeleteFunc(p.own, func(s *connectionSlot) bool { return s.finished.Load() })
	if len(p.own) >= limit {
		return nil
	}
	slot := p.startSlot("only for "+owner, forConsumers)
	slot.users = 1
	p.own = append(p.own, slot)
	return slot
}

// retain adds a user to a slot from startOwn, until release is called.
func (p *Pool) retain(slot *connectionSlot) (release func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	slot.users++
	return sync.OnceFunc(func() { p.release(slot) })
}

// release removes a user from a slot from startOwn, and closes the connection after the last.
func (p *Pool) release(slot *connectionSlot) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if slot.users--; slot.users == 0 {
		slot.stop()
	}
}
