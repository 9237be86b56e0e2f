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
const otherClusterRedial = 15 * time.Second

// clusterMismatch is ErrOtherCluster or ErrUnknownCluster, as found at one moment.
type clusterMismatch struct {
	error
	joins int // cluster.joins at that moment
	at    time.Time
}

func (e *clusterMismatch) Unwrap() error { return e.error }

func isClusterMismatch(err error) bool {
	return errors.Is(err, ErrOtherCluster) || errors.Is(err, ErrUnknownCluster)
}

// currentMismatch returns the clusterMismatch in err, unless a member has joined since, or all have gone.
func (p *Pool) currentMismatch(err error) *clusterMismatch {
	mismatch, ok := errors.AsType[*clusterMismatch](err)
	if !ok {
		return nil
	}
	if now := p.cluster.current(); now.joins != mismatch.joins || len(now.members) == 0 {
		return nil
	}
	return mismatch
}

// dialCluster tries the addresses until one leads to the cluster of the open connections.
func (p *Pool) dialCluster(ctx context.Context, name string, use role) (*Conn, error) {
	var mismatch error
	tried := map[string]bool{}
	for {
		conn, err := p.dial(ctx, name, use, tried)
		if err != nil {
			return nil, cmp.Or(mismatch, err)
		}
		conn.role = use
		_, err = runDetached(ctx, make(chan struct{}, 1), func() (none struct{}, _ error) { return none, p.joinCluster(conn) })
		if err == nil {
			return conn, nil
		}
		conn.Close()
		if errors.Is(err, errMarkersPaused) {
			continue
		}
		if !isClusterMismatch(err) {
			return nil, err
		}
		if errors.Is(err, ErrOtherCluster) {
			p.mismatchLogs.Do(func() {
				p.log.Warn("not using a connection to another cluster", "connection", name, "url", p.cfg.URLs[conn.node].String(), "address", conn.address)
			})
		}
		mismatch = err
		tried[conn.address] = true
	}
}

// joinCluster makes a new connection a member of the cluster, or says why not. It holds no lock while
// it asks the broker, and so starts over if the members have changed meanwhile.
func (p *Pool) joinCluster(conn *Conn) error {
	for {
		now := p.cluster.current()
		err := p.compare(conn, now)
		switch {
		case err == nil:
			if !conn.role.isLasting() {
				return nil
			}
			if joined := p.cluster.join(conn, now); joined {
				return nil
			}
		case p.cluster.hasChangedSince(now) && !conn.isClosed():
			continue
		case isClusterMismatch(err) && p.currentMismatch(err) == nil:
			return &clusterMismatch{fmt.Errorf("%s %w as the open connections", p.cfg.URLs[conn.node], err), now.joins, time.Now()}
		case mustBorrow(err), errors.Is(err, errMarkersPaused):
			return err
		default:
			// Not wrapped, or a caller would take a refusal for that of its own call.
			return errors.New("comparing the connection with the open ones: " + Describe(err))
		}
	}
}

// compare returns nil if conn leads to the same cluster as the members.
//
// The proof is that it can see the publisher's marker (marker.go). A connection looks for that as it
// joins, and when the publisher reconnects, all members look for the new one. Where there is no
// marker, the queues' counts are compared instead (compare_queues.go). Counts can mislead, but the
// next marker corrects that before any copy is published.
func (p *Pool) compare(conn *Conn, now membership) error {
	err := ErrCannotAsk
	switch publisher := now.publisher(); {
	case conn.role == forPublisher:
		err = p.checkMembersSeeMarker(conn, now.members)
	case publisher != nil:
		err = p.checkSeesPublisher(conn, publisher)
	case len(now.members) > 0:
		// A publisher that has no connection of its own publishes on a member, with no marker to
		// correct a mistake. So while it does, no connection joins.
		err = cmp.Or(p.publisher.whyItBorrows(), ErrCannotAsk)
	}
	if errors.Is(err, ErrCannotAsk) {
		return compareQueues(conn, now.members)
	}
	return err
}

// dialCluster is Pool.dialCluster, but repeats a recent mismatch instead of dialling.
func (s *connectionSlot) dialCluster(ctx context.Context) (conn *Conn, err error) {
	p := s.pool
	last := p.currentMismatch(s.lastFailure())
	skipPause := s.skipPause.Swap(false)
	if skipPause || last == nil || time.Since(last.at) >= otherClusterRedial {
		conn, err = p.dialCluster(ctx, s.name, s.role)
	} else {
		err = last
	}
	if isClusterMismatch(err) && s.first && p.firstShared() == nil {
		// Leases borrow only shared connections, and none is left on the old cluster. So this slot
		// takes over another member, such as the publisher's, and the old cluster can be drained.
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

// dialNow has the slot dial without a pause, and returns the outcome of that dial.
func (s *connectionSlot) dialNow(ctx context.Context) error {
	s.skipPause.Store(true)
	for {
		if _, err := s.current(ctx); !isClusterMismatch(err) || !s.skipPause.Load() {
			return err
		}
	}
}
