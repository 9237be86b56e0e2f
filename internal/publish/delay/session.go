package delay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/acker"
	"amqp-supervisor/internal/rabbit/stored"
)

const (
	// prefetch is how many messages are moved at once. It also bounds those that a crash repeats.
	prefetch = 256
	ackGroup = prefetch / 8
	// When a session ends, the moves that are under way get this long, so that they are not repeated.
	moveGrace = 2 * time.Second
)

var (
	errConsumerEnded = errors.New("the broker has ended the consumer")
	// A trickle of releases can last for weeks, and would keep the old cluster from ever falling quiet.
	errMoving = errors.New("the broker's address leads to another cluster, and those on the old one stay there")
)

// session is the line's time on one channel.
type session struct {
	*Line
	conn    *pool.Conn
	channel *pool.Channel
	acker   *acker.Acker
	sides   *sideQueues
	// ending is done when no more messages are to be taken, and no failed move is to be tried again.
	ending context.Context
}

// runSession returns why the session could not start, or has ended.
func (l *Line) runSession(ctx context.Context, lease *pool.Lease, memory *memlimit.Share) error {
	if l.isMoving() {
		return errMoving
	}
	conn, release, err := lease.Conn(ctx)
	if err != nil {
		return err
	}
	defer release()
	if err := l.declareDue(conn); err != nil {
		return err
	}
	channel, err := conn.Channel()
	if err != nil {
		return err
	}
	defer channel.Close()
	inbox := memory.NewInbox()
	channel.Divert(inbox)
	consumer, err := channel.Consume(l.Due.Name, l.Pool.NewTag(l.Due.Name), prefetch)
	if err != nil {
		return fmt.Errorf("queue %q: %w", l.Due.Name, err)
	}

	ending, end := context.WithCancelCause(ctx)
	s := &session{Line: l, conn: conn, channel: channel, acker: acker.New(channel, ackGroup), ending: ending}
	s.sides = newSideQueues(conn, &l.plan, l.noteVanished)
	s.sides.noteExists(l.Due.Name, true)
	l.hasBeenOpen = true
	l.noteOpened(s)
	// The first look comes before the first move, which would otherwise take every queue for a new one.
	w := s.newWatcher()
	if err := w.look(); err != nil {
		end(err)
	}
	received := make(chan struct{})
	go func() {
		defer close(received)
		s.receive(consumer, inbox, end)
	}()
	end(w.run(lease))
	if err := consumer.Cancel(); err != nil {
		channel.Close()
	}
	<-received
	s.acker.Close()
	return context.Cause(ending)
}

func (l *Line) isMoving() bool { return !l.Pool.Status().MovingSince.IsZero() }

// declareDue makes the due queue ahead of the first delayed message. Another replica may take that
// message and stop, and AMQP has no quiet way to wait for a queue to appear.
func (l *Line) declareDue(conn *pool.Conn) error {
	if !l.Enabled() {
		if unused := l.checkUnused(conn); unused != nil {
			return unused
		}
	}
	err := declare(conn, l.plan.Queue)
	if pool.IsRefusal(err) && !l.hasBeenOpen {
		if unused := l.checkUnused(conn); unused != nil {
			return fmt.Errorf("%w: %w", unused, err)
		}
	}
	return err
}

// checkUnused returns errUnused or errUnseen if there is no sign of a due queue.
func (l *Line) checkUnused(conn *pool.Conn) error {
	if !canAsk(conn, l.Due.Name) {
		return nil
	}
	switch _, err := inspect(conn, l.Due.Name); {
	case pool.IsAbsent(err):
		return errUnused
	case pool.Code(err) == amqp.AccessRefused && !l.hasBeenOpen:
		return errUnseen
	default:
		return nil
	}
}

// receive moves each delivery in a goroutine of its own, and returns when those have ended.
func (s *session) receive(consumer *pool.Consumer, inbox *memlimit.Inbox, end context.CancelCauseFunc) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(s.ending, func() { time.AfterFunc(moveGrace, cancel) })()
	var moves sync.WaitGroup
	for d := range consumer.Deliveries {
		s.acker.Expect(d.DeliveryTag)
		parked, open := inbox.Take(d.DeliveryTag)
		if !open {
			break
		}
		m := &move{session: s, tag: d.DeliveryTag, parked: parked, message: stored.FromDelivery(s.Due.Name, d)}
		moves.Go(func() { m.run(ctx) })
	}
	end(cmp.Or(s.conn.Err(), consumer.Err(), errConsumerEnded))
	moves.Wait()
}
