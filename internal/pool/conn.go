package pool

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	callTimeout = 5 * time.Second
	// Making a quorum queue takes an election and several writes to disk.
	declareTimeout = 20 * time.Second
	// A reply can be stuck behind large deliveries. A late call is given more time, up to
	// longestCall, while at least bulkBytes arrive in each callTimeout.
	bulkBytes   = 16 << 20
	longestCall = time.Minute
)

// Conn is one broker connection.
type Conn struct {
	client *amqp.Connection
	socket *socket
	node   int
	closed context.Context
	finish context.CancelCauseFunc
	cause  atomic.Pointer[OverrunError] // why we closed the socket ourselves

	closes chan *amqp.Error
	alarms chan amqp.Blocking

	spareMu sync.Mutex
	spare   *Channel
}

func newConn(client *amqp.Connection, sock *socket) *Conn {
	c := &Conn{client: client, socket: sock}
	c.closed, c.finish = context.WithCancelCause(context.Background())
	c.closes = client.NotifyClose(make(chan *amqp.Error, 1))
	c.alarms = client.NotifyBlocked(make(chan amqp.Blocking, 1))
	return c
}

// watch records alarms and why the connection ended. The library stops reading the socket
// while a notification goes unread.
func (c *Conn) watch() {
	for alarm := range c.alarms {
		if alarm.Active {
			c.socket.alarm.Store(&alarm.Reason)
		} else {
			c.socket.alarm.Store(nil)
		}
	}
	c.socket.alarm.Store(nil)
	var cause error = cmp.Or(<-c.closes, amqp.ErrClosed)
	if overrun := c.cause.Load(); overrun != nil {
		cause = errors.New(overrun.Error()) // not wrapped, or Lease.Blame would blame every queue on the connection
	} else if c.socket.silent.Load() {
		cause = errors.New("the broker stopped answering, and sends no heartbeats")
	}
	c.finish(cause)
}

// Done is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.closed.Done() }

// Err says why the connection ended, and is nil while it is open.
func (c *Conn) Err() error {
	if !c.client.IsClosed() {
		return nil
	}
	<-c.Done()
	return context.Cause(c.closed)
}

// Close tries the AMQP close handshake for closeTimeout, then closes the socket. It skips the
// handshake during an alarm, when the broker reads nothing.
func (c *Conn) Close() {
	if c.socket.alarm.Load() == nil {
		timer := time.AfterFunc(closeTimeout, func() { c.socket.Close() })
		_ = c.client.Close()
		timer.Stop()
	}
	c.socket.Close()
}

const closeTimeout = 250 * time.Millisecond

func (c *Conn) frameMax() int { return cmp.Or(c.client.Config.FrameSize, math.MaxInt32) }

// call runs one blocking library call under a deadline.
func (c *Conn) call(name string, timeout time.Duration, do func() error) error {
	ended := make(chan struct{})
	defer close(ended)
	var overrun atomic.Pointer[OverrunError]
	before := c.socket.received.Load()
	timer := time.AfterFunc(timeout, func() {
		if c.extendDeadline(ended, before, timeout) {
			return
		}
		overrun.Store(&OverrunError{Call: name, Heard: c.socket.received.Load() > before})
		c.cause.CompareAndSwap(nil, overrun.Load())
		c.socket.Close()
	})
	err := do()
	timer.Stop()
	if late := overrun.Load(); late != nil {
		return late
	}
	return err
}

// extendDeadline keeps waiting for a late call during an alarm or heavy incoming traffic.
// It reports whether the call ended meanwhile.
func (c *Conn) extendDeadline(ended <-chan struct{}, received int64, waited time.Duration) bool {
	for ; ; waited += callTimeout {
		now := c.socket.received.Load()
		if busy := now-received >= bulkBytes && waited < longestCall; !busy && c.socket.alarm.Load() == nil {
			return false
		}
		received = now
		select {
		case <-ended:
			return true
		case <-time.After(callTimeout):
		}
	}
}

// Channel opens a channel, which the caller closes.
func (c *Conn) Channel() (*Channel, error) {
	ch := &Channel{conn: c}
	err := c.call("channel.open", callTimeout, func() (err error) {
		ch.raw, err = c.client.Channel()
		return err
	})
	if errors.Is(err, amqp.ErrChannelMax) {
		return nil, ErrNoChannel
	}
	if err != nil {
		return nil, err
	}
	ch.closes = ch.raw.NotifyClose(make(chan *amqp.Error, 1))
	return ch, nil
}

// WithSpare lends the connection's spare channel, to one caller at a time. The broker closes
// a channel when it refuses a call, so calls that may be refused stay off consumers' channels.
func (c *Conn) WithSpare(use func(*Channel) error) error {
	c.spareMu.Lock()
	defer c.spareMu.Unlock()
	if c.spare == nil || c.spare.IsClosed() {
		var err error
		if c.spare, err = c.Channel(); err != nil {
			return err
		}
	}
	return use(c.spare)
}
