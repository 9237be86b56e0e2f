package sim

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/pool"
	rabbitqueue "amqp-supervisor/internal/rabbit/queue"
	"amqp-supervisor/internal/rabbit/settle"
	"amqp-supervisor/internal/rabbit/topology"
)

// connections is a Broker as the sources of one process see it.
type connections struct {
	*Broker
	process context.Context // nothing reaches the broker once this has ended
}

func (c connections) Publish(ctx context.Context, pub pool.Publication) error {
	if c.process.Err() != nil {
		return amqp.ErrClosed
	}
	return c.Broker.Publish(ctx, pub)
}

func (c connections) Lease(string) rabbitqueue.Lease {
	return &lease{broker: c.Broker, process: c.process}
}
func (c connections) NewPublisher() settle.Publisher  { return c }
func (connections) ConnectPublisher()                 {}
func (connections) Status() pool.Status               { return pool.Status{Connections: 1} }
func (connections) CheckAlarm(context.Context) string { return "" }
func (connections) ProbeChannelLimit()                {}
func (c connections) Open(string) rabbitqueue.VHost   { return c }
func (connections) Release()                          {}
func (connections) Close()                            {}

func (c connections) DialOrBorrow(ctx context.Context, job string) (rabbitqueue.Conn, error) {
	return c.Lease(job).Conn(ctx)
}

func (c connections) NewTag(string) (tag string) {
	c.locked(func() {
		c.tags++
		tag = strconv.Itoa(c.tags)
	})
	return tag
}

type lease struct {
	broker   *Broker
	process  context.Context
	isolated bool
}

func (*lease) Blame(error) bool { return false }
func (*lease) Release()         {}

func (l *lease) Isolate() bool {
	l.broker.note("isolate")
	l.isolated = true
	return true
}

func (l *lease) MayRejoin(wellSince time.Time) bool {
	return l.isolated && time.Since(wellSince) >= time.Minute
}

func (l *lease) Rejoin() {
	l.broker.note("rejoin")
	l.isolated = false
}

func (l *lease) Conn(context.Context) (c rabbitqueue.Conn, _ error) {
	if l.process.Err() != nil {
		return nil, amqp.ErrClosed
	}
	l.broker.locked(func() { c = leasedConn{l.broker, l.broker.conn} })
	return c, nil
}

type conn struct {
	context.Context
	cut context.CancelCauseFunc
}

func newConn() *conn {
	ctx, cut := context.WithCancelCause(context.Background())
	return &conn{ctx, cut}
}

type leasedConn struct {
	broker *Broker
	*conn
}

func (c leasedConn) Release()          { c.broker.note("release") }
func (leasedConn) Node() (string, int) { return "broker", 5672 }
func (c leasedConn) WithSpare(use func(topology.Declarer) error) error {
	return use(declarer{c.broker})
}

func (c leasedConn) Channel() (rabbitqueue.Channel, error) {
	c.broker.mu.Lock()
	defer c.broker.mu.Unlock()
	if err := c.Err(); err != nil {
		return nil, err
	}
	if c.broker.maxChannels > 0 && len(c.broker.channels) >= c.broker.maxChannels {
		return nil, pool.ErrNoChannel
	}
	ch := &channel{broker: c.broker, unacked: map[uint64]sent{}, closes: make(chan *amqp.Error, 1)}
	c.broker.channels = append(c.broker.channels, ch)
	return ch, nil
}

type declarer struct{ *Broker }

func (declarer) DeclareExchange(string, string, bool, bool, amqp.Table) error { return nil }
func (declarer) BindExchange(string, string, string, amqp.Table) error        { return nil }

// The model answers as a broker other than RabbitMQ would: only a declare shows what a queue is.
func (declarer) Version() string                  { return "" }
func (declarer) CanRefuse(string) bool            { return true }
func (declarer) Compare(string, pool.Shape) error { return pool.ErrCannotAsk }
func (declarer) AskType(string) error             { return pool.ErrCannotAsk }

