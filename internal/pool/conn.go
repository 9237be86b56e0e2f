package pool

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
)

const closeTimeout = 250 * time.Millisecond

// Conn is one broker connection.
type Conn struct {
	pool    *Pool
	client  *amqp.Connection
	socket  *socket
	writes  *gatherer
	node    int    // the index of its URL in the config
	host    string // as that URL names it
	port    int
	address string // host and port, as dialled
	role    role
	closed  context.Context
	finish  context.CancelCauseFunc
	overrun atomic.Pointer[OverrunError] // why we closed the socket ourselves

	closes chan *amqp.Error
	alarms chan amqp.Blocking
	// alarmSignal is closed while an alarm is on, and replaced after it.
	alarmSignal atomic.Pointer[chan struct{}]

	password       config.Secret // the last one given to the broker; after the dial, only renewLogins uses it
	isOutlet       atomic.Bool
	renewing       atomic.Bool
	allowsNoMarker atomic.Bool // the user or the broker does not; see marker.go
	maxBody        atomic.Pointer[sizeLimit]

	writingParked sync.Mutex

	deliveries       atomic.Int64
	unconfirmedBytes atomic.Int64 // of the bodies that are being published

	inboxes    *inboxes
	spare      Spare
	channelsMu sync.Mutex
	channels   []*Channel // with some that have closed
}

func newConn(client *amqp.Connection, sock *socket) *Conn {
	c := &Conn{client: client, socket: sock}
	c.spare.conn = c
	c.alarmSignal.Store(new(make(chan struct{})))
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
			c.noteBlocked(alarm.Reason)
		} else {
			c.noteUnblocked()
		}
	}
	c.socket.alarm.Store(nil)
	var cause error = cmp.Or(<-c.closes, amqp.ErrClosed)
	if overrun := c.overrun.Load(); overrun != nil {
		cause = errors.New(overrun.Error()) // not wrapped, or Lease.Blame would blame every queue on the connection
	} else if c.socket.silent.Load() {
		cause = errors.New("the broker stopped answering, and sends no heartbeats")
	}
	c.finish(cause)
}

// Node is the host and port of its URL.
func (c *Conn) Node() (host string, port int) { return c.host, c.port }

// Done is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.closed.Done() }

// Err says why the connection ended, and is nil while it is open.
func (c *Conn) Err() error {
	if !c.isClosed() {
		return nil
	}
	<-c.Done()
	return context.Cause(c.closed)
}

// Close tries the AMQP close handshake for closeTimeout, then closes the socket. It skips the
// handshake during an alarm, when the broker reads nothing.
func (c *Conn) Close() {
	if c.Alarm() == "" {
		timer := time.AfterFunc(closeTimeout, func() { c.socket.Close() })
		_ = c.client.Close()
		timer.Stop()
	}
	c.socket.Close()
}

// closeAndWait returns once nothing more can be acked on the connection.
func (c *Conn) closeAndWait() {
	c.Close()
	<-c.Done()
}

func (c *Conn) isClosed() bool { return c.client.IsClosed() }

func (c *Conn) isRabbitMQ() bool { return c.client.Properties["product"] == "RabbitMQ" }

func (c *Conn) frameMax() int { return cmp.Or(c.client.Config.FrameSize, math.MaxInt32) }

func (c *Conn) open(use channelUse) (*Channel, error) {
	ch := &Channel{conn: c, use: use}
	err := c.call(nil, "channel.open", callTimeout, func() (err error) {
		ch.raw, err = c.client.Channel()
		return err
	})
	if errors.Is(err, amqp.ErrChannelMax) {
		return nil, noChannelError("the connection has reached the broker's channel_max; raise broker.max_connections or channel_max")
	}
	if err != nil {
		return nil, err
	}
	ch.closes = ch.raw.NotifyClose(make(chan *amqp.Error, 1))
	c.channelsMu.Lock()
	defer c.channelsMu.Unlock()
	c.channels = append(slices.DeleteFunc(c.channels, (*Channel).IsClosed), ch)
	return ch, nil
}

func (c *Conn) openChannels() []*Channel {
	c.channelsMu.Lock()
	defer c.channelsMu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.channels), (*Channel).IsClosed)
}
