package pool

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/memlimit"
)

const maxPublishes = 128

// DirectReplyPrefix starts the routing keys that the broker takes for a requester's address.
const DirectReplyPrefix = "amq.rabbitmq.reply-to."

// Why a publish failed. After ErrUnconfirmed the message may yet arrive.
var (
	ErrUnroutable  = errors.New("the queue does not exist")
	ErrNacked      = errors.New("the broker did not take the message; the queue may be full or without a leader")
	ErrUnconfirmed = errors.New("no confirm")
	ErrTooLarge    = errors.New("the message is too large")
)

// Publication is a message for one queue, by way of the default exchange.
type Publication struct {
	Queue   string
	Message amqp.Publishing
	// Parked, if set, is the body, which Message then lacks.
	Parked *memlimit.Body
	// Keys, if any, are the routing keys that the message is to carry in place of the queue's name.
	// It then reaches the queue by BCC, and also any queue that one of them names.
	Keys []string
	// Optional accepts that the queue may be gone.
	Optional bool
	// Headroom is how many bytes the broker may yet add to the headers.
	Headroom int
}

func (pub *Publication) size() int {
	if pub.Parked != nil {
		return pub.Parked.Size()
	}
	return len(pub.Message.Body)
}

func (pub *Publication) route() (key string, message amqp.Publishing) {
	if len(pub.Keys) == 0 {
		return pub.Queue, pub.Message
	}
	others := []any{pub.Queue}
	for _, key := range pub.Keys[1:] {
		others = append(others, key)
	}
	message = pub.Message
	message.Headers = amqp.Table{"BCC": others}
	maps.Copy(message.Headers, pub.Message.Headers)
	return pub.Keys[0], message
}

// Publisher publishes with confirms on a connection of its own, since an alarm blocks
// a publishing connection whole, acks included.
//
// Messages for different queues go on different channels, so that a refusal or a slow queue
// holds up no other.
type Publisher struct {
	pool    *Pool
	slot    func() *connectionSlot
	started atomic.Pointer[connectionSlot] // nil until slot has been called
	turns   chan struct{}                  // bounds the publishes in progress
	asking  chan struct{}                  // bounds the other calls in progress
	// direct sends to direct reply-to addresses, on a separate connection. Requesters supply
	// those addresses, and RabbitMQ 3 closes the connection over a malformed one.
	direct *Publisher

	mu       sync.Mutex
	channels []*publishChannel
	sweepDue bool

	alarmCheck     sync.Mutex
	alarmCheckedAt time.Time
}

func newPublisher(pool *Pool, role string) *Publisher {
	p := &Publisher{pool: pool, turns: make(chan struct{}, maxPublishes), asking: make(chan struct{}, 1)}
	p.slot = sync.OnceValue(func() *connectionSlot {
		pool.mu.Lock()
		defer pool.mu.Unlock()
		p.started.Store(pool.startSlot(role, false))
		return p.started.Load()
	})
	return p
}

// Connect opens the connection ahead of the first message.
func (p *Publisher) Connect() { p.slot() }

// conn is the publisher's own connection or, where the broker grants no more, a consuming one.
func (p *Publisher) conn(ctx context.Context) (*Conn, error) {
	if conn := p.openConn(); conn != nil {
		return conn, nil
	}
	conn, err := p.slot().current(ctx)
	if err != nil {
		conn = p.openConn()
	}
	if conn == nil {
		return nil, err
	}
	return conn, nil
}

func (p *Publisher) openConn() *Conn {
	conn := p.slot().open()
	// A malformed direct address must not be able to close the consumers' connection.
	if conn == nil && p.direct != nil && p.slot().isAtLimit() {
		return p.pool.firstShared()
	}
	return conn
}

// Publish returns nil only once the broker has confirmed the message as routed, unless it is
// Optional. During an alarm it waits until that is over or ctx ends. After an error the
// message may yet arrive.
func (p *Publisher) Publish(ctx context.Context, pub Publication) error {
	if !pub.Optional || !strings.HasPrefix(pub.Queue, DirectReplyPrefix) {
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
	conn, err := p.conn(ctx)
	if err != nil {
		return err
	}
	var key string
	key, pub.Message = pub.route()
	if err := cmp.Or(conn.CheckHeaders(&pub.Message, pub.Headroom), conn.checkSize(pub.size())); err != nil {
		return err
	}
	_, err = runDetached(ctx, p.turns, func() (none struct{}, err error) {
		ch, err := p.borrow(conn, key)
		if err != nil {
			return none, err
		}
		defer p.giveBack(ch)
		return none, ch.publish(ctx, key, &pub)
	})
	return err
}

// DeclareQueue makes a durable queue. If the broker turns it down, the error satisfies IsRefusal.
// When ctx ends it returns, and the queue may yet be made.
func (p *Publisher) DeclareQueue(ctx context.Context, name string, arguments amqp.Table) error {
	_, err := p.ask(ctx, func(spare *Spare) (Counts, error) { return spare.DeclareQueue(name, arguments) })
	return err
}

// Inspect asks about a queue and changes nothing.
func (p *Publisher) Inspect(ctx context.Context, name string) (Counts, error) {
	return p.ask(ctx, func(spare *Spare) (Counts, error) { return spare.Inspect(name) })
}

// ask stays off the consumers' connections, which a call that hangs would close. Under a limit on
// channels it cannot: there is one spare channel then, and an alarm must not be able to hold it up.
func (p *Publisher) ask(ctx context.Context, call func(*Spare) (Counts, error)) (Counts, error) {
	conn, err := p.conn(ctx)
	if err != nil {
		return Counts{}, err
	}
	if p.pool.channelLimit.isKnown() {
		conn = cmp.Or(p.pool.firstShared(), conn)
	}
	return runDetached(ctx, p.asking, func() (counts Counts, err error) {
		err = conn.WithSpare(func(spare *Spare) (err error) {
			counts, err = call(spare)
			return err
		})
		return counts, err
	})
}

// runDetached waits for call or for the end of ctx. The library cannot interrupt a call, so it
// runs in a goroutine that may outlive ctx. The capacity of turns bounds those goroutines.
func runDetached[T any](ctx context.Context, turns chan struct{}, call func() (T, error)) (none T, _ error) {
	select {
	case turns <- struct{}{}:
	case <-ctx.Done():
		return none, ctx.Err()
	}
	var value T
	outcome := make(chan error, 1)
	go func() {
		defer func() { <-turns }()
		var err error
		value, err = call()
		outcome <- err
	}()
	select {
	case err := <-outcome:
		return value, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
