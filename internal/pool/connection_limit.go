package pool

import (
	"context"
	"fmt"
	"time"

	"amqp-supervisor/internal/rabbit/errtext"
)

// Under a limit on connections (530 NOT_ALLOWED), those that the broker grants go first to one
// consuming connection in each virtual host, then to the publisher, and then to the other consuming
// ones and that for rosters. Whoever gets none shares a consuming connection.

const (
	// A connection that was refused for a limit is asked for again after this long, as long as the
	// process has another.
	connectionLimitRedial = 15 * time.Second
	// A dial waits at most this long for the dials that go before it.
	precedenceTimeout = time.Second
	// The broker checks a limit first, so a limit hides whether a virtual host is still missing or
	// forbidden. For this long after it was, others do not give up a connection for its sake.
	vhostRefusalLifetime = 5 * time.Minute
)

// IsConnectionRefusal reports whether the broker took the login and then refused the connection: the
// virtual host is missing, forbidden or down, or a limit is reached.
func IsConnectionRefusal(err error) bool {
	return errtext.IsConnectionLimit(err) || errtext.IsVhostRefusal(err)
}

// failedDial is the broker's refusal of a connection.
type failedDial struct {
	err error
	at  time.Time
}

// within returns the refusal unless it is older than age. f may be nil.
func (f *failedDial) within(age time.Duration) error {
	if f == nil || time.Since(f.at) >= age {
		return nil
	}
	return f.err
}

// recentVhostRefusal returns nil unless the slot's virtual host was lately missing, forbidden or down.
func (s *connectionSlot) recentVhostRefusal() error {
	return s.vhostRefusal.Load().within(vhostRefusalLifetime)
}

// dialWithinLimit is one dial of a slot.
func (s *connectionSlot) dialWithinLimit(ctx context.Context) (*Conn, error) {
	if err := s.awaitTurn(ctx); err != nil {
		return nil, err
	}
	conn, err := s.dialCluster(ctx)
	return conn, s.learnFromDial(err)
}

// awaitTurn lets the connections that matter more go first. It returns a refusal that the slot's
// own dial would only repeat, or that keeps one of those from connecting.
func (s *connectionSlot) awaitTurn(ctx context.Context) error {
	p := s.pool
	if !s.first {
		if err := p.awaitOtherVhosts(ctx); err != nil {
			return err
		}
	}
	if s.role == forRosters {
		if err := p.awaitFirst(ctx); err != nil {
			return err
		}
	}
	connected := p.Status().Connections > 0
	if !s.first && s.isConsuming() || s.role == forRosters {
		if err := p.awaitPublisher(ctx); err != nil {
			return err
		}
	}
	if connected {
		return s.limitRefusal.within(connectionLimitRedial)
	}
	if refusal := p.consumersRefused.Load(); !s.first && refusal != nil {
		return *refusal
	}
	return nil
}

// awaitOtherVhosts lets each other virtual host have its first connection before this one has a
// second. It returns the limit that leaves one of them with none.
func (p *Pool) awaitOtherVhosts(ctx context.Context) (limit error) {
	ctx, cancel := context.WithTimeout(ctx, precedenceTimeout)
	defer cancel()
	for _, other := range p.group.pools() {
		if other == p || other.Status().Connections > 0 {
			continue
		}
		select {
		case <-other.firstStarted:
		case <-ctx.Done():
			continue
		}
		err := other.first.lastFailure()
		if !IsConnectionRefusal(err) {
			_, err = other.first.current(ctx)
		}
		if errtext.IsUserOrNodeConnectionLimit(err) && other.first.recentVhostRefusal() == nil {
			return err
		}
	}
	return nil
}

// awaitPublisher returns the limit that leaves the publisher without a connection. The wait is
// short, since the publisher's dial can be held up behind another connection's deliveries.
func (p *Pool) awaitPublisher(ctx context.Context) (limit error) {
	slot := p.publisher.started.Load()
	if slot == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, precedenceTimeout)
	defer cancel()
	_, _ = slot.current(ctx) // an earlier dial's failure counts too, if this wait times out
	if err := slot.lastFailure(); errtext.IsConnectionLimit(err) {
		return err
	}
	return nil
}

// learnFromDial notes a dial's outcome for later ones, and returns it with what an operator should know besides.
func (s *connectionSlot) learnFromDial(err error) error {
	p := s.pool
	atLimit := errtext.IsConnectionLimit(err)
	// After a cut the broker counts the old connection for a moment, so only a second refusal counts.
	wasShutOut := s.shutOut
	s.shutOut = atLimit && p.Status().Connections == 0

	switch {
	case err == nil:
		s.limitRefusal = nil
		s.vhostRefusal.Store(nil)
	case atLimit:
		vhostRefusal := s.recentVhostRefusal()
		if vhostRefusal != nil {
			err = fmt.Errorf("%w; and while there was room: %w", err, vhostRefusal)
		}
		s.limitRefusal = &failedDial{err, time.Now()}
		if s.isConsuming() && s.shutOut && wasShutOut {
			p.consumersRefused.Store(&err)
			if vhostRefusal == nil {
				p.closePublishers(err)
			}
		}
	case IsConnectionRefusal(err) && s.isConsuming():
		p.consumersRefused.Store(&err)
		s.vhostRefusal.Store(&failedDial{err, time.Now()})
	}
	if s.isConsuming() && (err == nil || s.first && !IsConnectionRefusal(err)) {
		p.consumersRefused.Store(nil)
	}
	return err
}

// closePublishers closes the publishing connections that count toward limit. Publishers then use consuming ones.
func (p *Pool) closePublishers(limit error) {
	for _, member := range p.group.pools() {
		slot := member.publisher.started.Load()
		if slot == nil || member != p && !errtext.IsUserOrNodeConnectionLimit(limit) {
			continue
		}
		if conn := slot.open(); conn != nil {
			conn.Close()
		}
		for _, outlet := range member.outlets() {
			outlet.Close()
		}
	}
}

// noteDial names the limit in the status for as long as it leaves any slot without a connection.
func (p *Pool) noteDial(slot *connectionSlot, err error) {
	p.update(func(status *Status) {
		if errtext.IsConnectionLimit(err) {
			p.atLimit[slot] = true
			status.ConnectionLimit = err.Error()
			return
		}
		delete(p.atLimit, slot)
		if len(p.atLimit) == 0 {
			status.ConnectionLimit = ""
		}
	})
}
