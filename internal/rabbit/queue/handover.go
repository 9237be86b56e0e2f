package queue

import (
	"errors"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/pool"
)

// refresh swaps a consumer that the broker may have lost for a new one, and returns no message
// to the broker. The new one starts first, except where that could upset the order.
func (s *session) refresh() error {
	s.loop.Log.Debug("refreshing a quiet subscription", "tag", s.tag)
	traits := s.traits()
	switch {
	case s.sub.Ordered() != s.settings.Ordered():
		return nil // it is about to be replaced
	case traits.SingleActive:
		return s.handOver()
	case !s.sub.Ordered():
		if err := s.handOver(); !errors.Is(err, pool.ErrNoChannel) {
			return err
		}
		return s.replaceConsumer()
	case traits.Type == config.TypeClassic || traits.MayAutoDelete:
		// On one channel, delivery tags give the order of what both consumers get. On two channels, nothing does.
		return s.replaceConsumer()
	case s.sub.acker.Unacked() == 0:
		// At a cancel, a quorum queue takes back what is on its way, and sends it after later messages.
		return errEndSession
	default:
		return nil
	}
}

// replaceConsumer starts a new consumer on the session's channel, and cancels the old one.
func (s *session) replaceConsumer() (err error) {
	tag := s.vhost.NewTag(s.name)
	s.loop.Work(func() { err = s.consumer.Replace(tag) })
	if err != nil {
		return err
	}
	s.tag = tag
	s.loop.Meter.Subscribed()
	s.noteNewConsumer()
	return nil
}

// handOver moves the session to a new channel and consumer. The old channel stays open until its messages are settled.
func (s *session) handOver() (err error) {
	var next consumerChannel
	s.loop.Work(func() { next.channel, err = s.conn.Channel() })
	if err != nil {
		return err
	}
	if err := s.consume(&next); err != nil {
		s.loop.Work(next.close)
		return err
	}
	old := s.consumerChannel
	s.consumerChannel = next
	s.replacedDeliveries += old.sub.deliveries.Load()
	if old.sub.Ordered() {
		// It is the single active consumer. A cancel would let the next one overtake what has just arrived.
		old.sub.release()
	} else {
		s.loop.Work(func() { err = old.consumer.Cancel() })
	}
	s.replaced.Go(func() {
		go old.releaseWith(s.ended)
		old.close()
	})
	s.noteNewConsumer()
	return err
}

// releaseWith keeps a replaced channel from working off its messages after its session has ended, or after it is lost.
func (c consumerChannel) releaseWith(sessionEnded <-chan struct{}) {
	select {
	case <-sessionEnded:
		c.sub.Retire()
		<-c.channel.Closed()
	case <-c.channel.Closed():
	}
	c.sub.release()
}

func (s *session) noteNewConsumer() {
	sample := s.sub.sample()
	s.subscribed = sample.At
	if s.traits().SingleActive {
		s.link.Subscribed = sample.At // it may be a standby from now on
	}
	s.stalls.Refreshed(sample)
}
