package queue

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/engine"
	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/rabbit/acker"
	"amqp-supervisor/internal/rabbit/queue/stall"
	"amqp-supervisor/internal/rabbit/settle"
	"amqp-supervisor/internal/rabbit/stored"
)

// subscription is the deliveries of one channel. It implements engine.Source.
type subscription struct {
	*engine.Subscription
	subscriber *subscriber
	channel    acker.Channel
	acker      *acker.Acker
	restorer   *orderRestorer // nil where the order is not restored
	prefetch   int
	isLane     bool
	began      time.Time
	deliveries atomic.Uint64
	ended      chan struct{} // closed when no more deliveries will come
}

// forward hands the deliveries to the engine, until the consumer is cancelled or the channel closes.
func (s *subscription) forward(deliveries iter.Seq[*amqp.Delivery], inbox *memlimit.Inbox) {
	queue := s.subscriber.engine.Queue().Name
	closing := false
	for raw := range deliveries {
		body, open := inbox.Take(raw.DeliveryTag)
		if !open {
			closing = true
			break
		}
		s.acker.Expect(raw.DeliveryTag)
		s.deliveries.Add(1)
		delivery := engine.Delivery{Message: stored.FromDelivery(queue, raw), Tag: raw.DeliveryTag, Body: body, Requeued: raw.Redelivered}
		// What comes after a release says nothing about the next subscription's slow start.
		if s.receive(&delivery) && !s.isLane {
			s.subscriber.slowStart.noteDelivery(raw.Redelivered, s.acker)
		}
	}
	if closing || s.channel.IsClosed() {
		s.release()
	}
	s.End()
	close(s.ended)
	if s.isLane {
		s.subscriber.engine.SignalChange() // the session waits only for its own subscription to end
	}
}

func (s *subscription) hasEnded() bool {
	select {
	case <-s.ended:
		return true
	default:
		return false
	}
}

func (s *subscription) receive(d *engine.Delivery) (taken bool) {
	if s.restorer != nil {
		return s.restorer.receive(d)
	}
	return s.Receive(d)
}

// Ack implements engine.Source.
func (s *subscription) Ack(tag uint64) {
	s.acker.Ack(tag)
	s.noteSettled(tag)
}

// Settle implements engine.Source.
func (s *subscription) Settle(ctx context.Context, m engine.Unacked, disposition engine.Disposition) (receipt engine.Receipt, err error) {
	d := settle.Delivery{Message: m.Message, Settings: m.Settings, Parked: m.Parked, Released: m.Released, Acker: s.acker, Tag: m.Tag}
	if _, isRescue := disposition.(engine.Rescue); isRescue {
		receipt, err = s.rescue(ctx, d)
	} else {
		receipt, err = s.subscriber.settle(ctx, d, disposition, s.isShortOfPrefetch())
	}
	if err == nil {
		s.noteSettled(m.Tag)
	}
	return receipt, err
}

// settle carries a disposition out. RabbitMQ cannot move a message, so each is a confirmed publish and then an ack.
func (s *subscriber) settle(ctx context.Context, d settle.Delivery, disposition engine.Disposition, isShortOfPrefetch bool) (receipt engine.Receipt, err error) {
	switch disposition := disposition.(type) {
	case engine.RetryAfter:
		err = s.settler.Retry(ctx, d, disposition.Delay, isShortOfPrefetch)
		if settle.MustStay(err) {
			err = fmt.Errorf("%w: %w", engine.ErrRetryInPlace, err)
		}
	case engine.DeadLetter:
		receipt.DeadLettered, err = s.settler.DeadLetter(ctx, d, disposition.Failure)
	case engine.Reply:
		err = s.settler.Reply(ctx, d, disposition.Reply)
	case engine.Requeue:
		err = s.settler.Requeue(ctx, d, disposition.WithoutPriority)
	case engine.SetAside:
		receipt.InLane, err = s.setAside(ctx, d, disposition.Key)
	default:
		err = fmt.Errorf("a queue cannot settle a message by %T", disposition)
	}
	return receipt, err
}

var errNoLane = errors.New("no lane is being consumed")

func (s *subscriber) setAside(ctx context.Context, d settle.Delivery, key string) (inLane bool, err error) {
	lane, found := s.lanes.choose(key)
	if !found {
		return false, errNoLane
	}
	return s.settler.SetAside(ctx, d, d.Settings.Lane(lane))
}

// isShortOfPrefetch reports whether acks that are held back take places for which other messages probably wait.
func (s *subscription) isShortOfPrefetch() bool {
	return 4*s.acker.HeldBack() > s.prefetch && 4*s.acker.Unacked() > 3*s.prefetch
}

func (s *subscription) noteSettled(tag uint64) {
	if s.restorer != nil {
		s.restorer.noteSettled(tag)
	}
	wasFilled := s.deliveries.Load() >= uint64(s.prefetch)
	s.subscriber.slowStart.noteSettled(wasFilled)
}

// State implements engine.Source.
func (s *subscription) State() engine.SourceState {
	switch {
	case !s.acker.IsLost():
		return engine.Open
	case s.channel.IsClosed():
		return engine.Closed
	default:
		return engine.Revoked
	}
}

// sample is the subscription's part of a probe.
func (s *subscription) sample() stall.Sample {
	return stall.Sample{At: time.Now(), Deliveries: s.deliveries.Load(), Unacked: s.acker.Unacked(), Earlier: s.Counts().Others, Prefetch: s.prefetch}
}

// release gives up every message that is not in a request or being settled. They go back when the channel closes.
func (s *subscription) release() {
	s.Release()
	if s.restorer != nil {
		s.restorer.noteReleased()
	}
}

// revoke is release after the broker has cancelled the consumer. It may have taken the messages
// back, as RabbitMQ 4.3 does at the consumer timeout, so none is copied any more.
func (s *subscription) revoke() {
	s.acker.Revoke()
	s.release()
}

// drain waits until the subscription is released or has ended, its last messages are settled,
// and their acks are sent. The channel may then be closed.
func (s *subscription) drain() {
	s.Drain()
	s.acker.Close()
}
