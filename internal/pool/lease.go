package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// When a whole cluster stalls, a connection for each of a thousand queues would only add load.
	maxDedicatedConnections = 32
	// A lease borrows another connection only after this many failed dials. After a broker
	// restart connections return one by one, and all queues would otherwise crowd on the first.
	refusalsToBorrow = 3
	// The time before an owner goes back to a shared connection doubles at most this often.
	mostRelapses = 5
)

// Lease is one queue's claim on a connection: a shared one, or for a while one of its own.
// One goroutine uses it at a time.
type Lease struct {
	pool      *Pool
	owner     string
	shared    *connectionSlot
	dedicated *connectionSlot // nil unless isolated
	isGuest   bool
	overruns  int // calls in a row that the broker did not answer in time
	refused   int // dials in a row that failed while other connections were open

	relapses       int       // times in a row that it was isolated again before probationUntil
	probationUntil time.Time // set when it goes back to its shared connection
}

// Lease places owner on the least used shared connection.
func (p *Pool) Lease(owner string) *Lease {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.shared) < p.cfg.MaxConnections && !slices.ContainsFunc(p.shared, func(s *connectionSlot) bool { return s.users == 0 }) {
		p.addShared()
	}
	shared := slices.MinFunc(p.shared, func(a, b *connectionSlot) int { return a.users - b.users })
	shared.users++
	return &Lease{pool: p, owner: owner, shared: shared}
}

// GuestLease is for light work beside the queues. It uses the first shared connection, and does not count as a use of it.
func (p *Pool) GuestLease(owner string) *Lease {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.shared) == 0 {
		p.addShared()
	}
	return &Lease{pool: p, owner: owner, shared: p.shared[0], isGuest: true}
}

func (p *Pool) addShared() {
	p.shared = append(p.shared, p.startSlot(fmt.Sprintf("consumers %d", len(p.shared)+1), forConsumers))
}

func (p *Pool) countLeases() (count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, slot := range p.shared {
		count += slot.users
	}
	return count
}

// Conn returns the open connection, or waits for the outcome of the next dial. Where the
// broker keeps refusing this connection but grants others, as under a connection limit, or
// where the address leads to another cluster, it returns one of those.
//
// The caller calls release once it has finished with the connection. Until then the pool keeps
// it open, even if the lease moves to another. release may be called again, and from any
// goroutine. It is nil after an error.
func (l *Lease) Conn(ctx context.Context) (conn *Conn, release func(), err error) {
	slot := cmp.Or(l.dedicated, l.shared)
	conn, err = slot.current(ctx)
	if err == nil {
		l.refused = 0
		if slot == l.dedicated {
			return conn, l.pool.retain(slot), nil
		}
		return conn, func() {}, nil
	}
	if ctx.Err() != nil {
		return nil, nil, err
	}
	if !l.pool.Status().DownSince.IsZero() {
		l.refused = 0
		return nil, nil, err
	}
	l.refused++
	if l.refused >= refusalsToBorrow || mustBorrow(err) {
		if borrowed := l.pool.anyShared(); borrowed != nil {
			return borrowed, func() {}, nil
		}
	}
	return nil, nil, err
}

func (p *Pool) anyShared() *Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, i := range rand.Perm(len(p.shared)) {
		if conn := p.shared[i].open(); conn != nil {
			return conn
		}
	}
	return nil
}

// firstShared is anyShared for a user that should stay on one connection.
func (p *Pool) firstShared() *Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, slot := range p.shared {
		if conn := slot.open(); conn != nil {
			return conn
		}
	}
	return nil
}

// Isolated reports whether the owner has a connection of its own.
func (l *Lease) Isolated() bool { return l.dedicated != nil }

// IsBorrowing reports whether the last connection from Conn was another's, because the broker refused the owner's.
func (l *Lease) IsBorrowing() bool { return l.refused > 0 }

// Isolate moves the owner to a new connection of its own. If maxDedicatedConnections exist already,
// the owner stays where it is.
func (l *Lease) Isolate() (moved bool) { return l.isolate(maxDedicatedConnections) }

func (l *Lease) isolate(limit int) (moved bool) {
	slot := l.pool.startDedicated(l.owner, l.shared.role, limit)
	if slot == nil {
		return false
	}
	switch {
	case l.Isolated():
		l.leaveDedicated()
	case time.Now().Before(l.probationUntil):
		l.relapses = min(l.relapses+1, mostRelapses)
	default:
		l.relapses = 0
	}
	l.dedicated = slot
	return true
}

// RejoinAfter is how long an isolated owner has to work without trouble before it goes back. The shared
// connection may be what was wrong, so that doubles whenever the trouble has come straight back.
func (l *Lease) RejoinAfter() time.Duration {
	return time.Duration(l.pool.group.rejoinAfter.Load()) << l.relapses
}

// MayRejoin reports whether the owner is isolated, and has been well for RejoinAfter.
func (l *Lease) MayRejoin(wellSince time.Time) bool {
	return l.Isolated() && time.Since(wellSince) >= l.RejoinAfter()
}

// Rejoin moves the owner back to its shared connection, from its next call of Conn.
func (l *Lease) Rejoin() {
	if l.Isolated() {
		l.leaveDedicated()
		l.probationUntil = time.Now().Add(l.RejoinAfter())
	}
}

func (l *Lease) leaveDedicated() {
	l.dedicated.abandoned.Store(true)
	l.pool.release(l.dedicated)
	l.dedicated = nil
}

// Blame takes the result of the owner's calls, nil included. If they may have ended a shared
// connection, the owner moves to one of its own, so that it cannot disturb others again.
// Blame reports whether the fault is surely the owner's.
func (l *Lease) Blame(err error) (guilty bool) {
	overrun, overran := errors.AsType[*OverrunError](err)
	if overran {
		l.overruns++
	} else if err == nil {
		l.overruns = 0
	}
	fatal := IsFatal(err)
	switch {
	case l.Isolated():
		// An exception that closes a connection fails every call in progress on it, so it
		// points to the owner only when the owner is alone there.
		return fatal
	case fatal:
		// No cap here: left on a shared connection, the owner would close it again at every
		// attempt, and stop all the other queues on it.
		l.isolate(math.MaxInt)
	case overran && (overrun.Heard || l.overruns > 1):
		// A single overrun on a silent link is more likely the network's fault than the owner's.
		l.Isolate()
	}
	return false
}

// Release gives the claim up. Connections from Conn stay open until they are released too.
func (l *Lease) Release() {
	l.Rejoin()
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	if !l.isGuest {
		l.shared.users--
	}
}
