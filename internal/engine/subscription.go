package engine

import (
	"context"
	"iter"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/rabbit/acker"
	"amqp-supervisor/internal/rabbit/settle"
	"amqp-supervisor/internal/rabbit/stored"
)

// Subscription is the deliveries of one channel.
type Subscription struct {
	d           *Engine
	channel     acker.Channel
	acker       *acker.Acker
	prefetch    int
	orderBy     string
	began       time.Time
	ended       chan struct{}
	drained     context.Context
	markDrained context.CancelFunc
	released    context.Context
	cancel      context.CancelFunc
	burst       *burst // nil where the order is not restored

	// Guarded by d.mu.
	hasEnded   bool
	isRetiring bool
	isReleased bool
	unacked    int
	inFlight   int // messages in requests
	deliveries uint64
}

// Attach starts on a channel's deliveries, whose large bodies are in inbox. The caller must Drain the subscription.
func (d *Engine) Attach(ch acker.Channel, deliveries iter.Seq[*amqp.Delivery], prefetch int, inbox *memlimit.Inbox) *Subscription {
	d.mu.Lock()
	defer d.mu.Unlock()
	q := d.queue()
	s := &Subscription{
		d: d, channel: ch, acker: acker.New(ch, settle.AckGroup(q, prefetch, d.prefetch.feeds)), prefetch: prefetch, orderBy: q.OrderBy,
		began: time.Now(), ended: make(chan struct{}),
	}
	s.drained, s.markDrained = context.WithCancel(context.Background())
	s.released, s.cancel = context.WithCancel(context.Background())
	d.subscriptions = append(d.subscriptions, s)
	if d.sequence != nil {
		s.burst = d.sequence.begin(prefetch)
	}
	d.prefetch.subscribed, d.prefetch.quietMisses, d.prefetch.nextQuietAt, d.pace.quietUntil = prefetch, 0, time.Time{}, time.Time{}
	if d.traits.CountsReturns() {
		time.AfterFunc(arrivalTime, d.signalChange)
	}
	go func() {
		closing := false
		for raw := range deliveries {
			body, open := inbox.Take(raw.DeliveryTag)
			if closing = !open; closing {
				break
			}
			s.receive(raw, body)
		}
		if closing || ch.IsClosed() {
			s.Release()
		}
		d.update(func(time.Time) {
			s.hasEnded = true
			close(s.ended)
			s.noteIfDrained()
		})
	}()
	return s
}

// Ended is closed when no more deliveries will come.
func (s *Subscription) Ended() <-chan struct{} { return s.ended }

// Sample holds the subscription's part of a sample.
func (s *Subscription) Sample() health.Sample {
	s.d.mu.Lock()
	defer s.d.mu.Unlock()
	return health.Sample{At: time.Now(), Deliveries: s.deliveries, Unacked: s.acker.Unacked(), Earlier: s.d.ledger.total - s.unacked, Prefetch: s.prefetch}
}

// Release gives up every message that is not in a request or being settled, and takes no more.
func (s *Subscription) Release() { s.d.update(s.release) }

// Revoke is Release after the broker has cancelled the consumer. It may have taken the messages
// back, as RabbitMQ 4.3 does at the consumer timeout, so none is copied any more.
func (s *Subscription) Revoke() {
	s.acker.Revoke()
	s.Release()
}

// isLostFor reports whether a result can no longer be acted on. An ack is worth a try on any open channel.
func (s *Subscription) isLostFor(result *delivery.Result) bool {
	if result.Outcome == delivery.Ack {
		return s.channel.IsClosed()
	}
	return s.acker.IsLost()
}

// Retire is Release at the first moment that none of its messages is in a request. The channel
// cannot close before that, so its other messages go on meanwhile.
func (s *Subscription) Retire() {
	s.d.update(func(now time.Time) {
		s.isRetiring = true
		s.releaseIfRetired(now)
	})
}

func (s *Subscription) releaseIfRetired(now time.Time) {
	if s.isRetiring && s.inFlight == 0 {
		s.release(now)
	}
}

func (s *Subscription) release(now time.Time) {
	d := s.d
	if s.acker.IsLost() {
		// The broker has these again, and may deliver them before their requests end.
		for e := range d.ledger.in(sending) {
			if e.sub == s {
				d.memory.rememberAll(e, d.queue().Prefetch)
			}
		}
	}
	if s.isReleased {
		return
	}
	s.isReleased = true
	s.cancel()
	if s.burst != nil {
		s.burst.release(s.prefetch, s.unacked)
	}
	d.ledger.dropBeforeTheirTurn(s)
	for _, e := range slices.Collect(d.ledger.in(ready, readyAlone, undecided, delayed, oversized)) {
		if e.sub != s {
			continue
		}
		if e.state == undecided {
			d.judgeWithoutEvidence(e, now)
		} else {
			d.returnToBroker(e, now)
		}
	}
	s.noteIfDrained()
}

// Drain waits until the subscription is released or has ended, its last messages are settled,
// and their acks are sent. The channel may then be closed.
func (s *Subscription) Drain() {
	<-s.drained.Done()
	s.cancel()
	s.acker.Close()
}

func (s *Subscription) noteIfDrained() {
	if s.unacked == 0 && (s.isReleased || s.hasEnded) {
		s.markDrained()
		s.d.subscriptions = slices.DeleteFunc(s.d.subscriptions, func(other *Subscription) bool { return other == s })
	}
}

// releaseLost is for a redelivery, which can arrive before the end of the channel that had the
// message is noticed. What is known of the message has to be in memory by then.
func (s *Subscription) releaseLost(now time.Time) {
	for _, other := range slices.Clone(s.d.subscriptions) {
		if other != s && !other.isReleased && other.acker.IsLost() {
			other.release(now)
		}
	}
}

func (s *Subscription) receive(raw *amqp.Delivery, body *memlimit.Body) {
	d, now := s.d, time.Now()
	setup := d.setup.Load()
	e := &entry{sub: s, tag: raw.DeliveryTag, arrived: now}
	e.Message.Message = stored.FromDelivery(setup.Name, raw)
	e.key = orderKey(s.orderBy, &e.Message.Message)
	// The results are kept, so that this work is done outside the lock.
	if d.room.share != nil {
		d.weigh(e, body, setup)
	}
	if setup.Batched() {
		setup.batchSize(e)
		e.charge(cap(e.Encoded.Start))
	}
	if s.burst != nil || e.Redelivered || e.parked {
		e.fingerprint()
	}

	d.mu.Lock()
	defer d.unlockAndLog()
	if s.isReleased {
		e.free()
		return
	}
	if d.room.share != nil && !d.room.neverFits(e) && d.room.note(e.weighs()) {
		d.signalChange()
	}
	if raw.Redelivered && len(d.subscriptions) > 1 {
		s.releaseLost(now)
	}
	s.acker.Expect(e.tag)
	s.deliveries++
	d.activity.delivered(now, d.ledger.total == 0)
	if s.burst != nil {
		s.receiveInSequence(e, raw.Redelivered, now)
	} else {
		d.enqueue(e, now)
	}
	if d.slowStart.limit > 0 {
		s.noteArrival(raw.Redelivered)
	}
	d.schedule(now)
}

func orderKey(orderBy string, m *message.Message) string {
	if header, byHeader := strings.CutPrefix(orderBy, config.HeaderPrefix); byHeader {
		return m.Headers.Text(header)
	}
	if orderBy == config.OrderByRoutingKey {
		return m.RoutingKey
	}
	return ""
}

// Ordered reports whether it keeps messages of one key apart, as the config said when it began.
func (s *Subscription) Ordered() bool { return s.orderBy != "" }
