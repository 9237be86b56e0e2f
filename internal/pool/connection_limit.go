package pool

import (
	"context"
	"fmt"
	"time"

	"amqp-supervisor/internal/rabbit/errtext"
)

// A connection that the broker has refused for a limit is asked for again after this long, as
// long as the process has another.
const connectionLimitPatience = 15 * time.Second

// A virtual host that is slow to connect delays the others' further connections by no more than this.
const giveWayPatience = time.Second

// The broker checks a limit first, so that hides whether a virtual host is still missing or forbidden.
// Others give up a connection to find out only this often.
const barredPatience = 5 * time.Minute

// A bar is a virtual host's refusal of a connection, for another cause than a limit.
type bar struct {
	cause error
	at    time.Time
}

// barredBy returns nil unless the slot's virtual host has lately turned it away.
func (s *connectionSlot) barredBy() error {
	if last := s.lastBar.Load(); last != nil && time.Since(last.at) < barredPatience {
		return last.cause
	}
	return nil
}

// IsTurnedAway reports whether the broker took the login and then refused the connection: the
// virtual host is missing, forbidden or down, or a limit is reached.
func IsTurnedAway(err error) bool {
	return errtext.IsConnectionLimit(err) || errtext.IsVhostRefusal(err)
}

func (s *connectionSlot) lastFailure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure
}

// noteDial names the limit in the status for as long as it leaves any slot without a connection.
func (p *Pool) noteDial(slot *connectionSlot, err error) {
	p.update(func(status *Status) {
		if errtext.IsConnectionLimit(err) {
			p.atLimit[slot], status.ConnectionLimit = true, err.Error()
		} else if delete(p.atLimit, slot); len(p.atLimit) == 0 {
			status.ConnectionLimit = ""
		}
	})
}

// giveWay lets each other virtual host have its first connection before this one has a second.
// It returns the limit that leaves one of them with none.
func (p *Pool) giveWay(ctx context.Context) (limit error) {
	ctx, cancel := context.WithTimeout(ctx, giveWayPatience)
	defer cancel()
	for _, other := range p.group.pools() {
		if other == p || other.Status().Connections > 0 {
			continue
		}
		select {
		case <-other.leased:
		case <-ctx.Done():
			continue
		}
		err := other.first.lastFailure()
		if !IsTurnedAway(err) {
			_, err = other.first.current(ctx)
		}
		if errtext.IsUserOrNodeConnectionLimit(err) && other.first.barredBy() == nil {
			return err
		}
	}
	return nil
}

// freePublishers closes the publishing connections that count toward limit. Publishers then use consuming ones.
func (p *Pool) freePublishers(limit error) {
	for _, member := range p.group.pools() {
		if slot := member.publisher.started.Load(); slot != nil && (member == p || errtext.IsUserOrNodeConnectionLimit(limit)) {
			if conn := slot.open(); conn != nil {
				conn.Close()
			}
		}
	}
}

// dial keeps to the broker's limit on connections. What it grants goes first to one consuming
// connection in each virtual host, then to the publisher, and then to the other consuming ones.
func (s *connectionSlot) dial(ctx context.Context) (*Conn, error) {
	p := s.pool
	if !s.first {
		if limit := p.giveWay(ctx); limit != nil {
			return nil, limit
		}
	}
	publisher, connected := p.publisher.started.Load(), p.Status().Connections > 0
	if s.isConsuming() && !s.first && publisher != nil {
		// The publisher's dial can wait behind another connection's deliveries, and this one must not.
		brief, cancel := context.WithTimeout(ctx, giveWayPatience)
		defer cancel()
		_, _ = publisher.current(brief)
		if err := publisher.lastFailure(); errtext.IsConnectionLimit(err) {
			return nil, err
		}
	}
	if refusal := p.starved.Load(); !s.first && !connected && refusal != nil {
		return nil, *refusal
	}
	if connected && time.Since(s.refusedAt) < connectionLimitPatience {
		return nil, s.refusal
	}
	conn, err := s.dialCluster(ctx)
	switch {
	case errtext.IsConnectionLimit(err):
		barredBy := s.barredBy()
		if barredBy != nil {
			err = fmt.Errorf("%w; and while there was room: %w", err, barredBy)
		}
		s.refusal, s.refusedAt = err, time.Now()
		if s.isConsuming() && p.Status().Connections == 0 && s.starvedBefore {
			p.starved.Store(&err)
			if barredBy == nil {
				p.freePublishers(err)
			}
		}
	case IsTurnedAway(err) && s.isConsuming():
		p.starved.Store(&err)
		s.lastBar.Store(&bar{cause: err, at: time.Now()})
	case err == nil:
		s.refusal, s.refusedAt = nil, time.Time{}
		s.lastBar.Store(nil)
	}
	if s.isConsuming() && (err == nil || s.first && !IsTurnedAway(err)) {
		p.starved.Store(nil)
	}
	// After a cut the broker counts the old connection for a moment, so one refusal proves nothing.
	s.starvedBefore = errtext.IsConnectionLimit(err) && p.Status().Connections == 0
	return conn, err
}
