package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool/frame"
	"amqp-supervisor/internal/rabbit/errtext"
)

// publishChannel is one of the Publisher's channels, which many goroutines share.
type publishChannel struct {
	conn      *Conn
	open      func() error // the first caller opens it, and the others wait for that
	opened    atomic.Pointer[confirmChannel]
	failed    atomic.Bool // to open
	timedOut  atomic.Bool // it was closed because a confirm did not come
	firstNack atomic.Pointer[time.Time]
	mark      func() error // makeMarker, once
	marker    atomic.Pointer[string]

	// Guarded by Publisher.mu.
	users     int
	route     route // of the latest message
	idleSince time.Time
}

func newPublishChannel(conn *Conn) *publishChannel {
	c := &publishChannel{conn: conn}
	c.mark = sync.OnceValue(c.makeMarker)
	c.open = sync.OnceValue(func() error {
		ch, err := conn.openWithinLimit(serving)
		if err == nil {
			var confirming *confirmChannel
			confirming, err = enableConfirms(ch)
			c.opened.Store(confirming)
		}
		c.failed.Store(err != nil)
		return err
	})
	return c
}

func (c *publishChannel) hasEnded() bool {
	ch := c.opened.Load()
	return c.failed.Load() || c.timedOut.Load() || ch != nil && ch.IsClosed()
}

// isStale reports whether the channel should make way for a new one. On RabbitMQ 3, a quorum queue
// that was full under a policy goes on refusing the same channel after that policy is removed.
func (c *publishChannel) isStale() bool {
	first := c.firstNack.Load()
	return first != nil && time.Since(*first) >= 5*time.Second
}

// publish sends a message, waits for its outcome, and notes what that says about the channel.
func (c *publishChannel) publish(ctx context.Context, pub *Publication) error {
	ch := c.opened.Load()
	c.conn.unconfirmedBytes.Add(int64(pub.size()))
	defer c.conn.unconfirmedBytes.Add(-int64(pub.size()))
	sent, err := ch.send(ctx, pub)
	if err != nil {
		return err
	}
	err = ch.await(sent)
	switch {
	case err == nil, errors.Is(err, ErrUnroutable):
		return err
	case errors.Is(err, ErrUnconfirmed):
		c.timedOut.Store(true)
		ch.Close()
		return err
	case c.timedOut.Load():
		return errConfirmTimeout // that of another message has closed the channel
	case errors.Is(err, ErrNacked):
		c.firstNack.CompareAndSwap(nil, new(time.Now()))
		return err
	case errtext.IsAboutAnotherExchange(err, pub.Exchange):
		return amqp.ErrClosed // under a limit on channels, another route's message has closed this one
	}
	if size, exceeded := errtext.MaxMessageSize(err); exceeded {
		c.conn.maxBody.Store(&sizeLimit{size, time.Now()})
		// The message that was too large may be another on this channel.
		return cmp.Or(c.conn.checkSize(pub.size()), error(amqp.ErrClosed))
	}
	return err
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

// CheckHeaders returns ErrTooLarge for a message whose headers would make the broker close the connection.
func (c *Conn) CheckHeaders(message *amqp.Publishing, headroom int) error {
	if frame.HeaderSize(message)+headroom > c.frameMax() {
		return fmt.Errorf("%w: its headers do not fit in the broker's frame_max of %d", ErrTooLarge, c.frameMax())
	}
	return nil
}
