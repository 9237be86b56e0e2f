package queue

import (
	"errors"
	"fmt"
	"reflect"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/queue/stall"
	"amqp-supervisor/internal/rabbit/topology"
)

var (
	errQueueGone = errors.New("the broker cancelled the consumer, as it does when the queue is deleted or its node goes down")
	errCancelled = errors.New("the broker cancelled the consumer of a queue that is still there")
	errTimedOut  = fmt.Errorf("%w, as RabbitMQ 4.3 does when a message stays unacked past the consumer timeout", errCancelled)

	errChannelClosed = errors.New("the channel was closed")
	errEndSession    = errors.New("the session is to be replaced")
)

// Watch implements recovery.Session.
func (s *session) Watch() error {
	err := s.watch()
	s.blameOverrun(err)
	if errors.Is(err, errEndSession) {
		return nil
	}
	return err
}

func (s *session) watch() error {
	// The first probe comes early: its answer is what ends a stall on an empty queue.
	probe := time.NewTimer(s.recheckGap())
	defer probe.Stop()
	reconciler := newReconciler(s)
	defer reconciler.blameIfLost()
	reconciler.start(changedCounts)
	for {
		err := s.awaitEvent(probe, reconciler)
		if err == nil {
			s.assessIfNewReading()
			err = s.adjustSubscription()
			if err == nil {
				s.adjustLanes(reconciler)
			}
			s.loop.Beat()
		}
		if errors.Is(err, pool.ErrNoChannel) {
			// With no channel to spare for a hand-over, the old one has to go first, at a moment when that stops nothing.
			if s.prepareToUnsubscribe(true) {
				return errEndSession
			}
		} else if err != nil {
			return err
		}
	}
}

// awaitEvent deals with the next thing that happens.
func (s *session) awaitEvent(probe *time.Timer, reconciler *reconciler) error {
	var deliveriesEnded <-chan struct{}
	if s.sub != nil {
		deliveriesEnded = s.sub.ended
	}
	select {
	case <-s.settings.Current.Done():
		return s.reload(reconciler)
	case exception := <-s.channel.Closed():
		return closeError(exception)
	case <-deliveriesEnded:
		return s.explainEnd()
	case <-s.loop.Nudged():
		probe.Reset(s.recheckGap())
	case <-s.engine.Changed():
	case <-s.settler.QueueLost():
		reconciler.start(changedCounts)
	case result := <-reconciler.results:
		if err := reconciler.finish(result); err != nil {
			return err
		}
		s.observeLanes()
	case <-probe.C:
		action, err := s.probe()
		if err != nil {
			return err
		}
		if action == stall.Recheck || s.sub != nil && s.sub.IsClogged() {
			probe.Reset(s.recheckGap())
		} else {
			probe.Reset(s.loop.UntilTick())
		}
		if err := s.repair(action); err != nil {
			return err
		}
		s.recountActiveLanes()
		reconciler.startIfDue()
	}
	return nil
}

func closeError(exception *amqp.Error) error {
	if exception == nil {
		return errChannelClosed
	}
	return fmt.Errorf("the broker closed the channel: %w", exception)
}

// explainEnd says why the deliveries have ended. A cancel gives no reason, so it asks whether the queue is still there.
func (s *session) explainEnd() (err error) {
	if s.channel.IsClosed() {
		return closeError(<-s.channel.Closed())
	}
	if err := s.consumer.Err(); err != nil {
		return err
	}
	unacked := s.sub.acker.Unacked()
	s.sub.revoke()
	s.cancelled = true
	s.loop.Work(func() {
		err = s.conn.WithSpare(func(ch topology.Declarer) error {
			_, err := ch.Inspect(s.name)
			return err
		})
	})
	switch {
	case err != nil:
		return errQueueGone
	case unacked > 0:
		return errTimedOut
	default:
		return errCancelled
	}
}

// reload keeps the session. A config cannot change a queue that exists, so new arguments are only compared with it.
func (s *session) reload(reconciler *reconciler) error {
	if s.loop.Context().Err() != nil {
		return errEndSession
	}
	was := s.planned
	wasFatal := s.fatalRefusal != nil
	s.adoptSettings()
	if wasFatal || !reflect.DeepEqual(was, s.planned) {
		reconciler.start(wholeTopology)
	}
	s.assess()
	return nil
}

// adjustSubscription brings the session in line with a pause, the order and prefetch that are wanted, and the lease.
func (s *session) adjustSubscription() error {
	s.link.Postponed = ""
	isSubscribed := s.sub != nil
	if s.wantsSubscription() != isSubscribed && s.prepareToEnd() {
		return errEndSession
	}
	if s.rejoinIfCalm() {
		return errEndSession
	}
	if !isSubscribed {
		s.renewPlaceholder()
		return nil
	}
	renewal := s.sub.prepareRenewal(s.placeholder.mayTry())
	switch {
	case renewal == returnFirst && s.protectFromAutoDelete():
		return errEndSession
	case s.loop.IsPaused():
		if time.Since(s.subscribed) >= time.Second && s.engine.Flow().InFlight == 0 {
			s.link.Postponed = "its consumer and messages stay here, since giving them up could lose messages"
		}
	case renewal == postponed:
		s.link.Postponed = "the new order_by waits until the messages here can be returned with no loss"
	case renewal == handOver:
		return s.handOver()
	}
	return nil
}

// wantsSubscription keeps a consumer through a pause where the queue would expire without one.
func (s *Connector) wantsSubscription() bool {
	return s.hasTurn() && !s.loop.IsPaused() || s.traits().Expires && s.loop.Meter.Totals().Subscriptions > 0
}

// prepareToEnd gets ready to end the session at no risk to a message or to the queue. If it succeeds, the caller must end it.
func (s *session) prepareToEnd() bool {
	return s.sub == nil || s.prepareToUnsubscribe(s.sub.Ordered())
}

// prepareToUnsubscribe is prepareToEnd for a session with a subscription. nextWaits says that the next cannot start
// until this one's requests have ended. It then succeeds only at a moment with none in flight.
func (s *session) prepareToUnsubscribe(nextWaits bool) bool {
	if !s.sub.mayReturn(s.engine.Status()) || !s.placeholder.mayTry() {
		return false
	}
	if nextWaits && !s.engine.SeekQuiet() {
		return false
	}
	return s.protectFromAutoDelete()
}
