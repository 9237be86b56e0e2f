package deadletter

import (
	"context"
	"errors"
	"maps"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/definitions"
)

const (
	modelQueueName = "orders"
	modelDeadQueue = "orders.dead"
)

var errCrashed = errors.New("the connection is lost")

// modelBroker is a connection to a broker with a dead queue, and the queue that letters are replayed to.
// Acks and publishes take effect some time after their calls, so a crash may lose them.
type modelBroker struct {
	t        *testing.T
	dead     *modelQueue
	replayed []amqp.Publishing
	// replayRoom is how many messages the replayed-to queue takes before it nacks, or unlimited.
	replayRoom int
	// otherReaderUntil is when another consumer, which takes nothing, leaves the dead queue.
	otherReaderUntil time.Time
	// losesReturns has a closed channel's letters stay away, as they do for a while from a slow broker.
	losesReturns bool

	channels  []*modelChannel
	crashed   bool
	calls     int
	mostCalls int              // a command that makes more is taken to run for ever
	onCall    func(number int) // runs before the call has any effect
}

func (b *modelBroker) dial(context.Context, *config.Queue) (connection, error) {
	b.crashed = false
	b.channels = nil
	b.calls = 0
	return b, nil
}

// call starts each call to the broker, which meanwhile works off some of what it was sent.
func (b *modelBroker) call() error {
	b.calls++
	if b.onCall != nil {
		b.onCall(b.calls)
	}
	if b.calls == b.mostCalls {
		b.t.Error("the command does not end")
		b.crash()
	}
	if b.crashed {
		return errCrashed
	}
	for _, ch := range b.channels {
		if b.dead.random.IntN(4) == 0 {
			ch.applySome()
		}
		for len(ch.publishes) > 0 && time.Since(ch.publishes[0].sentAt) > 0 {
			ch.applyPublishes(1)
		}
	}
	return nil
}

// crash ends the connection. What was on its way may or may not have arrived.
func (b *modelBroker) crash() {
	b.crashed = true
	for _, ch := range b.channels {
		ch.applySome()
		ch.end()
	}
}

func (b *modelBroker) dispatch() {
	for _, ch := range b.channels {
		for _, c := range ch.consumers {
			for c.unacked < c.prefetch && b.dead.ready() > 0 {
				m := b.dead.dequeue()
				ch.lastTag++
				ch.unacked[ch.lastTag] = unackedMessage{m, c}
				c.unacked++
				c.deliveries <- b.dead.delivery(m, ch.lastTag)
			}
		}
	}
}

func (b *modelBroker) counts(queue string) pool.Counts {
	if queue != modelDeadQueue {
		return pool.Counts{Ready: len(b.replayed)}
	}
	counts := pool.Counts{Ready: b.dead.ready()}
	for _, ch := range b.channels {
		counts.Consumers += len(ch.consumers)
	}
	if time.Now().Before(b.otherReaderUntil) {
		counts.Consumers++
	}
	return counts
}

func (b *modelBroker) OpenChannel() (channel, error) {
	time.Sleep(time.Millisecond) // so that no two scans begin at the same moment
	if err := b.call(); err != nil {
		return nil, err
	}
	ch := &modelChannel{broker: b, openedAt: time.Now(), unacked: map[uint64]unackedMessage{}}
	b.channels = append(b.channels, ch)
	return ch, nil
}

func (b *modelBroker) Inspect(queue string) (pool.Counts, error) {
	if err := b.call(); err != nil {
		return pool.Counts{}, err
	}
	return b.counts(queue), nil
}

func (b *modelBroker) TypeOf(string) (string, error) {
	if b.dead.classic {
		return definitions.Classic, b.call()
	}
	return definitions.Quorum, b.call()
}

func (b *modelBroker) DeclareDeadQueue(*config.Queue) (pool.Counts, error) {
	return b.Inspect(modelDeadQueue)
}

func (b *modelBroker) Close() {
	for _, ch := range b.channels {
		if !ch.closed {
			b.t.Error("a channel was left open, and a borrowed connection would keep its letters")
		}
	}
}

func (b *modelBroker) HasStrictPriorities() bool { return b.dead.priorities == strictPriorities }

func (*modelBroker) CanOpenChannels(int) bool            { return true }
func (*modelBroker) CheckHeaders(*amqp.Publishing) error { return nil }
func (*modelBroker) CheckAlarm(context.Context) string   { return "" }
func (*modelBroker) Alarm() string                       { return "" }

type modelChannel struct {
	broker    *modelBroker
	openedAt  time.Time
	closed    bool
	consumers []*modelConsumer
	lastTag   uint64
	unacked   map[uint64]unackedMessage
	// refusing starts when the dead queue is found full, and lasts until it is down to 80% of its limit.
	refusing bool

	// On their way to the queue. Each list keeps its order, but an ack may overtake a publish.
	acks      []modelAck
	publishes []*modelPublish
}

type modelConsumer struct {
	deliveries        chan amqp.Delivery
	prefetch, unacked int
}

type unackedMessage struct {
	*modelMessage
	consumer *modelConsumer
}

