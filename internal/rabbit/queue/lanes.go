package queue

import (
	"fmt"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/topology"
)

// A lane is a queue in which fair_by sets messages aside. All are made at the first flood. A session
// consumes each on a channel of its own, while any has messages or there are some to set aside.

const (
	// After a lane could not be consumed, the next try waits this long.
	laneRetryGap = 2 * time.Second
	// Empty lanes are consumed for this much longer, since a flood may come in waves.
	laneLinger = 30 * time.Second
)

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
	wantsLanes := s.planned.SetsAside && s.traits().WhyNoLanes == "" && s.engine.Status().WantsLanes
	if wantsLanes && !s.madeLanes && !reconciler.running {
		s.madeLanes = true
		for _, planned := range s.planned.Lanes {
			s.found.NoteUse(planned.Name, topology.Use{})
		}
		reconciler.start(changedCounts)
	}
	if wantsLanes || s.planned.SetsAside && s.found.Depths.SetAside > 0 {
		s.lanesNeededAt = time.Now()
	}
	takesMore := time.Since(s.lanesNeededAt) < laneLinger
	if s.lanes == nil && !takesMore && s.found.Depths.SetAside == 0 {
		return // most queues never have any
	}
	if s.lanes == nil {
		s.lanes = make([]lane, config.Lanes)
	}
	// Under a limit on channels, one empty lane has to do. Those with messages go first.
	isLimited := takesMore && s.vhost.Status().ChannelLimit != ""
	anyOpen := false
	for _, withMessages := range [...]bool{true, false} {
		for i := range s.planned.Lanes {
			if s.hasMessages(i) == withMessages {
				s.adjustLane(i, withMessages || takesMore && (!isLimited || i == 0))
				isOpen := s.lanes[i].sub != nil
				s.subscriber.lanes.setOpen(i, isOpen)
				anyOpen = anyOpen || isOpen
			}
		}
	}
	s.subscriber.setLanesOpen(takesMore && anyOpen)
}

func (s *session) hasMessages(lane int) bool {
	sub := s.lanes[lane].sub
	return s.found.Sides[s.planned.Lanes[lane].Name].Ready() > 0 || sub != nil && sub.acker.Unacked() > 0
}

func (s *session) adjustLane(i int, wanted bool) {
	l := &s.lanes[i]
	name := s.planned.Lanes[i].Name
	side := s.found.Sides[name]
	if l.sub != nil && l.sub.hasEnded() {
		s.closeLane(l)
		s.settler.NoteUse(name) // which has it counted, and made again if it is gone
	}
	if !wanted || side.Arguments == nil {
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

// recountActiveLanes is called at each probe. Another replica may fill any lane, and then die.
func (s *session) recountActiveLanes() {
	othersSetAside := s.planned.SetsAside && s.lastConsumer.others > 0
	for i, planned := range s.planned.Lanes {
		exists := s.found.Sides[planned.Name].Arguments != nil
		if exists && othersSetAside || s.lanes != nil && s.lanes[i].sub != nil {
			s.settler.NoteUse(planned.Name)
		}
	}
}

// observeLanes takes new counts, and replaces a consumer that the broker seems to have lost.
func (s *session) observeLanes() {
	if s.sub == nil || s.lanes == nil {
		return
	}
	now := time.Now()
	patience := s.loop.Health().StallAfter
	s.link.LanesStuck = health.Condition{}
	s.engine.NoteLaneBacklog(s.found.Depths.SetAside)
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
