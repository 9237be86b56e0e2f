package recovery

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/dispatch"
	"amqp-supervisor/internal/health"
	"amqp-supervisor/internal/pool"
)

var (
	errCancelled     = errors.New("the broker cancelled the consumer, as it does when the queue is deleted or its node goes down")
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
	for {
		err := l.awaitEvent(s, probe, upkeep)
		if err == nil {
			l.beat()
			err = l.keepCurrent(s)
		}
		// With no channel to spare for a hand-over, the old one has to go first.
		if errors.Is(err, errEndSession) || errors.Is(err, pool.ErrNoChannel) {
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
		return cmp.Or(s.consumer.Err(), errCancelled)
	case <-l.nudged:
		probe.Reset(l.recheckGap())
	case <-l.Dispatcher.Changed():
	case <-l.Copies.QueueLost():
		upkeep.start(waitAndDeadQueues)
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

// adoptSettings keeps the session through a reload, unless that changes what the queue is.
func (l *loop) adoptSettings(upkeep *upkeep) error {
	was, is := l.applied, l.settings.Load()
	if l.ctx.Err() != nil || !reflect.DeepEqual(was.plan.Queue, is.plan.Queue) ||
		was.Type != is.Type || was.OrderBy != is.OrderBy || was.SingleActiveConsumer != is.SingleActiveConsumer {
		return errEndSession
	}
	if l.applied = is; !reflect.DeepEqual(was.plan, is.plan) {
		upkeep.start(everything)
	}
	return nil
}

// keepCurrent brings the session in line with a pause, the prefetch that is wanted, and the lease.
func (l *loop) keepCurrent(s *session) error {
	if l.isPaused() != (s.sub == nil) && (s.sub == nil || l.canEnd()) || l.rejoinIfCalm(s) {
		return errEndSession
	}
	if s.sub == nil {
		return nil
	}
	switch s.sub.PrepareRenewal() {
	case dispatch.ReturnFirst:
		return errEndSession
	case dispatch.HandOver:
		return l.handOver(s)
	default:
		return nil
	}
}

// canEnd reports whether ending the session now would stop nothing. An ordered queue could not
// subscribe again until its requests had ended.
func (l *loop) canEnd() bool { return !l.applied.Ordered() || l.Dispatcher.SeekQuiet() }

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
	if s.sub == nil {
		return health.Wait, nil
	}
	l.order.others = max(counts.Consumers-1, 0)
	sample := s.sub.Sample()
	sample.Ready, sample.Consumers = counts.Ready, counts.Consumers
	return l.watch.Observe(l.health(), sample), nil
}

// probeBlind cannot tell a quiet queue from a lost consumer, so it refreshes both.
func (l *loop) probeBlind(s *session) health.Action {
	interval, flow := l.health().ReconcileInterval, l.Dispatcher.Flow()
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
	return errEndSession
}
