package pool

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/frame"
)

const (
	confirmTimeout      = 10 * time.Second
	maxPublishChannels  = 128
	idlePublishChannels = 32
)

// Why a publish failed. After ErrUnconfirmed the message may yet arrive.
var (
	ErrUnroutable  = errors.New("the queue does not exist")
	ErrNacked      = errors.New("the broker did not take the message; the queue may be full or without a leader")
	ErrUnconfirmed = errors.New("no confirm")
	ErrTooLarge    = errors.New("the headers would not fit in a frame")
)

// Publication is a message for one queue, by way of the default exchange.
type Publication struct {
	Queue   string
	Message amqp.Publishing
	// Optional accepts that the queue may be gone.
	Optional bool
	// Headroom is how many bytes the broker may yet add to the headers.
	Headroom int
}

// Publisher publishes with confirms on a connection of its own, since an alarm blocks
// a publishing connection whole, acks included.
//
// Each channel carries one message at a time, so a return or a channel error identifies
// its message and fails no other.
type Publisher struct {
	slot      func() *connectionSlot
	turns     chan struct{} // bounds the publishes in progress
	declaring chan struct{} // bounds the declares in progress
	idle      chan *publishChannel
	// direct sends to direct reply-to addresses, on a separate connection. Requesters supply
	// those addresses, and RabbitMQ 3 closes the connection over a malformed one.
	direct *Publisher
}

type publishChannel struct {
	*Channel
	returns chan amqp.Return
}

func newPublisher(p *Pool, role string) *Publisher {
	return &Publisher{
		turns:     make(chan struct{}, maxPublishChannels),
		declaring: make(chan struct{}, 1),
		idle:      make(chan *publishChannel, idlePublishChannels),
		slot: sync.OnceValue(func() *connectionSlot {
			p.mu.Lock()
			defer p.mu.Unlock()
			return p.startSlot(role, false)
		}),
	}
}

// Connect opens the connection ahead of the first message.
func (p *Publisher) Connect() { p.slot() }

// Alarm is the reason for which the broker blocks publishing, or empty.
func (p *Publisher) Alarm() string {
	if conn := p.slot().open(); conn != nil {
		if reason := conn.socket.alarm.Load(); reason != nil {
			return *reason
		}
	}
	return ""
}

// Publish returns nil only once the broker has confirmed the message as routed, unless it is
// Optional. During an alarm it waits until that is over or ctx ends. After an error the
// message may yet arrive.
func (p *Publisher) Publish(ctx context.Context, pub Publication) error {
	if !pub.Optional || !strings.HasPrefix(pub.Queue, "amq.rabbitmq.reply-to.") {
		return p.send(ctx, pub)
	}
	// A malformed address fails every reply in progress on the connection. Only a reply that
	// fails three times is taken to be the malformed one, and dropped.
	for range 3 {
		if err := p.direct.send(ctx, pub); Code(err) != amqp.InternalError {
			return err
		}
	}
	return nil
}

func (p *Publisher) send(ctx context.Context, pub Publication) error {
	conn, err := p.slot().current(ctx)
	if err != nil {
		return err
	}
	if frame.HeaderSize(&pub.Message)+pub.Headroom > conn.frameMax() {
		return ErrTooLarge
	}
	return runDetached(ctx, p.turns, func() error { return p.publish(conn, pub) })
}

// DeclareQueue makes a durable queue, on the publisher's connection. If the broker turns it
// down, the error satisfies IsRefusal. When ctx ends it returns, and the queue may yet be made.
func (p *Publisher) DeclareQueue(ctx context.Context, name string, arguments amqp.Table) error {
	conn, err := p.slot().current(ctx)
	if err != nil {
		return err
	}
	return runDetached(ctx, p.declaring, func() error {
		return conn.WithSpare(func(ch *Channel) error {
			_, err := ch.DeclareQueue(name, arguments)
			return err
		})
	})
}

// runDetached waits for call or for the end of ctx. The library cannot interrupt a call, so it
// runs in a goroutine that may outlive ctx. The capacity of turns bounds those goroutines.
func runDetached(ctx context.Context, turns chan struct{}, call func() error) error {
	select {
	case turns <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	outcome := make(chan error, 1)
	go func() {
		defer func() { <-turns }()
		outcome <- call()
	}()
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *Publisher) publish(conn *Conn, pub Publication) error {
	ch, err := p.channel(conn)
	if err != nil {
		return err
	}
	if err = ch.publish(pub); err == nil || errors.Is(err, ErrUnroutable) || errors.Is(err, ErrNacked) {
		select {
		case p.idle <- ch:
			return err
		default:
		}
	}
	ch.Close()
	return err
}

func (p *Publisher) channel(conn *Conn) (*publishChannel, error) {
	for {
		select {
		case ch := <-p.idle:
			if !ch.IsClosed() {
				return ch, nil
			}
		default:
			ch, err := conn.Channel()
			if err != nil {
				return nil, err
			}
			err = ch.call("confirm.select", callTimeout, func() error { return ch.raw.Confirm(false) })
			return &publishChannel{ch, ch.raw.NotifyReturn(make(chan amqp.Return, 1))}, err
		}
	}
}

func (ch *publishChannel) publish(pub Publication) error {
	confirm, err := ch.raw.PublishWithDeferredConfirm("", pub.Queue, !pub.Optional, false, pub.Message)
	if err != nil {
		return err
	}
	if err := ch.await(confirm); err != nil {
		return err
	}
	// An unroutable message is confirmed too, after its return.
	select {
	case _, returned := <-ch.returns:
		if returned {
			return ErrUnroutable
		}
	default:
	}
	switch {
	case confirm.Acked():
		return nil
	case !ch.IsClosed():
		return ErrNacked
	}
	if exception := <-ch.closes; exception != nil {
		return exception
	}
	return amqp.ErrClosed
}

// await waits for the confirm. It never gives up during an alarm, and allows at least
// confirmTimeout after one.
func (ch *publishChannel) await(confirm *amqp.DeferredConfirmation) error {
	for wasBlocked := false; ; {
		select {
		case <-confirm.Done():
			return nil
		case <-time.After(confirmTimeout):
		}
		blocked := ch.conn.socket.alarm.Load() != nil
		if !blocked && !wasBlocked {
			return fmt.Errorf("%w within %s", ErrUnconfirmed, confirmTimeout)
		}
		wasBlocked = blocked
	}
}
