package pool

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v7"

	"amqp-supervisor/internal/clock"
)

// The back-off between dials starts over once a connection has lasted this long.
const steadyAfter = 5 * time.Second

// NewBackOff returns jittered waits that grow from first to about longest.
func NewBackOff(first, longest time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: first, RandomizationFactor: 0.25, Multiplier: 2, MaxInterval: longest}
}

// A connectionSlot keeps one connection open, redialling as needed, until it is stopped.
type connectionSlot struct {
	pool      *Pool
	name      string
	role      role
	first     bool // the pool's first consuming slot, which goes first under a limit on connections
	stop      context.CancelFunc
	users     int         // leases and, on a dedicated slot, unreleased results of Lease.Conn; guarded by pool.mu
	abandoned atomic.Bool // its lease has left, so nobody would use a new connection
	finished  atomic.Bool // it has no connection and will dial no more
	skipPause atomic.Bool // the next dial goes ahead even if the last led to another cluster

	vhostRefusal atomic.Pointer[failedDial] // the virtual host was missing, forbidden or down

	// Only the goroutine in run uses these.
	limitRefusal *failedDial // by the broker's limit on connections
	shutOut      bool        // the last dial met that limit while no consuming connection was open

	mu      sync.Mutex
	conn    *Conn
	failure error         // of the last dial
	changed chan struct{} // closed and replaced when conn or failure is set
}

func (s *connectionSlot) isConsuming() bool { return s.role == forConsumers }

func (s *connectionSlot) run(ctx context.Context) {
	defer s.finished.Store(true)
	defer s.pool.noteDial(s, nil)
	pause := NewBackOff(50*time.Millisecond, 800*time.Millisecond)
	reconnect := false
	for !s.abandoned.Load() {
		conn, err := s.dialWithinLimit(ctx)
		s.pool.noteDial(s, err)
		if err == nil {
			opened := time.Now()
			s.serve(ctx, conn, reconnect)
			reconnect = true
			if time.Since(opened) >= steadyAfter {
				pause.Reset()
			}
		} else if ctx.Err() == nil {
			s.set(nil, err)
			s.pool.noteDialFailed(err)
		}
		if !clock.Sleep(ctx, pause.NextBackOff()) {
			return
		}
	}
}

func (s *connectionSlot) serve(ctx context.Context, conn *Conn, reconnect bool) {
	s.pool.noteOpened(s, conn, reconnect)
	s.set(conn, nil)
	select {
	case <-conn.Done():
		s.pool.noteEnded(s, conn, conn.Err())
	case <-ctx.Done():
		conn.Close()
		s.pool.noteEnded(s, conn, nil)
	}
}

func (s *connectionSlot) set(conn *Conn, failure error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conn = conn
	s.failure = failure
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *connectionSlot) lastFailure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure
}

// open returns the connection, or nil if there is none just now.
func (s *connectionSlot) open() *Conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn == nil || s.conn.isClosed() {
		return nil
	}
	return s.conn
}

// current returns the open connection, or waits for the outcome of the next dial.
func (s *connectionSlot) current(ctx context.Context) (*Conn, error) {
	for waited := false; ; waited = true {
		s.mu.Lock()
		conn := s.conn
		failure := s.failure
		changed := s.changed
		s.mu.Unlock()
		if conn != nil && !conn.isClosed() {
			return conn, nil
		}
		if waited && failure != nil {
			return nil, failure
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
