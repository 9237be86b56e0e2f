package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/rabbit/errtext"
)

// More outcomes of a publish on an outlet.
var (
	// ErrUnsent means that the channel had ended, and nothing was written.
	ErrUnsent = errors.New("the channel to the broker has ended")
	// ErrDiscarded wraps the refusal with which the broker threw a message away.
	ErrDiscarded = errors.New("the broker refused it")
)

const (
	// What the broker had read before an alarm is still confirmed, and gets this long for that.
	alarmGrace = 250 * time.Millisecond

	mostWrittenTogether = 32
)

// OutletChannel publishes with confirms for any number of goroutines. Unlike the Publisher, which may
// take any doubt for a failure and send a copy again, it tells a message that is surely not stored from one that may be.
type OutletChannel struct {
	*Channel
	ended     chan struct{}
	exception *amqp.Error // set before ended is closed; nil after Close

	// One goroutine writes, since a write can block and the library cannot abandon it. There
	// is no buffer, so a message that the writer has not taken is surely unsent.
	toWriter chan *Sent
	writes   atomic.Uint64 // how many have begun

	caughtUp  chan struct{} // see returnCounter
	mu        sync.Mutex
	inTransit map[identity]*transit
}

// identity is what a return tells of its message.
type identity struct{ exchange, key, id string }

// transit is the messages of one identity that are on their way.
type transit struct {
	count       int
	wasShared   bool
	wasReturned bool
}

// Sent is a message that the writer has taken.
type Sent struct {
	ch      *OutletChannel
	pub     *Publication
	transit *transit

	written  chan struct{} // closed once the rest is set
	number   uint64        // among the channel's writes
	confirm  *amqp.DeferredConfirmation
	writeErr error
}

// OpenChannel opens one, which the caller closes.
func (o *Outlet) OpenChannel() (*OutletChannel, error) {
	ch, err := o.openWithinLimit(serving)
	if err != nil {
		return nil, err
	}
	if err := ch.call("confirm.select", callTimeout, func() error { return ch.raw.Confirm(false) }); err != nil {
		ch.Close()
		return nil, err
	}
	c := &OutletChannel{
		Channel: ch, ended: make(chan struct{}), toWriter: make(chan *Sent),
		caughtUp: make(chan struct{}), inTransit: map[identity]*transit{},
	}
	go c.listen(ch.raw.NotifyReturn(make(chan amqp.Return)))
	go c.writeAll()
	return c, nil
}

// Ended is closed when the channel has ended.
func (c *OutletChannel) Ended() <-chan struct{} { return c.ended }

func (c *OutletChannel) listen(returns <-chan amqp.Return) {
	defer close(c.caughtUp)
	for {
		select {
		case c.caughtUp <- struct{}{}:
		case returned, open := <-returns:
			if !open {
				c.exception = <-c.closes
				close(c.ended)
				return
			}
			c.mu.Lock()
			if t := c.inTransit[identity{returned.Exchange, returned.RoutingKey, returned.MessageId}]; t != nil {
				t.wasReturned = true
			}
			c.mu.Unlock()
		}
	}
}

func (c *OutletChannel) writeAll() {
	for {
		select {
		case s := <-c.toWriter:
			c.conn.writes.during(func() { c.writeWithOthers(s) })
		case <-c.ended:
			return
		}
	}
}

// writeWithOthers also writes the messages that are waiting, or are about to.
func (c *OutletChannel) writeWithOthers(first *Sent) {
	c.write(first)
	if c.conn.unconfirmedBytes.Load() > int64(first.pub.size()) {
		runtime.Gosched() // the target is busy
	}
	for range mostWrittenTogether - 1 {
		select {
		case next := <-c.toWriter:
			c.write(next)
		default:
			return
		}
	}
}

func (c *OutletChannel) write(s *Sent) {
	defer close(s.written)
	c.beginTransit(s)
	if c.IsClosed() {
		s.writeErr = ErrUnsent
		return
	}
	s.number = c.writes.Add(1)
	s.confirm, s.writeErr = c.raw.PublishWithDeferredConfirm(s.pub.Exchange, s.pub.Key, true, false, s.pub.Message)
}

