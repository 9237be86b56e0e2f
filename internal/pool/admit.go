package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

// Why a new connection is not used beside the open ones.
var (
	ErrOtherCluster   = errors.New("does not lead to the same cluster")
	ErrUnknownCluster = errors.New("cannot be shown to lead to the same cluster")
)

// A slot whose dial has led elsewhere dials again after this long. Each such dial costs an error in a broker's log.
const otherClusterPatience = 15 * time.Second

// strayError is ErrOtherCluster or ErrUnknownCluster, as found at one moment.
type strayError struct {
	error
	joins int // of the cluster
	at    time.Time
}

func (e *strayError) Unwrap() error { return e.error }

func isStray(err error) bool {
	return errors.Is(err, ErrOtherCluster) || errors.Is(err, ErrUnknownCluster)
}

// standingStray returns the strayError in err, unless a member has joined since, or all have gone.
func (p *Pool) standingStray(err error) *strayError {
	stray, ok := errors.AsType[*strayError](err)
	if !ok {
		return nil
	}
	if now := p.cluster.current(); now.joins != stray.joins || len(now.members) == 0 {
		return nil
	}
	return stray
}

// dialCluster tries the addresses until one leads to the cluster of the open connections.
func (p *Pool) dialCluster(ctx context.Context, name string, use role) (*Conn, error) {
	var stray error
	for tried := map[string]bool{}; ; {
		conn, err := p.dial(ctx, name, tried)
		if err != nil {
			return nil, cmp.Or(stray, err)
		}
		conn.role = use
		_, err = runDetached(ctx, make(chan struct{}, 1), func() (none struct{}, _ error) { return none, p.admit(conn) })
		if err == nil {
			return conn, nil
		}
		conn.Close()
		if errors.Is(err, errMarkersPaused) {
			continue
		}
		if !isStray(err) {
			return nil, err
		}
		if errors.Is(err, ErrOtherCluster) {
			p.strayLogs.Do(func() {
				p.log.Warn("not using a connection to another cluster", "connection", name, "url", p.cfg.URLs[conn.node].String(), "address", conn.address)
			})
		}
		stray, tried[conn.address] = err, true
	}
}

// admit makes a new connection a member of the cluster, or says why not. It holds no lock while
// it asks the broker, and so starts over if the members have changed meanwhile.
func (p *Pool) admit(conn *Conn) error {
	for {
		now := p.cluster.current()
		err := p.compare(conn, now)
		switch {
		case err == nil:
			if conn.role == forJob || conn.role == forCheck || p.cluster.join(conn, now) {
				return nil
			}
		case p.cluster.hasChangedSince(now) && !conn.isClosed():
			continue
		case isStray(err) && p.standingStray(err) == nil:
			return &strayError{fmt.Errorf("%s %w as the open connections", p.cfg.URLs[conn.node], err), now.joins, time.Now()}
		case mustBorrow(err), errors.Is(err, errMarkersPaused):
			return err
		default:
			// Not wrapped, or a caller would take a refusal for that of its own call.
			return errors.New("comparing the connection with the open ones: " + Describe(err))
		}
	}
}

// compare returns nil if conn leads where the members do. The publisher's marker proves that, and
// every member has seen it: each asks as it joins, and a new publisher has all of them ask. So no
// copy goes to another cluster, even where counts have misled in the publisher's absence.
func (p *Pool) compare(conn *Conn, now membership) error {
	err := ErrCannotAsk
	switch publisher := now.publisher(); {
	case conn.role == forPublisher:
		err = p.showMarker(conn, now.members)
	case publisher != nil:
		err = p.findMarker(conn, publisher)
	case len(now.members) > 0:
		// Copies go over a member now, so nothing less than proof would do.
		err = cmp.Or(p.publisher.whyItBorrows(), ErrCannotAsk)
	}
	if errors.Is(err, ErrCannotAsk) {
		return compareQueues(conn, now.members)
	}
	return err
}

// dialCluster is the pool's, but not too often while that leads elsewhere.
func (s *connectionSlot) dialCluster(ctx context.Context) (conn *Conn, err error) {
	p := s.pool
	last := p.standingStray(s.lastFailure())
	if hurry := s.hurry.Swap(false); hurry || last == nil || time.Since(last.at) >= otherClusterPatience {
		conn, err = p.dialCluster(ctx, s.name, s.role)
	} else {
		err = last
	}
	if isStray(err) && s.first && p.firstShared() == nil {
		// Leases borrow only shared connections, so one that is left becomes that.
		if left := p.cluster.current().members; len(left) > 0 {
			return left[0], nil
		}
	}
	return conn, err
}

// CheckAddress finds out where a new connection would lead. It returns nil for the cluster of the
// open ones, and ErrOtherCluster if all addresses that answer lead elsewhere. Any other error
// means that it is not known.
func (p *Pool) CheckAddress(ctx context.Context) error {
	if p.Status().Connections == 0 {
		return errors.New("there is no connection to compare with")
	}
	if slot := p.publisher.started.Load(); slot != nil && slot.open() == nil {
		return slot.dialNow(ctx) // the publisher's own dial proves more, and may need the room under a limit
	}
	conn, err := p.dialCluster(ctx, p.connectionName("checking the cluster"), forCheck)
	if err == nil {
		conn.Close()
	}
	return err
}

// dialNow returns the outcome of a dial that has not begun yet.
func (s *connectionSlot) dialNow(ctx context.Context) error {
	s.hurry.Store(true)
	for {
		if _, err := s.current(ctx); !isStray(err) || !s.hurry.Load() {
			return err
		}
	}
}
