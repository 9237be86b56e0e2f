package deadletter

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/stored"
)

const (
	maxBatchSize = 256
	// What an ack costs the broker grows with what its channel has unacked, so a long queue is read on several.
	maxUnackedPerChannel = 1024
	maxExtraChannels     = 128
	// RabbitMQ 3 takes a closed channel's messages back in order only from up to 32 consumers. Two batches are always on their way.
	maxKeepersPerChannel = 30
	// After this long without a delivery, the reader asks whether any is to come.
	idleTime = 200 * time.Millisecond
	// It gives up on a queue that has letters and delivers none for this long.
	stallTime = 15 * time.Second
)

var (
	errStalled = errors.New("the queue has messages but delivers none; it may have lost its majority")
	errDeleted = errors.New("the queue was deleted")
)

// reader takes a queue's messages in batches, so that few bodies are in memory however many stay
// unacked. Each batch comes from a new consumer, whose prefetch is the batch's size. That starts
// before the one before it is cancelled, so other replicas always see a consumer, and wait.
type reader struct {
	conn   connection
	queue  string
	memory *jobMemory

	channels      []*readChannel // only the last gets deliveries
	extraChannels int            // how many more it may open
	consumer      *consumer      // nil before the first batch, and after stopConsuming
	nextBatchSize int

	bodies     map[*memlimit.Body]struct{} // the large ones that are not yet freed
	lastLoaded *memlimit.Body
}

type readChannel struct {
	channel
	unacked int
	keepers int // its consumers with messages that must return in order
}

func (ch *readChannel) isFull() bool {
	return ch.unacked > maxUnackedPerChannel || ch.keepers >= maxKeepersPerChannel
}

// consumer delivers one batch.
type consumer struct {
	ch         *readChannel
	prefetch   int
	deliveries <-chan amqp.Delivery
	cancel     func() error
	// delayedAcks wait until it is cancelled, since each would make the broker send another message.
	delayedAcks []uint64
	isKeeper    bool
}

// keepInOrder notes that a message will return when its channel closes, and must then be where it was.
func (h handle) keepInOrder() {
	if !h.consumer.isKeeper {
		h.consumer.isKeeper = true
		h.consumer.ch.keepers++
	}
}

// handle is what it takes to settle a delivery.
type handle struct {
	consumer *consumer
	tag      uint64
	body     *memlimit.Body // nil unless the body is large, and so is not in the delivery
}

type received struct {
	amqp.Delivery
	handle handle
}

func newReader(conn connection, first channel, queue string, memory *jobMemory) *reader {
	r := &reader{conn: conn, queue: queue, memory: memory, nextBatchSize: 1, bodies: map[*memlimit.Body]struct{}{}}
	r.addChannel(first)
	return r
}

func (r *reader) addChannel(ch channel) {
	ch.Divert(r.memory.share.NewInbox())
	r.channels = append(r.channels, &readChannel{channel: ch})
}

func (r *reader) newestChannel() *readChannel { return r.channels[len(r.channels)-1] }

// allowExtraChannels asks first, since the broker reveals a limit on channels only by closing the connection.
func (r *reader) allowExtraChannels(wanted int) {
	wanted = min(wanted, maxExtraChannels)
	if wanted > 1 && r.conn.CanOpenChannels(wanted) {
		r.extraChannels = wanted
	}
}

// counts asks the broker about the queue.
func (r *reader) counts() (pool.Counts, error) { return r.channels[0].Inspect(r.queue) }

// err says why one of the channels has ended, which has returned its letters to the queue.
func (r *reader) err() error {
	for _, ch := range r.channels {
		if err := ch.Err(); err != nil {
			return err
		}
	}
	return nil
}

// sync returns nil once the broker has read all acks, and has shown that every channel is still open.
func (r *reader) sync() error {
	for _, ch := range r.channels {
		if _, err := ch.Inspect(r.queue); err != nil {
			return err
		}
	}
	return nil
}

// request asks for the next batch, of at most wanted messages, and returns its size. The last message
// comes alone, since the acks of the last batch are delayed until the end.
func (r *reader) request(wanted int) (int, error) {
	if err := r.err(); err != nil {
		return 0, err
	}
	if err := r.replaceFullChannel(); err != nil {
		return 0, err
	}
	next := &consumer{ch: r.newestChannel(), prefetch: min(r.nextBatchSize, max(wanted-1, 1))}
	var err error
	next.deliveries, next.cancel, err = next.ch.Consume(r.queue, next.prefetch)
	if err != nil {
		return 0, err
	}
	previous := r.consumer
	r.consumer = next
	if previous != nil {
		if err := previous.cancel(); err != nil {
			return 0, err
		}
		previous.sendDelayedAcks()
	}
	return next.prefetch, nil
}

