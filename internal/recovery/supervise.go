package recovery

import (
	"errors"
	"fmt"
	"reflect"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/engine"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/topology"
)

var (
	errQueueGone     = errors.New("the broker cancelled the consumer, as it does when the queue is deleted or its node goes down")
	errTimedOut      = errors.New("the broker cancelled the consumer of a queue that is still there, as RabbitMQ 4.3 does when a message stays unacked past the consumer timeout")
	errCancelled     = errors.New("the broker cancelled the consumer of a queue that is still there")
	errConsumerLost  = errors.New("the broker had lost the consumer, or sent it nothing")
	errChannelClosed = errors.New("the channel was closed")
	errEndSession    = errors.New("the session is to be replaced")
)

// supervise watches a session until it is lost, or should be replaced, which gives nil.
func (l *loop) supervise(s *session) error {
	// The first answer comes early: it is what ends a stall on an empty queue.
	probe := time.NewTimer(l.recheckGap())
	defer probe.Stop()
	upkeep := newUpkeep(l, s)
	defer upkeep.blameIfLost()
	upkeep.start(movingCounts)
	for {
		err := l.awaitEvent(s, probe, upkeep)
		if err == nil {
			l.assessIfNews()
			err = l.keepCurrent(s)
			l.beat()
		}
		// With no channel to spare for a hand-over, the old one has to go first, at a moment when that stops nothing.
		if errors.Is(err, pool.ErrNoChannel) {
			if err = nil; l.mayUnsubscribe(s, true) {
				return nil
			}
		}
		if errors.Is(err, errEndSession) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// awaitEvent deals with the next thing that happens.
func (l *loop) awaitEvent(s *session, probe *time.Timer, upkeep *upkeep) error {
	var ended <-chan struct{}
	if s.sub != nil {
		ended = s.sub.Ended()
	}
	select {
	case <-l.applied.current.Done():
		return l.adoptSettings(upkeep)
	case exception := <-s.channel.Closed():
		return closeError(exception)
	case <-ended:
		if s.channel.IsClosed() {
			return closeError(<-s.channel.Closed())
		}
		if err := s.consumer.Err(); err != nil {
			return err
		}
		return l.explainCancel(s)
	case <-l.nudged:
		probe.Reset(l.recheckGap())
	case <-l.Engine.Changed():
	case <-l.Copies.QueueLost():
		upkeep.start(movingCounts)
	case result := <-upkeep.results:
		return upkeep.finish(result)
	case <-probe.C:
		action, err := l.probe(s)
		if err != nil {
			return err
		}
		if action == health.Recheck {
			probe.Reset(l.recheckGap())
		} else {
			probe.Reset(l.untilTick())
		}
		if err := l.act(s, action); err != nil {
			return err
		}
		upkeep.startIfDue()
	}
	return nil
}

func closeError(exception *amqp.Error) error {
	if exception == nil {
		return errChannelClosed
	}
	return fmt.Errorf("the broker closed the channel: %w", exception)
}

// explainCancel asks whether the queue is still there, since a cancel does not say why it comes.
func (l *loop) explainCancel(s *session) (err error) {
	held := s.sub.Sample().Unacked
	s.sub.Revoke()
	s.revoked = true
	l.work(func() {
		err = s.conn.WithSpare(func(ch topology.Declarer) error {
			_, err := ch.Inspect(l.name)
			return err
		})
	})
	switch {
	case err != nil:
		return errQueueGone
	case held > 0:
		return errTimedOut
	default:
		return errCancelled
	}
}

// adoptSettings keeps the session through a reload. A config cannot change a queue that exists,
// so new arguments are only compared with it.
func (l *loop) adoptSettings(upkeep *upkeep) error {
	if l.ctx.Err() != nil {
		return errEndSession
	}
	was, wasFatal := l.applied, l.fatal != nil
	if l.adopt(); wasFatal || !reflect.DeepEqual(was.plan, l.applied.plan) {
		upkeep.start(everything)
	}
	l.assess()
	return nil
}

// keepCurrent brings the session in line with a pause, the order and prefetch that are wanted, and the lease.
func (l *loop) keepCurrent(s *session) error {
	l.known.link.Postponed = ""
	if l.wantsSubscription() == (s.sub == nil) && l.mayEndSession(s) || l.rejoinIfCalm(s) {
		return errEndSession
	}
	if s.sub == nil {
		l.renewPlaceholder()
		return nil
	}
	switch renewal := s.sub.PrepareRenewal(l.mayGetPlaceholder()); {
	case renewal == engine.ReturnFirst && l.keepQueue():
		return errEndSession
	case l.isPaused():
		if time.Since(s.subscribed) >= time.Second && l.Engine.Flow().InFlight == 0 {
			l.known.link.Postponed = "its consumer and messages stay here, since giving them up could lose messages"
		}
	case renewal == engine.Postponed:
		l.known.link.Postponed = "the new order_by waits until the messages here can be returned with no loss"
	case renewal == engine.HandOver:
		return l.handOver(s)
	}
	return nil
}

// wantsSubscription keeps a consumer through a pause where the queue would expire without one.
func (l *loop) wantsSubscription() bool {
	return !l.isPaused() || l.known.traits.Expires && l.Meter.Totals().Subscriptions > 0
}

func (l *loop) recheckGap() time.Duration {
	return min(l.health().ProbeInterval/4, 500*time.Millisecond)
}

// probe asks on the consumer's own channel, so an answer also shows that channel to be alive.
func (l *loop) probe(s *session) (health.Action, error) {
	if l.blind {
		return l.probeBlind(s), nil
	}
	var counts pool.Counts
	var err error
	if l.work(func() { counts, err = s.channel.Inspect(l.name) }); err != nil {
		return health.Wait, err
	}
	l.known.link.Backlog = &counts.Ready
	l.setTraits(l.known.traits)
	l.noteConsumers(s, counts.Consumers)
	if s.sub == nil {
		return health.Wait, nil
	}
	l.order.others = max(counts.Consumers-1, 0)
	sample := s.sub.Sample()
	sample.Ready, sample.Consumers = counts.Ready, counts.Consumers
	l.noteListing(s, &sample)
	l.noteProgress(s, sample)
	return l.watch.Observe(l.health(), sample), nil
}

// probeBlind cannot tell a quiet queue from a lost consumer, so it refreshes both.
func (l *loop) probeBlind(s *session) health.Action {
	interval, flow := l.health().ReconcileInterval, l.Engine.Flow()
	if s.sub != nil && flow.Unacked == 0 && time.Since(s.subscribed) >= interval && time.Since(flow.LastDelivery) >= interval {
		return health.Refresh
	}
	return health.Wait
}

func (l *loop) act(s *session, action health.Action) error {
	switch action {
	case health.Wait, health.Recheck:
		return nil
	case health.Refresh:
		return l.refresh(s)
	case health.Renew:
		l.log.Debug("renewing a subscription that may be lost", "tag", s.tag)
	case health.RepairChannel, health.RepairConnection:
		l.repair(s, action == health.RepairConnection)
	}
	l.noteInterruption(s, errConsumerLost)
	return errEndSession
}
