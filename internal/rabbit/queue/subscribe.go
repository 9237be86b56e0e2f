package queue

import (
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/queue/stall"
	"amqp-supervisor/internal/rabbit/topology"
)

// subscribe starts the session's first consumer. counts is nil for a user who may not ask for them.
func (s *session) subscribe(counts *pool.Counts) error {
	if err := s.probeChannelLimit(counts); err != nil {
		return err
	}
	if counts != nil && s.placeholder.exists() {
		counts.Consumers = max(counts.Consumers-1, 0)
	}
	if err := s.awaitRequeue(counts); err != nil {
		return err
	}
	// The last session may have ended between a delivery and the probe that would have shown it.
	if counts == nil || s.engine.Flow().LastDelivery.After(s.stalls.Stall().Since) {
		s.stalls.Forget()
	}
	before := stall.Sample{Consumers: 1} // a user who may not ask must assume another consumer
	if counts != nil {
		before = stall.Sample{Ready: counts.Ready, Consumers: counts.Consumers}
	}
	s.firstConsume = firstConsume{at: time.Now(), backlog: before.Ready}
	var err error
	switch {
	case s.placeholder.exists() && s.settings.Ordered() && !s.traits().SingleActive:
		err = s.consumeAfterFirst(s.takeOverFromPlaceholder)
	case s.mayBeginWithOne(counts) && s.prepareToLookAtFirst(counts):
		err = s.consumeAfterFirst(s.lookAtFirst)
	default:
		err = s.consume(&s.consumerChannel)
	}
	if err != nil {
		return err
	}
	s.dropPlaceholder()
	s.link.Subscribed = s.subscribed
	before.At = s.subscribed
	s.stalls.Subscribed(before)
	return nil
}

// mayBeginWithOne reports whether there may be a first message, and a prefetch of 1 to look at it costs nothing.
func (s *session) mayBeginWithOne(counts *pool.Counts) bool {
	// A wider prefetch then takes a new consumer, which would queue up behind a standby.
	mayLoseTurn := s.traits().SingleActive && (s.settings.Ordered() || counts == nil || counts.Consumers > 0)
	return (counts == nil || counts.Ready > 0) && !mayLoseTurn
}

// prepareToLookAtFirst finds out whether the prefetch depends on the first message: on how often it has been returned, or on its size.
func (s *session) prepareToLookAtFirst(counts *pool.Counts) (depends bool) {
	if s.traits().CountsReturns() {
		s.awaitDeliveryLimit()
	}
	// An ordered queue risks its order by a slow start, so it does that only where no copy can save its messages.
	if s.traits().CountsReturns() && (!s.settings.Ordered() || s.checkCopiesMayFail(counts)) {
		return true
	}
	return s.subscriber.needsSample()
}

// awaitDeliveryLimit gives the management API a moment to tell the real limit, which decides what happens to the first messages.
func (s *session) awaitDeliveryLimit() {
	if s.settings.Ordered() {
		// Other queues copy a message where a low limit is only feared. An ordered one cannot, so it has no other protection.
		s.loop.Work(func() { s.broker.Management.AwaitFirstOf(s.vhostName) })
	} else {
		s.loop.Work(s.broker.Management.AwaitFirst)
	}
	s.assessIfNewReading()
}

// checkCopiesMayFail looks for a full queue or an alarm.
func (s *session) checkCopiesMayFail(counts *pool.Counts) bool {
	t := s.traits()
	// A quorum queue that has been full refuses messages until a fifth of it is free.
	if t.Bounded && (counts == nil || t.MaxLength == topology.NoLimit || int64(counts.Ready) >= t.MaxLength*4/5) {
		return true
	}
	alarm := ""
	if s.planned.Publishes {
		s.loop.Work(func() { alarm = s.vhost.CheckAlarm(s.loop.Context()) })
	}
	return alarm != ""
}

// A standby gets no first delivery, so the wait for one has to end.
const firstDeliveryPatience = time.Second

// lookAtFirst learns how large the first message is, and whether it has been returned before.
func (s *session) lookAtFirst() error {
	var first *amqp.Delivery
	s.loop.Work(func() { first = s.consumer.Peek(firstDeliveryPatience) })
	s.subscriber.noteFirstSize(first, s.inbox)
	s.subscriber.noteFirstReturns(first)
	return nil
}

// consume starts a consumer on a channel, under a tag of its own.
func (s *session) consume(c *consumerChannel) error {
	prefetch := s.subscriber.updatePrefetch().wanted
	if err := s.startConsumer(c, prefetch); err != nil {
		return err
	}
	s.attach(c, prefetch)
	return nil
}

// consumeAfterFirst is consume on the session's channel, but takes only one message until handleFirst has dealt with it.
func (s *session) consumeAfterFirst(handleFirst func() error) (err error) {
	if err := s.startConsumer(&s.consumerChannel, 1); err != nil {
		return err
	}
	if err := handleFirst(); err != nil {
		return err
	}
	prefetch := s.subscriber.updatePrefetch().wanted
	if prefetch > 1 {
		s.tag = s.vhost.NewTag(s.name)
		s.loop.Work(func() { err = s.consumer.Widen(s.tag, prefetch) })
		if err != nil {
			return err
		}
	}
	s.attach(&s.consumerChannel, prefetch)
	return nil
}

func (s *session) startConsumer(c *consumerChannel, prefetch int) (err error) {
	if err := s.loop.Context().Err(); err != nil {
		return err // a consumer that ends at once would only cost its messages a return
	}
	c.tag = s.vhost.NewTag(s.name)
	c.inbox = s.engine.NewInbox()
	c.channel.Divert(c.inbox)
	s.loop.Work(func() { c.consumer, err = c.channel.Consume(s.name, c.tag, prefetch) })
	if err != nil {
		return fmt.Errorf("consuming: %w", err)
	}
	return nil
}

func (s *session) attach(c *consumerChannel, prefetch int) {
	c.subscribed = time.Now()
	c.sub = s.subscriber.attach(c.channel, c.consumer.Deliveries, prefetch, c.inbox)
	s.loop.Meter.Subscribed()
	s.loop.Log.Debug("subscribed", "tag", c.tag, "prefetch", prefetch)
}