func (d declarer) Inspect(name string) (pool.Counts, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.queues[name] == nil {
		return pool.Counts{}, &amqp.Error{Code: amqp.NotFound, Reason: "no queue", Server: true, Recover: true}
	}
	return d.queues[name].counts(), d.refusal
}

func (d declarer) Bind(string, string, string, amqp.Table) error {
	d.note("bind")
	return nil
}

func (d declarer) DeclareQueue(name string, arguments amqp.Table) (pool.Counts, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.refusal != nil {
		return pool.Counts{}, d.refusal
	}
	if d.queues[name] == nil {
		d.queues[name] = &queue{role: roleOf(name, arguments), arguments: arguments}
	}
	return d.queues[name].counts(), nil
}

// channel is guarded by its broker's lock.
type channel struct {
	broker     *Broker
	queue      *queue
	consumer   *consumer
	deliveries chan amqp.Delivery // nil once it is closed
	lastTag    uint64
	unacked    map[uint64]sent
	closed     bool
	closes     chan *amqp.Error
}

type sent struct {
	*stored
	to *consumer
}

type consumer struct {
	channel           *channel
	prefetch, unacked int
	offset            int64     // in a stream, of what it gets next
	opensAt           time.Time // it gets nothing of a stream before
}

func (c *consumer) send(m *stored) {
	ch := c.channel
	ch.lastTag++
	c.unacked++
	ch.unacked[ch.lastTag] = sent{m, c}
	headers := amqp.Table{}
	maps.Copy(headers, m.Headers)
	if ch.queue.arguments["x-queue-type"] == "quorum" {
		headers["x-delivery-count"] = m.returns
	}
	if ch.queue.role == isStream {
		headers[message.StreamOffsetHeader] = c.offset
	}
	ch.deliveries <- amqp.Delivery{
		DeliveryTag: ch.lastTag, Redelivered: m.returns > 0, Headers: headers, Priority: m.Priority, Timestamp: m.Timestamp, Body: m.Body,
	}
}

// call runs do under the lock, unless the channel is closed.
func (ch *channel) call(do func()) error {
	ch.broker.mu.Lock()
	defer ch.broker.mu.Unlock()
	if ch.closed {
		return amqp.ErrClosed
	}
	do()
	return nil
}

func (ch *channel) Closed() <-chan *amqp.Error { return ch.closes }
func (ch *channel) IsClosed() bool             { return ch.call(func() {}) != nil }
func (ch *channel) Close()                     { _ = ch.call(func() { ch.end(nil) }) }
func (ch *channel) Reject(tag uint64) error    { return ch.Ack(tag, false) }

func (ch *channel) Inspect(name string) (counts pool.Counts, err error) {
	err = ch.call(func() { counts = ch.broker.queues[name].counts() })
	return counts, err
}

func (ch *channel) Ack(tag uint64, multiple bool) error {
	return ch.call(func() {
		if _, known := ch.unacked[tag]; !known {
			panic("an ack names a tag that is not outstanding")
		}
		for other, m := range ch.unacked {
			if other == tag || multiple && other < tag {
				delete(ch.unacked, other)
				m.to.unacked--
				if ch.queue.role == holdsMessages {
					ch.broker.removeInstance(string(m.Body))
				}
			}
		}
		ch.queue.deliver()
	})
}

// Divert has nothing to do, since the simulation has no memory limit.
func (*channel) Divert(*memlimit.Inbox) {}

func (ch *channel) Consume(name, tag string, prefetch int) (rabbitqueue.Consumer, error) {
	return ch.ConsumeWith(name, tag, prefetch, nil)
}

