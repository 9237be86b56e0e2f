package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// When a whole cluster stalls, a connection for each of a thousand queues would only add to it.
	maxStallIsolations = 32
	// After a restart connections come back one by one, and queues should not crowd on the first.
	refusalsToBorrow = 3
)

// Lease is one queue's claim on a connection: a shared one, or for a while one of its own.
// One goroutine uses it at a time.
type Lease struct {
	pool     *Pool
	owner    string
	shared   *connectionSlot
	own      *connectionSlot
	overruns int
	refused  int // dials in a row that failed while other connections were open
}

// Lease places owner on the least used shared connection.
func (p *Pool) Lease(owner string) *Lease {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.shared) < p.cfg.MaxConnections && !slices.ContainsFunc(p.shared, func(s *connectionSlot) bool { return s.users == 0 }) {
		p.shared = append(p.shared, p.startSlot(fmt.Sprintf("consumers %d", len(p.shared)+1), true))
	}
	shared := slices.MinFunc(p.shared, func(a, b *connectionSlot) int { return a.users - b.users })
	shared.users++
	return &Lease{pool: p, owner: owner, shared: shared}
}

// Conn returns the open connection, or waits for the outcome of the next dial. Where the
// broker keeps refusing this connection but grants others, as under a connection limit, it
// returns one of those.
func (l *Lease) Conn(ctx context.Context) (*Conn, error) {
	conn, err := cmp.Or(l.own, l.shared).current(ctx)
	if err == nil || !l.pool.Status().DownSince.IsZero() {
		l.refused = 0
		return conn, err
	}
	if l.refused++; l.refused >= refusalsToBorrow {
		if borrowed := l.pool.anyShared(); borrowed != nil {
			return borrowed, nil
		}
	}
	return nil, err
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

// Isolated reports whether the owner has a connection of its own.
func (l *Lease) Isolated() bool { return l.own != nil }

// Isolate moves the owner to a new connection of its own, unless too many have one. The
// caller runs leave once nothing uses the former connection.
func (l *Lease) Isolate() (leave func(), moved bool) {
	l.pool.mu.Lock()
	full := l.own == nil && l.pool.isolated >= maxStallIsolations
	l.pool.mu.Unlock()
	if full {
		return func() {}, false
	}
	leave = l.Rejoin()
	l.isolate()
	return leave, true
}

func (l *Lease) isolate() {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	l.pool.isolated++
	l.own = l.pool.startSlot("only for "+l.owner, true)
}

// Rejoin moves the owner back to its shared connection. The caller runs leave once nothing
// uses the former one.
func (l *Lease) Rejoin() (leave func()) {
	own := l.own
	if own == nil {
		return func() {}
	}
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	l.pool.isolated--
	l.own = nil
	return own.stop
}

// Blame takes the outcome of the owner's calls. If they may be what ended a shared
// connection, the owner moves to its own, so that it cannot do that to others again.
// Blame reports whether the fault is surely the owner's.
func (l *Lease) Blame(err error) (guilty bool) {
	overrun, overran := errors.AsType[*OverrunError](err)
	if overran {
		l.overruns++
	} else if err == nil {
		l.overruns = 0
	}
	// Every call in progress sees the exception that closes a connection, so it proves
	// nothing until the owner is alone.
	fatal := Code(err) != 0 && Code(err) != amqp.ConnectionForced && !IsRefusal(err)
	if l.own != nil {
		return fatal
	}
	if fatal || overran && (overrun.Heard || l.overruns > 1) {
		l.isolate()
	}
	return false
}

// Release gives the claim up.
func (l *Lease) Release() {
	l.Rejoin()()
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	l.shared.users--
}
