package recovery

import (
	"errors"
	"fmt"
	"time"

	"amqp-supervisor/internal/health"
	"amqp-supervisor/internal/pool"
)

var (
	errCancelled     = errors.New("the broker cancelled the consumer, as it does when the queue is deleted or its node goes down")
	errChannelClosed = errors.New("the channel was closed")
)

// supervise watches a session until it is lost, or should be replaced, which gives nil.
func (q *queue) supervise(s *session) error {
	var ended <-chan struct{}
	if s.sub != nil {
		ended = s.sub.Ended()
	}
	// The first answer comes early: it is what ends a stall on an empty queue.
	probe := time.NewTimer(q.recheckGap())
	defer probe.Stop()
	upkeep := newUpkeep(q, s)
	defer upkeep.answerForLoss()
	for {
		select {
		case <-q.ctx.Done():
			return nil
		case exception := <-s.channel.Closed():
			if exception == nil {
				return errChannelClosed
			}
			return fmt.Errorf("the broker closed the channel: %w", exception)
		case <-ended:
			if !s.channel.IsClosed() {
				return errCancelled
			}
			ended = nil // the reason is on its way
			continue
		case <-q.nudged:
			probe.Reset(q.recheckGap())
		case <-q.dispatcher.Changed():
		case <-q.dispatcher.SidesLost():
			upkeep.start(sidesOnly)
		case result := <-upkeep.results:
			if err := upkeep.finish(result); err != nil {
				return err
			}
		case <-probe.C:
			action, err := q.probe(s)
			if err != nil || q.act(s, action) {
				return err
			}
			if action == health.Recheck {
				probe.Reset(q.recheckGap())
			} else {
				probe.Reset(q.untilTick())
			}
			upkeep.startIfDue()
		}
		q.beat()
		if q.isPaused() != (s.sub == nil) || s.sub != nil && s.sub.Outdated() || q.rejoinIfCalm(s) {
			return nil
		}
	}
}

func (q *queue) recheckGap() time.Duration {
	return min(q.settings().ProbeInterval/4, 500*time.Millisecond)
}

// probe asks on the consumer's own channel, so an answer also shows that channel to be alive.
func (q *queue) probe(s *session) (health.Action, error) {
	if q.blind {
		return q.probeBlind(s), nil
	}
	var counts pool.Counts
	var err error
	if q.work(func() { counts, err = s.channel.Inspect(q.cfg.Name) }); err != nil {
		return health.Wait, err
	}
	q.link.Backlog = &counts.Ready
	if s.sub == nil {
		return health.Wait, nil
	}
	q.order.others = max(counts.Consumers-1, 0)
	sample := s.sub.Sample()
	sample.Ready, sample.Consumers = counts.Ready, counts.Consumers
	return q.watch.Observe(q.settings(), sample), nil
}

// probeBlind cannot tell a quiet queue from a lost consumer, so it renews both.
func (q *queue) probeBlind(s *session) health.Action {
	interval, flow := q.settings().ReconcileInterval, q.dispatcher.Flow()
	if s.sub != nil && flow.Held == 0 && time.Since(s.began) >= interval && time.Since(flow.LastDelivery) >= interval {
		return health.Renew
	}
	return health.Wait
}

// act reports whether the action ends the session.
func (q *queue) act(s *session, action health.Action) bool {
	switch action {
	case health.Wait, health.Recheck:
		return false
	case health.Renew:
		q.log.Debug("renewing a quiet subscription", "tag", s.tag)
		return true
	case health.RepairChannel, health.RepairConnection:
	}
	moved := false
	if action == health.RepairConnection {
		moved = q.lease.Isolate()
	}
	q.meter.Repaired(moved)
	q.beat()
	step := "a new channel and tag"
	if moved {
		step = "a new connection of its own"
	}
	if q.supervisor.routineLogs.Allow() {
		q.log.Warn("repairing a stall with "+step, "reason", q.watch.Stall().Reason, "old_tag", s.tag)
	}
	return true
}

// isolation paces the way back to a shared connection, which may be what was wrong.
type isolation struct {
	calm     time.Duration
	rejoined time.Time
}

// rejoinIfCalm gives up a connection of the queue's own once all has been well for a while.
// If the trouble comes straight back, the next while is twice as long.
func (q *queue) rejoinIfCalm(s *session) bool {
	if !q.lease.Isolated() || q.watch.Stall().Holds() {
		return false
	}
	calm := q.settings().FailAfter
	if was := q.isolation; s.began.Sub(was.rejoined) < was.calm {
		calm = min(2*was.calm, 32*calm)
	}
	if time.Since(s.began) < calm {
		return false
	}
	q.isolation = isolation{calm, time.Now()}
	q.lease.Rejoin()
	q.log.Info("back on a shared connection")
	return true
}
