package queue

import (
	"context"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/stored"
)

// The broker deletes an auto-delete queue, with its messages, when its last consumer goes. So a queue
// that may be one is never left without a consumer by any choice of ours.

// A delivery that is on its way arrives within this time.
const deliveryTime = 100 * time.Millisecond

// placeholder is the consumer that stays while the queue has no subscription. AMQP has no consumer
// that takes nothing, so it holds one message, untouched.
type placeholder struct {
	conn      Conn // nil while there is none
	channel   Channel
	consumer  Consumer
	replaceAt time.Time // which keeps its message clear of the consumer timeout
	retryAt   time.Time // after a failure to get one
}

func (p *placeholder) exists() bool { return p.conn != nil && !p.channel.IsClosed() }
func (p *placeholder) mayTry() bool { return !time.Now().Before(p.retryAt) }

func (p *placeholder) close() {
	if p.conn != nil {
		p.channel.Close()
		p.conn.Release()
	}
}

// protectFromAutoDelete opens or replaces the placeholder if need be, and reports whether the queue will outlast its subscription.
func (s *Connector) protectFromAutoDelete() (safe bool) {
	now := time.Now()
	old := s.placeholder
	switch {
	case !s.traits().MayAutoDelete:
		s.dropPlaceholder()
		return true
	case old.exists() && now.Before(old.replaceAt), !old.mayTry():
		return old.exists()
	}
	next := placeholder{replaceAt: now.Add(min(s.loop.Health().ReconcileInterval, s.traits().ConsumerTimeout/2))}
	var isQuorum bool
	var err error
	s.loop.Work(func() { isQuorum, err = s.openPlaceholder(&next) })
	if err != nil {
		s.loop.Work(next.close)
		s.placeholder.retryAt = next.replaceAt
		s.loop.Log.Debug("no placeholder for a queue that may be auto-delete", "error", pool.Describe(err))
		// With no channel for another, a fresh delivery keeps the old one clear of the timeout.
		if old.exists() {
			s.loop.Work(func() { _ = requeueFirst(old.consumer) }) // an error means that it has ended
		}
		return old.exists()
	}
	s.dropPlaceholder()
	s.placeholder = next
	if isQuorum {
		s.found.Queue.Type = config.TypeQuorum // which is never auto-delete
		s.assess()
		s.dropPlaceholder()
	}
	return true
}

// openPlaceholder also reports whether its message has a delivery count, which only a quorum queue gives.
func (s *Connector) openPlaceholder(p *placeholder) (isQuorum bool, err error) {
	ctx, cancel := context.WithTimeout(s.loop.Context(), 5*time.Second)
	defer cancel()
	conn, err := s.lease.Conn(ctx)
	if err != nil {
		return false, err
	}
	if p.channel, err = conn.Channel(); err != nil {
		conn.Release()
		return false, err
	}
	p.conn = conn
	discard := s.engine.NewInbox()
	discard.Close()
	p.channel.Divert(discard)
	p.consumer, err = p.channel.Consume(s.name, s.vhost.NewTag(s.name), 1)
	if err != nil || s.traits().Type != "" {
		return false, err
	}
	first := p.consumer.Peek(deliveryTime)
	return first != nil && stored.ReturnsOf(first) > 0, nil
}

func requeueFirst(consumer Consumer) error {
	if consumer.Peek(deliveryTime) == nil {
		return nil
	}
	return consumer.Requeue()
}

// renewPlaceholder is for while the queue has no subscription.
func (s *Connector) renewPlaceholder() {
	if s.placeholder.exists() {
		s.protectFromAutoDelete()
	}
}

func (s *Connector) dropPlaceholder() {
	if old := s.placeholder; old.conn != nil {
		s.loop.Work(old.close)
		s.placeholder = placeholder{}
	}
}

// takeOverFromPlaceholder returns the placeholder's message and the new consumer's, so that an ordered
// queue is delivered from its head.
func (s *session) takeOverFromPlaceholder() (err error) {
	s.dropPlaceholder()
	s.loop.Work(func() { err = requeueFirst(s.consumer) })
	return err
}

// probeChannelLimit looks for a channel limit before the queue has a consumer. The broker closes a connection
// that passes one, which would delete the queue. That can take a second, so it brings counts, which may be nil, up to date.
func (s *session) probeChannelLimit(counts *pool.Counts) error {
	if !s.traits().MayAutoDelete {
		return nil
	}
	s.loop.Work(s.vhost.ProbeChannelLimit)
	return s.recount(counts)
}

// risksAutoDelete reports whether the consumer timeout may soon close the channel of the queue's last consumer.
func (s *subscription) risksAutoDelete() bool {
	traits := s.subscriber.traits.Load()
	margin := traits.ConsumerTimeout / 2
	return traits.MayAutoDelete && time.Since(s.began) >= margin && s.HasWaited(margin)
}