func (r *reader) replaceFullChannel() error {
	if r.extraChannels == 0 || !r.newestChannel().isFull() {
		return nil
	}
	ch, err := r.conn.OpenChannel()
	if errors.Is(err, pool.ErrNoChannel) {
		r.extraChannels = 0
		return nil
	}
	if err != nil {
		return err
	}
	r.addChannel(ch)
	r.extraChannels--
	return nil
}

// receive waits for the batch that was requested. If the queue runs empty, it stops consuming and returns what has come.
func (r *reader) receive() (batch []received, empty bool, _ error) {
	idle := time.NewTimer(idleTime)
	defer idle.Stop()
	largest := 1
	heardAt := time.Now()
	for len(batch) < r.consumer.prefetch {
		select {
		case d, open := <-r.consumer.deliveries:
			if !open {
				return nil, false, cmp.Or(r.err(), fmt.Errorf("%q: %w", r.queue, errDeleted))
			}
			next := r.accept(&d)
			batch = append(batch, next)
			largest = max(largest, next.memorySize())
			heardAt = time.Now()
		case <-idle.C:
			counts, err := r.counts()
			switch {
			case err != nil:
				return nil, false, err
			case counts.Ready == 0 && time.Since(heardAt) > 2*idleTime:
				rest, err := r.stopConsuming()
				return append(batch, rest...), true, err
			case time.Since(heardAt) > stallTime:
				return nil, false, fmt.Errorf("%q: %w", r.queue, errStalled)
			}
		}
		idle.Reset(idleTime)
	}
	r.nextBatchSize = max(min(2*r.nextBatchSize, r.memory.batchSize, r.memory.batchBytes/largest), 1)
	return batch, false, nil
}

func (r *reader) accept(d *amqp.Delivery) received {
	ch := r.consumer.ch
	ch.unacked++
	body := ch.TakeBody(d.DeliveryTag)
	if body != nil {
		r.bodies[body] = struct{}{}
	}
	return received{*d, handle{r.consumer, d.DeliveryTag, body}}
}

func (d *received) memorySize() int {
	size := len(d.Body) + stored.MemorySize(d.Headers)
	if d.handle.body != nil {
		size += d.handle.body.Size()
	}
	return size
}

// loadBody puts a large body into its delivery, until that is acked or left. A parked one is mapped,
// and only the latest stays resident, so a letter of any size can be read.
func (r *reader) loadBody(d *received) (err error) {
	if d.handle.body == nil {
		return nil
	}
	if r.lastLoaded != nil {
		r.lastLoaded.Evict()
	}
	r.lastLoaded = d.handle.body
	d.Body, err = d.handle.body.View()
	return err
}

// ack removes a message from the queue. Its body may not be used any more.
func (r *reader) ack(h handle) {
	r.freeBody(h)
	if h.consumer == r.consumer {
		h.consumer.delayedAcks = append(h.consumer.delayedAcks, h.tag)
	} else {
		h.consumer.ch.ack(h.tag)
	}
}

// ack names one message, so that it cannot cover another that is to stay.
func (ch *readChannel) ack(tag uint64) {
	ch.unacked--
	_ = ch.Ack(tag, false) // it fails only with the channel, which err and sync report
}

func (c *consumer) sendDelayedAcks() {
	for _, tag := range c.delayedAcks {
		c.ch.ack(tag)
	}
	c.delayedAcks = nil
}

func (r *reader) freeBody(h handle) {
	h.body.Free()
	delete(r.bodies, h.body)
}

// stopConsuming cancels the consumer, and returns what was still on its way.
func (r *reader) stopConsuming() (rest []received, _ error) {
	if err := r.consumer.cancel(); err != nil {
		return nil, err
	}
	for d := range r.consumer.deliveries {
		rest = append(rest, r.accept(&d))
	}
	r.consumer.sendDelayedAcks()
	r.consumer = nil
	return rest, nil
}

// flushAcks sends the delayed acks, and waits until the broker has all. Unless it may cancel the
// consumer first, they make the broker send more messages, which return when the channel closes.
func (r *reader) flushAcks(mayCancel bool) error {
	if r.consumer != nil && len(r.consumer.delayedAcks) > 0 {
		if !mayCancel {
			r.consumer.sendDelayedAcks()
		} else if _, err := r.stopConsuming(); err != nil {
			return err
		}
	}
	return r.sync()
}

// close returns the unacked messages to the queue.
func (r *reader) close() {
	for _, ch := range r.channels {
		ch.Close()
	}
	for body := range r.bodies {
		body.Free()
	}
}

// awaitReady is for after close. A quorum queue takes the messages back only after the close has
// been answered, and the next reader would miss them. It returns false if they are late.
func (r *reader) awaitReady(count int, patience time.Duration) bool {
	giveUp := time.Now().Add(patience)
	for time.Now().Before(giveUp) {
		counts, err := r.conn.Inspect(r.queue)
		// Another reader would have taken some of them again already.
		if err != nil || counts.Consumers > 0 || counts.Ready >= count {
			return true
		}
		time.Sleep(10 * time.Millisecond)
	}
	return false
}
