package pool

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/rabbit/errtext"
)

// MaxPublishes is how many messages one Sender may have on their way.
const MaxPublishes = 16

// MaxBulkPublishes is how many it may have besides those, if they are Bulk.
const MaxBulkPublishes = 512

// DirectReplyPrefix starts the routing keys that the broker takes for a requester's address.
const DirectReplyPrefix = "amq.rabbitmq.reply-to."

// Why a publish failed. After ErrUnconfirmed the message may yet arrive.
var (
	ErrUnroutable  = errors.New("no queue takes it")
	ErrNacked      = errors.New("the broker did not take the message; the queue may be full or without a leader")
	ErrUnconfirmed = errors.New("no confirm")
	ErrTooLarge    = errors.New("the message is too large")
)

// Publication is a message on its way to the broker.
type Publication struct {
	Exchange string // empty for the default one, on which Key is a queue's name
	Key      string
	Message  amqp.Publishing
	// Parked, if set, is the body, which Message then lacks.
	Parked *memlimit.Body
	// Optional accepts that the queue may be gone.
	Optional bool
	// Bulk is one of very many, which must not hold up the others.
	Bulk bool
	// SharesChannel has it take the channel of its exchange's other messages, whatever their keys.
	SharesChannel bool
	// Headroom is how many bytes the broker may yet add to the headers.
	Headroom int
}

func (pub *Publication) size() int {
	if pub.Parked != nil {
		return pub.Parked.Size()
	}
	return len(pub.Message.Body)
}

// route decides which channel it takes.
func (pub *Publication) route() route {
	if pub.SharesChannel && pub.Exchange != "" {
		return route{exchange: pub.Exchange}
	}
	return route{pub.Exchange, pub.Key}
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
	asking  chan struct{}                  // bounds the declares in progress
	// direct sends to direct reply-to addresses, on a separate connection. Requesters supply
	// those addresses, and RabbitMQ 3 closes the connection over a malformed one.
	direct *Publisher

	mu       sync.Mutex
	channels []*publishChannel
	sweepDue bool

	alarmCheck     sync.Mutex
	alarmCheckedAt time.Time
}

func newPublisher(pool *Pool, purpose string, use role) *Publisher {
	p := &Publisher{pool: pool, asking: make(chan struct{}, 1)}
	p.slot = sync.OnceValue(func() *connectionSlot {
		pool.mu.Lock()
		defer pool.mu.Unlock()
		p.started.Store(pool.startSlot(purpose, use))
		return p.started.Load()
	})
	return p
}

// Connect opens the connection ahead of the first message.
func (p *Publisher) Connect() { p.slot() }

// conn is the publisher's own connection or, where it cannot have one, a consuming one.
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
	if conn == nil && p.whyItBorrows() != nil {
		return p.pool.firstShared()
	}
	return conn
}

// whyItBorrows returns nil unless the publisher is to use a consuming connection.
func (p *Publisher) whyItBorrows() error {
	slot := p.started.Load()
	if slot == nil {
		return nil
	}
	failure := slot.lastFailure()
	// At a limit on connections, the publisher of direct replies does not borrow, since a malformed
	// address would close the consumers' connection. It takes that risk only during a move to another
	// cluster, where the old one could not be drained otherwise.
	if errtext.IsConnectionLimit(failure) && slot.role == forPublisher || p.pool.currentMismatch(failure) != nil {
		return failure
	}
	return nil
}

// Sender is one queue's use of the publisher. Each has its own bound on messages in flight, so that
// a queue whose copies are not confirmed holds up no other.
type Sender struct {
	*Publisher
	semaphore     chan struct{}
	bulkSemaphore chan struct{}
}

// NewSender returns a sender, which needs no closing.
func (p *Publisher) NewSender() *Sender {
	return &Sender{Publisher: p, semaphore: make(chan struct{}, MaxPublishes), bulkSemaphore: make(chan struct{}, MaxBulkPublishes)}
}

// Publish returns nil only once the broker has confirmed the message as routed, unless it is
// Optional. During an alarm it waits until that is over or ctx ends. After an error the
// message may yet arrive.
func (s *Sender) Publish(ctx context.Context, pub Publication) error {
	if pub.Bulk {
		return s.send(ctx, s.bulkSemaphore, pub)
	}
	if !pub.Optional || !strings.HasPrefix(pub.Key, DirectReplyPrefix) {
		return s.send(ctx, s.semaphore, pub)
	}
	// A malformed address fails every reply in progress on the connection. Only a reply that
	// fails three times is taken to be the malformed one, and dropped.
	for range 3 {
		if err := s.direct.send(ctx, s.semaphore, pub); Code(err) != amqp.InternalError {
			return err
		}
	}
	return nil
}

func (p *Publisher) send(ctx context.Context, semaphore chan struct{}, pub Publication) error {
	conn, err := p.conn(ctx)
	if err != nil {
		return err
	}
	if err := cmp.Or(conn.CheckHeaders(&pub.Message, pub.Headroom), conn.checkSize(pub.size())); err != nil {
		return err
	}
	_, err = runDetached(ctx, semaphore, func() (none struct{}, err error) {
		ch, err := p.borrow(conn, pub.route())
		if err != nil {
			return none, err
		}
		defer p.giveBack(ch)
		return none, ch.publish(ctx, &pub)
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
// runs in a goroutine that may outlive ctx. The capacity of semaphore bounds those goroutines.
func runDetached[T any](ctx context.Context, semaphore chan struct{}, call func() (T, error)) (none T, _ error) {
	select {
	case semaphore <- struct{}{}:
	case <-ctx.Done():
		return none, ctx.Err()
	}
	var value T
	outcome := make(chan error, 1)
	go func() {
		defer func() { <-semaphore }()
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