type modelAck struct {
	tag      uint64
	multiple bool
}

type modelPublish struct {
	queue   string
	message amqp.Publishing
	sentAt  time.Time
	outcome error
}

func (ch *modelChannel) applySome() {
	random := ch.broker.dead.random
	ch.applyAcks(random.IntN(len(ch.acks) + 1))
	ch.applyPublishes(random.IntN(len(ch.publishes) + 1))
}

func (ch *modelChannel) applyAcks(count int) {
	for _, ack := range ch.acks[:count] {
		ch.settle(ack.tag)
		for tag := range ch.unacked {
			if ack.multiple && tag < ack.tag {
				ch.settle(tag)
			}
		}
	}
	ch.acks = ch.acks[count:]
	ch.broker.dispatch()
}

func (ch *modelChannel) settle(tag uint64) *modelMessage {
	m, isUnacked := ch.unacked[tag]
	if !isUnacked {
		ch.broker.t.Errorf("delivery tag %d is unknown, for which RabbitMQ closes the channel", tag)
		return &modelMessage{}
	}
	delete(ch.unacked, tag)
	m.consumer.unacked--
	return m.modelMessage
}

func (ch *modelChannel) applyPublishes(count int) {
	for _, p := range ch.publishes[:count] {
		p.outcome = ch.route(p)
		ch.broker.dispatch()
	}
	ch.publishes = ch.publishes[count:]
}

func (ch *modelChannel) route(p *modelPublish) error {
	b := ch.broker
	switch p.queue {
	case modelDeadQueue:
		ch.refusing = b.dead.isFull() || ch.refusing && b.dead.ready() > b.dead.maxLength*8/10
		if ch.refusing {
			return pool.ErrNacked
		}
		b.dead.enqueue(p.message)
	case modelQueueName:
		if len(b.replayed) == b.replayRoom {
			return pool.ErrNacked
		}
		b.replayed = append(b.replayed, p.message)
	default:
		return pool.ErrUnroutable
	}
	return nil
}

// roundTrip is a call with a reply, which the broker gives only after it has read the acks before it.
func (ch *modelChannel) roundTrip() error {
	if err := ch.broker.call(); err != nil {
		return err
	}
	ch.applyAcks(len(ch.acks))
	return ch.Err()
}

func (ch *modelChannel) Inspect(queue string) (pool.Counts, error) {
	if err := ch.roundTrip(); err != nil {
		return pool.Counts{}, err
	}
	return ch.broker.counts(queue), nil
}

func (ch *modelChannel) Publish(queue string, message amqp.Publishing) (func() error, error) {
	if err := ch.broker.call(); err != nil {
		return nil, err
	}
	p := &modelPublish{queue: queue, message: message, sentAt: time.Now()}
	ch.publishes = append(ch.publishes, p)
	return func() error {
		if err := ch.broker.call(); err != nil {
			return err
		}
		ch.applyPublishes(slices.Index(ch.publishes, p) + 1)
		return p.outcome
	}, nil
}

func (ch *modelChannel) Consume(_ string, prefetch int) (<-chan amqp.Delivery, func() error, error) {
	if err := ch.roundTrip(); err != nil {
		return nil, nil, err
	}
	// Acks make the broker send more than the prefetch, which the client library buffers.
	c := &modelConsumer{deliveries: make(chan amqp.Delivery, 2*prefetch), prefetch: prefetch}
	ch.consumers = append(ch.consumers, c)
	ch.broker.dispatch()
	return c.deliveries, func() error {
		if err := ch.roundTrip(); err != nil {
			return err
		}
		ch.consumers = slices.DeleteFunc(ch.consumers, func(other *modelConsumer) bool { return other == c })
		close(c.deliveries)
		return nil
	}, nil
}

func (ch *modelChannel) Ack(tag uint64, multiple bool) error {
	if err := ch.broker.call(); err != nil {
		return err
	}
	ch.acks = append(ch.acks, modelAck{tag, multiple})
	return nil
}

func (ch *modelChannel) Requeue(tag uint64) error {
	if err := ch.roundTrip(); err != nil {
		return err
	}
	ch.broker.dead.takeBack([]*modelMessage{ch.settle(tag)})
	ch.broker.dispatch()
	return nil
}

func (ch *modelChannel) Err() error {
	if ch.closed {
		return errCrashed
	}
	return nil
}

func (ch *modelChannel) Close() {
	if ch.roundTrip() == nil {
		ch.applySome()
		ch.end()
	}
}

func (ch *modelChannel) end() {
	if ch.closed {
		return
	}
	for _, c := range ch.consumers {
		close(c.deliveries)
	}
	var unacked []*modelMessage
	for _, tag := range slices.Sorted(maps.Keys(ch.unacked)) {
		unacked = append(unacked, ch.unacked[tag].modelMessage)
	}
	*ch = modelChannel{broker: ch.broker, closed: true}
	if !ch.broker.losesReturns {
		ch.broker.dead.takeBack(unacked)
	}
}

func (*modelChannel) Divert(*memlimit.Inbox)         {}
func (*modelChannel) TakeBody(uint64) *memlimit.Body { return nil }
