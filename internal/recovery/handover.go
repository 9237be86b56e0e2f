package recovery

import (
	"errors"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/pool"
)

// refresh swaps a consumer that the broker may have lost for a new one, and returns no message
// to the broker. The new one starts first, except where that could upset the order.
func (l *loop) refresh(s *session) error {
	l.log.Debug("refreshing a quiet subscription", "tag", s.tag)
	switch {
	case s.sub.Ordered() != l.applied.Ordered():
		return nil // it is about to be replaced
	case l.known.traits.SingleActive:
		return l.handOver(s)
	case !s.sub.Ordered():
		if err := l.handOver(s); !errors.Is(err, pool.ErrNoChannel) {
			return err
		}
		return l.replaceConsumer(s)
	case l.known.traits.Type == config.TypeClassic || l.known.traits.MayAutoDelete:
		// On one channel, tags give the order of what both consumers get. On two, nothing does.
		return l.replaceConsumer(s)
	case s.sub.Sample().Unacked == 0:
		// At a cancel, a quorum queue takes back what is on its way, and sends it after later messages.
		return errEndSession
	default:
		return nil
	}
}

// replaceConsumer starts a new consumer on the session's channel, and cancels the old one.
func (l *loop) replaceConsumer(s *session) (err error) {
	tag := l.VHost.NewTag(l.name)
	if l.work(func() { err = s.consumer.Replace(tag) }); err != nil {
		return err
	}
	s.tag = tag
	l.Meter.Subscribed()
	l.noteRefresh(s)
	return nil
}

// handOver moves the session to a new channel and consumer. The old channel stays open until
// its messages are settled.
func (l *loop) handOver(s *session) (err error) {
	old, next := s.intake, intake{}
	if l.work(func() { next.channel, err = s.conn.Channel() }); err != nil {
		return err
	}
	if err := l.consume(&next); err != nil {
		l.work(next.close)
		return err
	}
	s.intake = next
	s.handedOver += old.sub.Sample().Deliveries
	if old.sub.Ordered() {
		// It is the single active consumer. A cancel would let the next one overtake what has just arrived.
		old.sub.Release()
	} else {
		l.work(func() { err = old.consumer.Cancel() })
	}
	s.replaced.Go(func() {
		go func() {
			select {
			case <-s.ended:
				old.sub.Retire()
				<-old.channel.Closed()
			case <-old.channel.Closed():
			}
			old.sub.Release()
		}()
		old.close()
	})
	l.noteRefresh(s)
	return err
}

func (l *loop) noteRefresh(s *session) {
	sample := s.sub.Sample()
	s.subscribed = sample.At
	if l.known.traits.SingleActive {
		l.known.link.Subscribed = sample.At // it may be a standby from now on
	}
	l.watch.Refreshed(sample)
}
