package delay

import (
	"context"
	"time"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/stored"
)

// Ticket is a delayed message, addressed to its first wait queue.
type Ticket struct {
	pool.Publication
	// DurableAt is the time until which a crash of the broker could lose the message, even once it is confirmed.
	DurableAt time.Time
}

// Prepare makes the queues that a message needs until it is due. The caller publishes the ticket on outlet.
func (l *Line) Prepare(ctx context.Context, outlet *pool.Outlet, pub *pool.Publication, due time.Time) (*Ticket, error) {
	if err := l.knownLoss(); err != nil {
		return nil, err
	}
	sides, err := l.sidesFor(ctx, outlet)
	if err != nil {
		return nil, err
	}
	durableAt, err := sides.ensure(ctx, time.Until(due))
	if err != nil {
		return nil, err
	}
	m := stored.Delayed(l.Due.Name, pub.Exchange, pub.Key, &pub.Message, due)
	wait := l.waitQueueFor(due)
	return &Ticket{pool.Publication{Key: wait.Name, Message: waitingCopy(&m), Headroom: pub.Headroom}, durableAt}, nil
}

// sidesFor gives the queues of the outlet's cluster. During a move, the releaser is still on the old one.
func (l *Line) sidesFor(ctx context.Context, outlet *pool.Outlet) (*sideQueues, error) {
	if !outlet.IsAhead() {
		s, err := l.awaitSession(ctx)
		if err != nil {
			return nil, err
		}
		return s.sides, nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ahead == nil || l.ahead.conn != outlet.Conn {
		l.ahead = newSideQueues(outlet.Conn, &l.plan, l.noteVanished)
	}
	return l.ahead, nil
}
