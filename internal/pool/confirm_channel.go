package pool

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const confirmTimeout = 10 * time.Second

var errConfirmTimeout = fmt.Errorf("%w within %s", ErrUnconfirmed, confirmTimeout)

// confirmChannel is a channel in confirm mode. It matches the broker's confirms and returns to the
// messages that are on their way, which may be any number, from any goroutines.
type confirmChannel struct {
	*Channel
	returns *returnCounter
	// exception waits until the channel has ended. It is nil unless the broker or the link ended it.
	exception func() *amqp.Error
}

// enableConfirms puts a new channel into confirm mode, or closes it.
func enableConfirms(ch *Channel) (*confirmChannel, error) {
	c := &confirmChannel{
		Channel:   ch,
		returns:   countReturns(ch.raw),
		exception: sync.OnceValue(func() *amqp.Error { return <-ch.closes }),
	}
	if err := ch.call("confirm.select", callTimeout, func() error { return ch.raw.Confirm(false) }); err != nil {
		ch.Close()
		return nil, err
	}
	return c, nil
}

// receipt stands for a message that has been written, and whose outcome is not yet known.
type receipt struct {
	confirm       *amqp.DeferredConfirmation
	mandatory     bool
	identity      identity
	returnsBefore int // of that identity
}

// send writes a message, and does not wait for its confirm.
func (c *confirmChannel) send(ctx context.Context, pub *Publication) (receipt, error) {
	r := receipt{mandatory: !pub.Optional, identity: pub.identity(), returnsBefore: c.returns.count(pub.identity())}
	write := func(body []byte) (err error) {
		message := pub.Message
		message.Body = body
		r.confirm, err = c.raw.PublishWithDeferredConfirmWithContext(ctx, pub.Exchange, pub.Key, r.mandatory, false, message)
		return err
	}
	if pub.Parked == nil {
		err := write(pub.Message.Body)
		return r, err
	}
	// Mapping one parked body at a time bounds the pages in use. The socket takes no more at once anyway.
	c.conn.writingParked.Lock()
	defer c.conn.writingParked.Unlock()
	err := pub.Parked.Map(write)
	return r, err
}

// await returns nil once the broker has confirmed the message and, if it is mandatory, routed it.
// Otherwise it returns ErrUnroutable, ErrNacked, ErrUnconfirmed or the error that ended the channel.
func (c *confirmChannel) await(r receipt) error {
	answered := c.conn.awaitConfirm(r.confirm)
	switch {
	case r.mandatory && c.returns.count(r.identity) > r.returnsBefore:
		// An unroutable message is confirmed too, after its return. A return fails all that are
		// on their way with its route and id, since it cannot tell them apart.
		return ErrUnroutable
	case !answered:
		// A confirm that comes just now must not count, since its return may have come after the count above.
		return errConfirmTimeout
	case r.confirm.Acked():
		return nil
	case c.IsClosed():
		// The library reports a nack for each message that is unconfirmed when its channel ends.
		return cmp.Or(c.exception(), amqp.ErrClosed)
	default:
		return ErrNacked
	}
}

// awaitConfirm reports whether the confirm came. It never gives up during an alarm, and allows at least
// confirmTimeout after one.
func (c *Conn) awaitConfirm(confirm *amqp.DeferredConfirmation) bool {
	wasBlocked := false
	for {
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