func (ch *channel) ConsumeWith(name, _ string, prefetch int, arguments amqp.Table) (rabbitqueue.Consumer, error) {
	room := 2048 // more than any prefetch here
	if from := arguments[message.StreamOffsetHeader]; from == "first" || from == "last" {
		room = 2 * segmentSize // a survey takes one message, and there are thousands of them
		prefetch = min(prefetch, room)
	}
	deliveries := make(chan amqp.Delivery, room)
	return &subscription{ch: ch, deliveries: deliveries}, ch.call(func() {
		ch.queue, ch.deliveries = ch.broker.queues[name], deliveries
		ch.startConsumer(prefetch, ch.queue.startOffset(arguments))
	})
}

func (ch *channel) CatchUp() error {
	var opensAt time.Time
	err := ch.call(func() { opensAt = ch.consumer.opensAt })
	time.Sleep(time.Until(opensAt))
	return err
}

func (ch *channel) startConsumer(prefetch int, offset int64) {
	ch.consumer = &consumer{channel: ch, prefetch: prefetch, offset: offset}
	if delay := ch.broker.streamOpenTime; delay > 0 && ch.queue.role == isStream {
		ch.consumer.opensAt = time.Now().Add(delay)
		time.AfterFunc(delay, func() { ch.broker.locked(ch.queue.deliver) })
	}
	ch.queue.consumers = append(ch.queue.consumers, ch.consumer)
	ch.broker.events = append(ch.broker.events, "consume")
	ch.queue.deliver()
}

func (ch *channel) removeConsumer(c *consumer) {
	ch.queue.consumers = slices.DeleteFunc(ch.queue.consumers, func(other *consumer) bool { return other == c })
}

func (ch *channel) stopDeliveries() {
	if ch.deliveries != nil {
		ch.removeConsumer(ch.consumer)
		close(ch.deliveries)
		ch.deliveries = nil
	}
}

func (ch *channel) end(exception *amqp.Error) {
	b := ch.broker
	ch.closed, b.events = true, append(b.events, "close")
	b.channels = slices.DeleteFunc(b.channels, func(other *channel) bool { return other == ch })
	if exception != nil {
		ch.closes <- exception
	}
	close(ch.closes)
	ch.stopDeliveries()
	for _, tag := range slices.Sorted(maps.Keys(ch.unacked)) {
		ch.queue.takeBack(ch.unacked[tag].stored)
		b.events = append(b.events, "return")
	}
	if ch.queue != nil {
		ch.queue.deliver()
	}
}

type subscription struct {
	ch         *channel
	deliveries chan amqp.Delivery
	peeked     *amqp.Delivery
}

func (*subscription) Err() error { return nil }

// The model has no auto-delete queues, for which alone this is needed.
func (*subscription) Requeue() error { return errors.ErrUnsupported }

func (s *subscription) Widen(_ string, prefetch int) error { return s.replace(prefetch) }

func (s *subscription) Peek(patience time.Duration) *amqp.Delivery {
	select {
	case first, open := <-s.deliveries:
		if open {
			s.peeked = &first
		}
	case <-time.After(patience):
	}
	return s.peeked
}

func (s *subscription) Deliveries(yield func(*amqp.Delivery) bool) {
	if s.peeked != nil && !yield(s.peeked) {
		return
	}
	for d := range s.deliveries {
		if !yield(&d) {
			return
		}
	}
}

func (s *subscription) Cancel() error {
	return s.ch.call(func() {
		s.ch.broker.events = append(s.ch.broker.events, "cancel")
		s.ch.stopDeliveries()
		s.ch.queue.deliver()
	})
}

func (s *subscription) Replace(string) error { return s.replace(0) }

// replace keeps the prefetch if it is given 0.
func (s *subscription) replace(prefetch int) error {
	return s.ch.call(func() {
		old := s.ch.consumer
		s.ch.startConsumer(cmp.Or(prefetch, old.prefetch), old.offset)
		s.ch.removeConsumer(old)
		s.ch.broker.events = append(s.ch.broker.events, "cancel")
	})
}
