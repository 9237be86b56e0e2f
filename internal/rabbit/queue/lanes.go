package queue

import (
	"fmt"
	"time"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/topology"
)

// A lane is a queue in which fair_by sets messages aside. All are made at the first flood. A session
// consumes each that exists, on a channel of its own, for as long as it consumes the queue itself.
// Without fair_by, it consumes a lane only until that is empty.

// After a lane could not be consumed, the next try waits this long.
const laneRetryGap = 2 * time.Second

// lane is a session's consumer of one.
type lane struct {
	consumerChannel // zero while there is none
	name            string
	retryAt         time.Time
	failure         error // of the last try

	deliveries   uint64    // by the last count
	starvedSince time.Time // since when messages are ready, there is room for them, and none comes
}

// adjustLanes makes the lanes when they are first wanted, and gives each the consumer that it should have.
func (s *session) adjustLanes(reconciler *reconciler) {
	if s.sub == nil {
		return
	}
	if !s.madeLanes && s.traits().WhyNoLanes == "" && !reconciler.running && s.engine.Status().WantsLanes {
		s.madeLanes = true
		for _, planned := range s.planned.Lanes {
			s.found.NoteUse(planned.Name, topology.Use{})
		}
		reconciler.start(changedCounts)
	}
	anyOpen := false
	for i := range s.planned.Lanes {
		s.adjustLane(i)
		isOpen := s.lanes[i].sub != nil
		s.subscriber.lanes.setOpen(i, isOpen)
		anyOpen = anyOpen || isOpen
	}
	s.subscriber.setLanesOpen(anyOpen)
}

func (s *session) adjustLane(i int) {
	l := &s.lanes[i]
	name := s.planned.Lanes[i].Name
	side := s.found.Sides[name]
	if l.sub != nil && l.sub.hasEnded() {
		s.closeLane(l)
		s.settler.NoteUse(name) // which has it counted, and made again if it is gone
	}
	wanted := side.Arguments != nil && (s.planned.SetsAside || side.Ready() > 0)
	if !wanted {
		s.closeLane(l)
		return
	}
	prefetch := s.subscriber.lanePrefetch()
	isCurrent := l.sub != nil && l.name == name && l.sub.prefetch == prefetch
	if isCurrent || time.Now().Before(l.retryAt) {
		return
	}
	// In a long hold, other replicas should get its messages.
	if status := s.engine.Status(); l.sub != nil && !status.LongHoldSince.IsZero() && l.sub.mayReturn(status) {
		l.sub.release()
	}
	s.closeLane(l)
	if l.failure = s.openLane(l, name, prefetch); l.failure != nil {
		l.retryAt = time.Now().Add(laneRetryGap)
		s.settler.NoteUse(name)
	}
}

func (s *session) openLane(l *lane, name string, prefetch int) (err error) {
	c := consumerChannel{tag: s.vhost.NewTag(name), inbox: s.engine.NewInbox()}
	s.loop.Work(func() {
		if c.channel, err = s.conn.Channel(); err != nil {
			return
		}
		c.channel.Divert(c.inbox)
		if c.consumer, err = c.channel.Consume(name, c.tag, prefetch); err != nil {
			c.channel.Close()
		}
	})
	if err != nil {
		return err
	}
	c.sub = s.subscriber.attachLane(c.channel, c.consumer.Deliveries, prefetch, c.inbox)
	c.subscribed = time.Now()
	l.consumerChannel = c
	l.name = name
	l.deliveries = 0
	return nil
}

// closeLane ends a lane's consumer, if it has one. The messages that are here go on until the session ends.
func (s *session) closeLane(l *lane) {
	old := l.consumerChannel
	if old.sub == nil {
		return
	}
	l.consumerChannel = consumerChannel{}
	s.replaced.Go(func() {
		if old.sub.hasEnded() {
			old.sub.revoke()
		} else {
			_ = old.consumer.Cancel() // it fails only with its channel, which ends the subscription too
		}
		go old.releaseWith(s.ended)
		old.close()
	})
}

// closeLanes is for the end of the session.
func (s *session) closeLanes() {
	for i := range s.lanes {
		s.subscriber.lanes.setOpen(i, false)
		s.closeLane(&s.lanes[i])
	}
	s.subscriber.setLanesOpen(false)
	s.link.LanesStuck = health.Condition{}
}

// recountActiveLanes is called at each probe. A lane that delivers may have been filled by another replica.
func (s *session) recountActiveLanes() {
	for i := range s.lanes {
		if l := &s.lanes[i]; l.sub != nil && (l.sub.deliveries.Load() != l.deliveries || l.sub.acker.Unacked() > 0) {
			s.settler.NoteUse(l.name)
		}
	}
}

// observeLanes takes new counts, and replaces a consumer that the broker seems to have lost.
func (s *session) observeLanes() {
	if s.sub == nil {
		return
	}
	now := time.Now()
	patience := s.loop.Health().StallAfter
	s.link.LanesStuck = health.Condition{}
	s.engine.NoteSetAside(s.found.Depths.SetAside)
	for i, planned := range s.planned.Lanes {
		l := &s.lanes[i]
		ready := s.found.Sides[planned.Name].Ready()
		s.subscriber.lanes.setDepth(i, ready)
		if !l.observe(ready, now) || now.Sub(l.starvedSince) < patience {
			continue
		}
		if l.sub != nil && now.Sub(l.subscribed) >= patience {
			s.closeLane(l)
		}
		s.link.LanesStuck = health.Condition{Since: l.starvedSince, Reason: describeStuckLane(planned.Name, l.failure)}
	}
}

// observe takes the broker's count, and reports whether the lane is starved.
func (l *lane) observe(ready int, now time.Time) (isStarved bool) {
	isStarved = ready > 0
	if l.sub != nil {
		l.sub.NoteBacklog(ready)
		deliveries := l.sub.deliveries.Load()
		isStarved = isStarved && deliveries == l.deliveries && l.sub.acker.Unacked() < l.sub.prefetch
		l.deliveries = deliveries
	}
	if !isStarved {
		l.starvedSince = time.Time{}
	} else if l.starvedSince.IsZero() {
		l.starvedSince = now
	}
	return isStarved
}

func describeStuckLane(name string, failure error) string {
	if failure != nil {
		return fmt.Sprintf("messages are set aside in %q, which cannot be consumed: %s", name, pool.Describe(failure))
	}
	return fmt.Sprintf("messages are set aside in %q, but the broker delivers none", name)
}
