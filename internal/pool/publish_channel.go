package pool

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"amqp-supervisor/internal/rabbit/errtext"

	amqp "github.com/rabbitmq/amqp091-go"
)

const confirmTimeout = 10 * time.Second

// publishChannel is a channel in confirm mode, with any number of messages on their way.
type publishChannel struct {
	conn   *Conn
	open   func() error // the first caller opens it, and the others wait for that
	opened atomic.Pointer[Channel]
	failed atomic.Bool
	// exception is why the channel ended. It waits for that.
	exception   func() *amqp.Error
	unconfirmed atomic.Bool
	firstNack   atomic.Pointer[time.Time]
	mark        func() error // makeMarker, once
	marker      atomic.Pointer[string]

	// Guarded by Publisher.mu.
	users     int
	route     route // of the latest message
	idleSince time.Time

	returns *returnCounter // set by open
}

func newPublishChannel(conn *Conn) *publishChannel {
	c := &publishChannel{conn: conn}
	c.mark = sync.OnceValue(c.makeMarker)
	c.open = sync.OnceValue(func() error {
		ch, err := conn.openWithinLimit(serving)
		if err == nil {
			c.returns = countReturns(ch.raw)
			c.exception = sync.OnceValue(func() *amqp.Error { return <-ch.closes })
			err = ch.call("confirm.select", callTimeout, func() error { return ch.raw.Confirm(false) })
			c.opened.Store(ch)
		}
		c.failed.Store(err != nil)
		return err
	})
	return c
}

func (c *publishChannel) hasEnded() bool {
	ch := c.opened.Load()
	return c.failed.Load() || c.unconfirmed.Load() || ch != nil && ch.IsClosed()
}

// isStale reports whether the channel should make way for a new one. On RabbitMQ 3, a quorum queue
// that was full under a policy goes on refusing the same channel after that policy is removed.
func (c *publishChannel) isStale() bool {
	first := c.firstNack.Load()
	return first != nil && time.Since(*first) >= 5*time.Second
}

// write maps one parked body at a time, which bounds the pages in use. The socket takes no more at once anyway.
func (c *publishChannel) write(ctx context.Context, pub *Publication) (confirm *amqp.DeferredConfirmation, err error) {
	message := pub.Message
	send := func(body []byte) (err error) {
		message.Body = body
		confirm, err = c.opened.Load().raw.PublishWithDeferredConfirmWithContext(ctx, pub.Exchange, pub.Key, !pub.Optional, false, message)
		return err
	}
	if pub.Parked == nil {
		err = send(message.Body)
		return confirm, err
	}
	c.conn.writingParked.Lock()
	defer c.conn.writingParked.Unlock()
	err = pub.Parked.Map(send)
	return confirm, err
}

func (c *publishChannel) publish(ctx context.Context, pub *Publication) error {
	ch := c.opened.Load()
	returnedBefore := c.returns.count(pub.route())
	c.conn.unconfirmedBytes.Add(int64(pub.size()))
	defer c.conn.unconfirmedBytes.Add(-int64(pub.size()))
	confirm, err := c.write(ctx, pub)
	if err != nil {
		return err
	}
	if !c.conn.awaitConfirm(confirm) {
		c.unconfirmed.Store(true)
		ch.Close()
	}
	switch {
	case !pub.Optional && c.returns.count(pub.route()) > returnedBefore:
		// An unroutable message is confirmed too, after its return. A return does not say which
		// message it is, so it fails all that are on their way to that queue.
		return ErrUnroutable
	case confirm.Acked():
		return nil
	case c.unconfirmed.Load():
		return fmt.Errorf("%w within %s", ErrUnconfirmed, confirmTimeout)
	case !ch.IsClosed():
		c.firstNack.CompareAndSwap(nil, new(time.Now()))
		return ErrNacked
	}
	exception := c.exception()
	if exception == nil {
		return amqp.ErrClosed
	}
	if size, exceeded := errtext.MaxMessageSize(exception); exceeded {
		c.conn.maxBody.Store(&sizeLimit{size, time.Now()})
		// The message that was too large may be another on this channel.
		return cmp.Or(c.conn.checkSize(pub.size()), error(amqp.ErrClosed))
	}
	return exception
}

// sizeLimit is the broker's max_message_size, as a refusal has named it.
type sizeLimit struct {
	bytes   int64
	namedAt time.Time
}

// checkSize saves the channel that a refusal would cost. After a minute the limit may have been raised.
func (c *Conn) checkSize(size int) error {
	if limit := c.maxBody.Load(); limit != nil && int64(size) > limit.bytes && time.Since(limit.namedAt) < time.Minute {
		return fmt.Errorf("%w: its %d bytes are above the broker's max_message_size of %d", ErrTooLarge, size, limit.bytes)
	}
	return nil
}

// awaitConfirm reports whether the confirm came. It never gives up during an alarm, and allows at least
// confirmTimeout after one.
func (c *Conn) awaitConfirm(confirm *amqp.DeferredConfirmation) bool {
	for wasBlocked := false; ; {
		select {
		case <-confirm.Done():
			return true
		case <-time.After(confirmTimeout + c.uploadTime()):
		}
		blocked := c.Alarm() != ""
		if !blocked && !wasBlocked {
			return false
		}
		wasBlocked = blocked
	}
}
