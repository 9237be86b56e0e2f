package recovery

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/engine"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pool"
)

// outset is how things stood when a session asked for its first consumer.
type outset struct {
	began   time.Time // zero if it has not asked
	backlog int
}

// noteInterruption is for a session that ends by no choice of ours. Neither a delivery nor a new
// subscription shows that the queue works, so what counts is whether a message was settled.
func (l *loop) noteInterruption(s *session, cause error) {
	if s.outset.began.IsZero() || l.isPaused() || l.watch.Standby() {
		return
	}
	l.Engine.UpdateFlow()
	flow := l.Engine.Flow()
	delivered := !flow.LastDelivery.Before(s.outset.began)
	backlog := l.known.link.Backlog
	mayHaveWaited := backlog != nil && *backlog > 0 || backlog == nil && pool.IsFatal(cause)
	if !delivered && !mayHaveWaited {
		return
	}
	ended := engine.Interruption{NothingSettled: !flow.LastSettled.After(s.outset.began), Shortfall: !delivered || pool.IsFatal(s.conn.Err())}
	if s.sub != nil && mayHaveWaited {
		sample := s.sub.Sample()
		ended.Shortfall = ended.Shortfall || s.handedOver+sample.Deliveries < uint64(min(sample.Prefetch, s.outset.backlog))
	}
	l.Engine.NoteInterruption(ended)
	if !ended.NothingSettled || flow.Holding.Active() {
		l.progress.Reset()
		return
	}
	l.progress.Lost(l.health(), health.LostSubscription{Began: s.outset.began, Ended: time.Now(), Backlog: s.outset.backlog, Cause: describeLoss(s, cause)})
	// A message that the broker fails to send ends the whole connection, and would again and again.
	if lost := s.conn.Err(); !delivered && pool.IsFatal(lost) {
		l.lease.Blame(lost)
		if l.supervisor.routineLogs.Allow() {
			l.log.Warn("a subscription has ended before its first message", "error", describeLoss(s, cause))
		}
	}
}

func describeLoss(s *session, cause error) string {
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
func (l *loop) noteProgress(s *session, sample health.Sample) {
	empty := sample.Ready == 0 && sample.Unacked+sample.Earlier == 0 && sample.Consumers > 0
	if empty || l.Engine.Flow().NotDue {
		l.progress.Reset()
	}
	l.progress.Lasted(l.health(), time.Since(s.outset.began))
}

// forgetStalls is for when something else explains the lack of progress: a pause, a refusal or an outage.
func (l *loop) forgetStalls() {
	l.watch.Forget()
	l.progress.Reset()
}