func (pub *Publication) identity() identity {
	return identity{pub.Exchange, pub.Key, pub.Message.MessageId}
}

func (c *OutletChannel) beginTransit(s *Sent) {
	c.conn.unconfirmedBytes.Add(int64(s.pub.size()))
	c.mu.Lock()
	defer c.mu.Unlock()
	s.transit = c.inTransit[s.pub.identity()]
	if s.transit == nil {
		s.transit = &transit{}
		c.inTransit[s.pub.identity()] = s.transit
	} else {
		s.transit.wasShared = true
	}
	s.transit.count++
}

func (c *OutletChannel) endTransit(s *Sent) transit {
	c.conn.unconfirmedBytes.Add(-int64(s.pub.size()))
	<-c.caughtUp
	c.mu.Lock()
	defer c.mu.Unlock()
	s.transit.count--
	if s.transit.count == 0 {
		delete(c.inTransit, s.pub.identity())
	}
	return *s.transit
}

// Send hands a message to the writer. After an error, nothing of it has left the process.
// Otherwise the caller calls Outcome, once.
func (c *OutletChannel) Send(ctx context.Context, pub *Publication) (*Sent, error) {
	if err := cmp.Or(c.conn.CheckHeaders(&pub.Message, pub.Headroom), c.conn.checkSize(pub.size())); err != nil {
		return nil, err
	}
	s := &Sent{ch: c, pub: pub, written: make(chan struct{})}
	if c.conn.Alarm() != "" {
		return nil, ErrAlarm
	}
	select {
	case c.toWriter <- s:
		return s, nil
	case <-c.ended:
		return nil, ErrUnsent
	case <-c.conn.blocked():
		return nil, ErrAlarm
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// Await returns nil once Outcome would not wait. It gives up during an alarm, or when ctx ends.
func (s *Sent) Await(ctx context.Context) error {
	if err := s.awaitStep(ctx, s.written); err != nil || s.writeErr != nil {
		return err
	}
	return s.awaitStep(ctx, s.confirm.Done())
}

func (s *Sent) awaitStep(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-s.ch.conn.blocked():
	}
	select {
	case <-done:
		return nil
	case <-time.After(alarmGrace):
		return ErrAlarm
	}
}

// Outcome waits for the confirm or the channel's end, and returns nil for a message that is routed and stored.
// After ErrUnsent, ErrUnroutable, ErrTooLarge or ErrDiscarded it is surely not stored, and after any other error it may be.
func (s *Sent) Outcome() error {
	<-s.written
	if s.writeErr == nil {
		<-s.confirm.Done()
	}
	transit := s.ch.endTransit(s)
	switch {
	case errors.Is(s.writeErr, ErrUnsent):
		return ErrUnsent
	case transit.wasReturned && transit.wasShared:
		return errors.New("of several messages with this id and key at once, no queue took at least one")
	case transit.wasReturned:
		return ErrUnroutable
	case s.writeErr == nil && s.confirm.Acked():
		return nil
	case s.ch.IsClosed():
		return s.outcomeOfEnd()
	default:
		return cmp.Or(s.writeErr, ErrNacked)
	}
}

// outcomeOfEnd judges a message that was unconfirmed when its channel ended. The broker does not say which message it
// has refused. It drops all that follow that one, and may have stored all before it. So only the last is surely not stored.
func (s *Sent) outcomeOfEnd() error {
	c := s.ch
	<-c.ended
	if c.exception == nil {
		return amqp.ErrClosed
	}
	if size, exceeded := errtext.MaxMessageSize(c.exception); exceeded {
		c.conn.maxBody.Store(&sizeLimit{size, time.Now()})
		if err := c.conn.checkSize(s.pub.size()); err != nil {
			return err
		}
	}
	if IsRefusal(c.exception) && s.number == c.writes.Load() {
		return fmt.Errorf("%w: %w", ErrDiscarded, c.exception)
	}
	return cmp.Or(c.conn.Err(), error(c.exception))
}
