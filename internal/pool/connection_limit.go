package pool

import (
	"context"
	"strings"
	"time"
)

// A connection that the broker has refused for a limit is asked for again after this long, as
// long as the process has another.
const connectionLimitPatience = 15 * time.Second

func isConnectionLimit(err error) bool {
	return err != nil && strings.Contains(err.Error(), "connection limit")
}

// isAtLimit reports whether the slot has no connection because the broker grants no more.
func (s *connectionSlot) isAtLimit() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return isConnectionLimit(s.failure)
}

// noteDial names the limit in the status for as long as it leaves any slot without a connection.
func (p *Pool) noteDial(slot *connectionSlot, err error) {
	p.update(func(status *Status) {
		if isConnectionLimit(err) {
			p.atLimit[slot], status.ConnectionLimit = true, err.Error()
		} else if delete(p.atLimit, slot); len(p.atLimit) == 0 {
			status.ConnectionLimit = ""
		}
	})
}

// dial keeps to the broker's limit on connections. What it grants goes first to one consuming
// connection, then to the publisher, and then to the other consuming ones.
func (s *connectionSlot) dial(ctx context.Context) (*Conn, error) {
	p := s.pool
	publisher, connected := p.publisher.started.Load(), p.Status().Connections > 0
	if s.consuming && !s.first && publisher != nil {
		if _, err := publisher.current(ctx); isConnectionLimit(err) {
			return nil, err
		}
	}
	if refusal := p.starved.Load(); !s.consuming && !connected && refusal != nil {
		return nil, *refusal
	}
	if connected && time.Since(s.refusedAt) < connectionLimitPatience {
		return nil, s.refusal
	}
	conn, err := p.dial(ctx, s.name)
	switch {
	case isConnectionLimit(err):
		s.refusal, s.refusedAt = err, time.Now()
		if s.consuming && p.Status().Connections == 0 && publisher != nil && s.starvedBefore {
			p.starved.Store(&err)
			if conn := publisher.open(); conn != nil {
				conn.Close()
			}
		}
	case err == nil:
		s.refusal, s.refusedAt = nil, time.Time{}
	}
	if err == nil && s.consuming {
		p.starved.Store(nil)
	}
	// After a cut the broker counts the old connection for a moment, so one refusal proves nothing.
	s.starvedBefore = isConnectionLimit(err) && p.Status().Connections == 0
	return conn, err
}
