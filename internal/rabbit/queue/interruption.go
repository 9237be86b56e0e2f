package queue

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/queue/stall"
)

// firstConsume is how things stood when a session asked for its first consumer.
type firstConsume struct {
	at      time.Time // zero if it has not asked
	backlog int
}

// noteInterruption is for a session that ends by no choice of ours. Neither a delivery nor a new
// subscription shows that the queue works, so what counts is whether a message was settled.
func (s *session) noteInterruption(cause error) {
	began := s.firstConsume.at
	if began.IsZero() || s.loop.IsPaused() || s.stalls.Standby() {
		return
	}
	s.engine.UpdateFlow()
	flow := s.engine.Flow()
	delivered := !flow.LastDelivery.Before(began)
	backlog := s.link.Backlog
	mayHaveWaited := backlog != nil && *backlog > 0 || backlog == nil && pool.IsFatal(cause)
	if !delivered && !mayHaveWaited {
		return
	}
	connErr := s.conn.Err()
	ended := interruption{nothingSettled: !flow.LastSettled.After(began), shortfall: !delivered || pool.IsFatal(connErr)}
	if s.sub != nil && mayHaveWaited {
		expected := min(s.sub.prefetch, s.firstConsume.backlog)
		ended.shortfall = ended.shortfall || s.replacedDeliveries+s.sub.deliveries.Load() < uint64(expected)
	}
	s.subscriber.noteInterruption(ended)
	if !ended.nothingSettled || flow.Holding.Active() || flow.OfPausedKeys > 0 {
		s.progress.Reset()
		return
	}
	s.progress.Lost(s.loop.Health(), health.LostSubscription{
		Began: began, Ended: time.Now(), Backlog: s.firstConsume.backlog, Cause: s.describeLoss(cause),
	})
	// A message that the broker fails to send ends the whole connection, and would again and again.
	if !delivered && pool.IsFatal(connErr) {
		s.lease.Blame(connErr)
		if s.broker.routineLogs.Allow() {
			s.loop.Log.Warn("a subscription has ended before its first message", "error", s.describeLoss(cause))
		}
	}
}

func (s *session) describeLoss(cause error) string {
	lost := s.conn.Err()
	switch {
	case lost == nil:
		return pool.Describe(cause)
	case pool.Code(lost) == amqp.InternalError:
		return "connection lost: " + pool.Describe(lost) + ", as when a queue has a message that the broker cannot send by AMQP 0-9-1"
	default:
		return "connection lost: " + pool.Describe(lost)
	}
}

// noteProgress takes the answer to a probe.
func (s *session) noteProgress(sample stall.Sample) {
	empty := sample.Ready == 0 && sample.Unacked+sample.Earlier == 0 && sample.Consumers > 0
	if empty || s.engine.Flow().NotDue {
		s.progress.Reset()
	}
	s.progress.Lasted(s.loop.Health(), time.Since(s.firstConsume.at))
}

// forgetStalls is for when something else explains the lack of progress: a pause, a refusal or an outage.
func (s *Connector) forgetStalls() {
	s.stalls.Forget()
	s.progress.Reset()
}
