package queue

import (
	"errors"
	"time"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/queue/stall"
)

var errConsumerLost = errors.New("the broker had lost the consumer, or sent it nothing")

func (s *Connector) recheckGap() time.Duration {
	return min(s.loop.Health().ProbeInterval/4, 500*time.Millisecond)
}

// probe asks about the queue on the consumer's own channel, so an answer also shows that channel to be alive.
func (s *session) probe() (stall.Action, error) {
	if s.cannotInspect {
		if s.sub != nil {
			s.sub.NoteBacklog(0)
		}
		return s.probeWithoutAsking(), nil
	}
	var counts pool.Counts
	var err error
	s.loop.Work(func() { counts, err = s.channel.Inspect(s.name) })
	if err != nil {
		return stall.Wait, err
	}
	s.link.Backlog = &counts.Ready
	s.link.OtherConsumers = counts.Consumers
	if s.sub != nil || s.placeholder.exists() {
		s.link.OtherConsumers = max(counts.Consumers-1, 0)
	}
	s.setTraits(*s.traits()) // whether it is full depends on the backlog
	if counts.Consumers > 1 || counts.Consumers > 0 && s.sub == nil || s.stalls.Standby() {
		s.search.othersMayRetry = true
		s.search.othersMaySetAside = true
	}
	if s.sub == nil {
		return stall.Wait, nil
	}
	s.sub.NoteBacklog(counts.Ready)
	s.lastConsumer.others = max(counts.Consumers-1, 0)
	sample := s.sub.sample()
	sample.Ready = counts.Ready
	sample.Consumers = counts.Consumers
	s.addListing(&sample)
	s.noteProgress(sample)
	return s.stalls.Observe(s.loop.Health(), sample), nil
}

// probeWithoutAsking cannot tell a quiet queue from a lost consumer, so it refreshes both.
func (s *session) probeWithoutAsking() stall.Action {
	interval := s.loop.Health().ReconcileInterval
	flow := s.engine.Flow()
	if s.sub != nil && flow.Unacked == 0 && time.Since(s.subscribed) >= interval && time.Since(flow.LastDelivery) >= interval {
		return stall.Refresh
	}
	return stall.Wait
}

// addListing adds what the management API says of the session's consumer. A tag that it has never
// listed proves nothing: the list lags, and may leave out other users' consumers.
func (s *session) addListing(sample *stall.Sample) {
	if s.reading == nil || s.reading.Consumers == nil {
		return
	}
	active, listed := s.reading.Consumers[s.tag]
	if listed {
		s.listedTag = s.tag
	}
	sample.Active = active
	sample.Gone = !listed && s.listedTag == s.tag
}

// repair does what a probe calls for. Ending the session gives a new channel and tag.
func (s *session) repair(action stall.Action) error {
	switch action {
	case stall.Wait, stall.Recheck:
		return nil
	case stall.Refresh:
		return s.refresh()
	case stall.Renew:
		s.loop.Log.Debug("renewing a subscription that may be lost", "tag", s.tag)
	case stall.RepairChannel:
		s.reportRepair(false)
	case stall.RepairConnection:
		s.reportRepair(s.lease.Isolate())
	}
	s.noteInterruption(errConsumerLost)
	return errEndSession
}

func (s *session) reportRepair(newConnection bool) {
	s.loop.Meter.Repaired(newConnection)
	s.loop.Beat()
	step := "a new channel and tag"
	if newConnection {
		step = "a new connection of its own"
	}
	if s.broker.routineLogs.Allow() {
		s.loop.Log.Warn("repairing a stall with "+step, "reason", s.stalls.Stall().Reason, "old_tag", s.tag)
	}
}

// rejoinIfCalm gives up a connection of the queue's own. If it does, the caller must end the session.
func (s *session) rejoinIfCalm() bool {
	isTroubled := s.stalls.Stall().Active() || s.progress.Losses() > 0
	if isTroubled || !s.lease.MayRejoin(s.began) || !s.prepareToEnd() {
		return false
	}
	s.lease.Rejoin()
	s.loop.Log.Info("back on a shared connection")
	return true
}
