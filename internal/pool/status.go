package pool

import (
	"time"

	"amqp-supervisor/internal/rabbit/errtext"
)

// Status is the state of the connections.
type Status struct {
	DownSince   time.Time // zero while a consuming connection is open
	DownReason  string
	Connections int // consuming ones that are open
	Reconnects  int
	// MovingSince is zero unless the broker's address leads to another cluster than the open connections do.
	MovingSince  time.Time
	MovingReason string
	// The broker's limits that the process has met, in words, or empty. Only a Group's has the second.
	ConnectionLimit, ChannelLimit string
}

const closedReason = "the connections are closed"

func (s *Status) setDown(since time.Time, reason string) {
	s.DownSince = since
	s.DownReason = reason
}

func (s *Status) setUp() { s.setDown(time.Time{}, "") }

// Status takes no lock, so a health check cannot get stuck on it.
func (p *Pool) Status() Status { return *p.snapshot.Load() }

// SetMoving sets MovingSince and MovingReason of the status.
func (p *Pool) SetMoving(since time.Time, reason string) {
	p.update(func(s *Status) {
		s.MovingSince = since
		s.MovingReason = reason
	})
}

// update runs change with p.mu held.
func (p *Pool) update(change func(*Status)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.status)
	p.snapshot.Store(new(p.status))
}

func (p *Pool) noteOpened(slot *connectionSlot, conn *Conn, reconnect bool) {
	p.update(func(s *Status) {
		p.node = conn.node
		if reconnect {
			s.Reconnects++
		}
		if slot.isConsuming() {
			s.Connections++
			s.setUp()
		}
	})
	if p.connectionLogs.Allow() {
		p.log.Info("connected to the broker", "connection", slot.name, "url", p.cfg.URLs[conn.node].String())
	}
}

// noteEnded takes a nil cause where the pool closed the connection on purpose.
func (p *Pool) noteEnded(slot *connectionSlot, conn *Conn, cause error) {
	reason := closedReason
	if cause != nil {
		reason = "connection lost: " + Describe(cause)
	}
	p.update(func(s *Status) {
		if cause != nil && p.node == conn.node {
			p.node = (p.node + 1) % len(p.cfg.URLs)
		}
		if slot.isConsuming() {
			s.Connections--
			if s.Connections == 0 {
				s.setDown(time.Now(), reason)
			}
		}
	})
	if cause != nil && p.connectionLogs.Allow() {
		p.log.Warn("broker connection lost", "connection", slot.name, "error", Describe(cause))
	}
}

func (p *Pool) noteDialFailed(err error) {
	p.update(func(s *Status) {
		if !s.DownSince.IsZero() {
			s.DownReason = "cannot connect to the broker: " + err.Error()
		}
	})
	switch {
	case errtext.IsConnectionLimit(err) && p.Status().Connections > 0:
		p.limitLog.Do(func() { p.log.Warn("sharing the connections that the broker grants", "limit", err) })
	case isClusterMismatch(err):
		// An open connection serves instead.
	default:
		p.dialLogs.Do(func() { p.log.Warn("cannot connect to the broker; trying on", "error", err) })
	}
}
