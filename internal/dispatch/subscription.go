package dispatch

import (
	"context"
	"iter"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/delivery"
	"amqp-supervisor/internal/health"
	"amqp-supervisor/internal/message"
)

// Channel is where a subscription's messages are settled.
type Channel interface {
	Ack(tag uint64, multiple bool) error
	Reject(tag uint64) error
	IsClosed() bool
}

// Subscription is the deliveries of one consumer, on a channel that has had no other.
type Subscription struct {
	d        *Dispatcher
	channel  Channel
	acks     *acker
	prefetch int
	began    time.Time
	ended    chan struct{}
	drained  chan struct{}
	released context.Context
	cancel   context.CancelFunc

	// Guarded by d.mu.
	isReleased bool
	held       int
	deliveries uint64
	gathering  bool // its first redeliveries, into burst
	burst      []*item
	burstTimer *time.Timer
}

// Attach starts on a consumer's deliveries. The caller must Release and then Drain it.
func (d *Dispatcher) Attach(ch Channel, deliveries iter.Seq[*amqp.Delivery], prefetch int) *Subscription {
	s := &Subscription{
		d: d, channel: ch, acks: newAcker(ch, ackGroup(d.Queue, prefetch)), prefetch: prefetch, began: time.Now(),
		ended: make(chan struct{}), drained: make(chan struct{}), gathering: d.sequence != nil,
	}
	s.released, s.cancel = context.WithCancel(context.Background())
	go func() {
		for delivery := range deliveries {
			s.receive(delivery)
		}
		if ch.IsClosed() {
			s.Release()
		}
		close(s.ended)
	}()
	return s
}

// Ended is closed when no more deliveries will come.
func (s *Subscription) Ended() <-chan struct{} { return s.ended }

// Sample holds the subscription's part of a sample.
func (s *Subscription) Sample() health.Sample {
	s.d.mu.Lock()
	defer s.d.mu.Unlock()
	return health.Sample{At: time.Now(), Deliveries: s.deliveries, Unacked: s.held, Prefetch: s.prefetch}
}

// Release lets go of every message that is not in a request or being copied.
func (s *Subscription) Release() {
	s.d.mu.Lock()
	defer s.d.mu.Unlock()
	s.release()
	s.d.schedule(time.Now())
}

func (s *Subscription) release() {
	d := s.d
	if s.isReleased {
		return
	}
	s.cancel()
	idle := s.burst
	s.gathering, s.burst = false, nil
	collect := func(it *item) bool {
		if it.sub == s {
			idle = append(idle, it)
		}
		return it.sub == s
	}
	// Those behind a key go first, or letting its head go would move them up.
	for key, followers := range d.behind {
		d.behind[key] = slices.DeleteFunc(followers, collect)
	}
	s.held -= len(idle)
	d.flow.Held -= len(idle)
	idle = nil
	d.ready = slices.DeleteFunc(d.ready, collect)
	for _, it := range idle {
		d.handBack(it, time.Time{})
	}
	for it, pause := range d.waiting {
		if it.sub == s {
			pause.timer.Stop()
			delete(d.waiting, it)
			d.handBack(it, pause.due)
		}
	}
	s.isReleased = true
	if s.held == 0 {
		close(s.drained)
	}
}

// Drain waits until a released subscription's last messages are settled and their acks sent.
func (s *Subscription) Drain() {
	<-s.drained
	s.acks.close()
}

func (s *Subscription) receive(raw *amqp.Delivery) {
	d, now := s.d, time.Now()
	it := &item{Message: delivery.Message{Message: message.FromDelivery(d.Queue.Name, raw)}, sub: s, tag: raw.DeliveryTag, arrived: now}
	it.key = orderKey(d.Queue, &it.Message.Message)
	if d.Queue.Batched() {
		d.Sender.BatchSize(&it.Message) // encodes it, outside the lock
	}
	if d.sequence != nil {
		it.fingerprint() // hashes it, outside the lock
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	if s.isReleased {
		return
	}
	s.acks.expect(it.tag)
	if d.flow.Held == 0 && now.Sub(d.flow.LastActive) >= health.RunGap {
		d.flow.BusySince = now
	}
	d.flow.LastDelivery, d.flow.LastActive = now, now
	d.flow.Held++
	s.held++
	s.deliveries++
	if s.gathering {
		s.gather(it, raw.Redelivered, now)
	} else {
		d.enqueue(it, now)
	}
	d.schedule(now)
}

// enqueue puts a message behind its key, or admits it.
func (d *Dispatcher) enqueue(it *item, now time.Time) {
	if d.sequence != nil {
		d.sequence.add(it)
	}
	if d.Queue.Ordered() {
		if followers, atWork := d.behind[it.key]; atWork {
			d.behind[it.key] = append(followers, it)
			return
		}
		d.behind[it.key] = nil
	}
	d.admit(it, now)
}

// admit takes up a message whose turn has come.
func (d *Dispatcher) admit(it *item, now time.Time) {
	due := d.recallSetback(it)
	switch problem := it.Undecodable(); {
	case problem != "":
		answer := delivery.Result{Outcome: delivery.Dead, Reason: "a message cannot be decoded: " + problem}
		d.noteFailure(&answer, now, true)
		d.bury(it, &answer, now)
	case nearDeliveryLimit(d.Queue, it.Returns) && !d.Queue.RetriesInPlace():
		d.requeueCopy(it)
	case due.After(now):
		d.waitInPlace(it, due)
	default:
		d.ready = append(d.ready, it)
	}
}

// nearDeliveryLimit leaves a margin of ten returns, or half of a small limit.
func nearDeliveryLimit(q *config.Queue, returns int64) bool {
	limit := q.DeliveryLimit()
	return limit >= 0 && returns >= max(limit-10, (limit+1)/2, 1)
}

func orderKey(q *config.Queue, m *message.Message) string {
	if header, byHeader := strings.CutPrefix(q.OrderBy, config.OrderByHeaderPrefix); byHeader {
		return m.Headers.Text(header)
	}
	if q.OrderBy == config.OrderByRoutingKey {
		return m.RoutingKey
	}
	return ""
}

// letGo ends the dispatcher's part in a message, settled or not, and frees its key.
func (d *Dispatcher) letGo(it *item) {
	d.flow.Held--
	if it.sub.held--; it.sub.held == 0 && it.sub.isReleased {
		close(it.sub.drained)
	}
	if !d.Queue.Ordered() {
		return
	}
	followers := d.behind[it.key]
	if len(followers) == 0 {
		delete(d.behind, it.key)
		return
	}
	next := followers[0]
	followers[0] = nil
	d.behind[it.key] = followers[1:]
	d.admit(next, time.Now())
}
