package pool

import (
	"context"
	"errors"
	"time"
)

// The broker drops a silent connection after two or three heartbeats, and only that frees the seats
// of a frozen process. So rosters have a connection of their own, with the shortest heartbeat there is.
// No reply waits behind message bodies there either.
const rosterHeartbeat = time.Second

// RosterLease is a claim on the connection for rosters, which the first one starts.
func (p *Pool) RosterLease(owner string) *Lease {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.rosters == nil {
		p.rosters = p.startSlot("rate limits", forRosters)
	}
	p.rosters.users++
	return &Lease{pool: p, owner: owner, shared: p.rosters}
}

// awaitFirst returns once the first consuming connection is open, or has failed to.
func (p *Pool) awaitFirst(ctx context.Context) error {
	select {
	case <-p.firstStarted:
	case <-ctx.Done():
		return ctx.Err()
	}
	_, err := p.first.current(ctx)
	return err
}

// Roster is a channel whose consumers, called seats, are there only to be counted. One goroutine uses it at a time.
type Roster struct {
	channel *Channel
	queue   string
	seats   []*amqpConsumer
}

var errSeatEnded = errors.New("the broker cancelled its consumers, as it does when the queue is deleted")

// OpenRoster opens a roster on an empty queue. The caller closes it.
func (c *Conn) OpenRoster(queue string) (*Roster, error) {
	ch, err := c.Channel()
	if err != nil {
		return nil, err
	}
	// A message that strays into the queue stays with the broker.
	if err := ch.setPrefetch(1); err != nil {
		ch.Close()
		return nil, err
	}
	return &Roster{channel: ch, queue: queue}, nil
}

// TakeSeat adds a consumer.
func (r *Roster) TakeSeat() error {
	seat, err := r.channel.startConsumer(r.queue, r.channel.conn.pool.NewTag(r.queue))
	if err == nil {
		r.seats = append(r.seats, seat)
	}
	return err
}

// LeaveSeat cancels the newest consumer.
func (r *Roster) LeaveSeat() error {
	newest := r.seats[len(r.seats)-1]
	r.seats = r.seats[:len(r.seats)-1]
	return r.channel.cancelConsumer(newest)
}

// Count counts the queue's consumers, of all connections. It fails if the broker has cancelled one of its own.
func (r *Roster) Count() (count int, _ error) {
	// Not Inspect, whose answers are used to tell clusters apart: this count keeps changing.
	err := r.channel.call("a passive queue.declare", callTimeout, func() error {
		queue, err := r.channel.raw.QueueDeclarePassive(r.queue, true, false, false, false, nil)
		count = queue.Consumers
		return err
	})
	if err != nil {
		return 0, err
	}
	for _, seat := range r.seats {
		select {
		case _, open := <-seat.deliveries:
			if !open {
				return 0, errSeatEnded
			}
		default:
		}
	}
	return count, nil
}

// Close gives up all its seats.
func (r *Roster) Close() { r.channel.Close() }
