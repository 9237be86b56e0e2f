package queue

import (
	"iter"
	"log/slog"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/time/rate"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine"
	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/rabbit/acker"
	"amqp-supervisor/internal/rabbit/settle"
	"amqp-supervisor/internal/rabbit/topology"
)

// subscriber has what a queue's subscriptions share and hand on to each other, and chooses their prefetch.
// Its methods are for the loop's goroutine.
type subscriber struct {
	engine    *engine.Engine
	settler   *settle.Settler
	log       *slog.Logger
	logLimit  *rate.Limiter
	traits    atomic.Pointer[topology.Traits]
	slowStart slowStart
	lanes     laneChooser
	lanesOpen bool
	order     *redeliveryOrder // nil unless the queue is ordered and may be a quorum queue
}

func newSubscriber(e *engine.Engine, settler *settle.Settler, log *slog.Logger) *subscriber {
	s := &subscriber{engine: e, settler: settler, log: log, logLimit: rate.NewLimiter(rate.Every(10*time.Second), 5)}
	s.slowStart.wake = e.SignalChange
	s.setTraits(topology.Assumed(e.Queue()))
	return s
}

// setTraits says what the queue really is.
func (s *subscriber) setTraits(traits topology.Traits) {
	s.traits.Store(&traits)
	s.settler.SetTraits(traits)
	s.setConstraints()
}

func (s *subscriber) setLanesOpen(open bool) {
	if open != s.lanesOpen {
		s.lanesOpen = open
		s.setConstraints()
	}
}

func (s *subscriber) setConstraints() {
	traits := s.traits.Load()
	lanes := engine.LanesOnDemand
	if traits.WhyNoLanes != "" {
		lanes = engine.NoLanes
	} else if s.lanesOpen {
		lanes = engine.LanesOpen
	}
	s.engine.SetConstraints(engine.Constraints{
		Lanes:          lanes,
		RetriesInPlace: traits.NoWaitQueues || traits.Full,
		FixedPrefetch:  traits.SingleActive, // a new consumer would queue up behind a standby
		AckTimeout:     traits.ConsumerTimeout,
	})
}

// mustRestoreOrder reports whether redeliveries can come out of order, and that matters.
func (s *subscriber) mustRestoreOrder() bool {
	q := s.engine.Queue()
	// A broker can be set to pass a quorum queue off as classic, so the config has to agree.
	isClassic := q.Type == config.TypeClassic && s.traits.Load().Type != config.TypeQuorum
	return q.Ordered() && !isClassic
}

// updateOrder follows a reload, or what has been found out about the queue.
func (s *subscriber) updateOrder() {
	if !s.mustRestoreOrder() {
		s.order = nil
	} else if s.order == nil {
		s.order = newRedeliveryOrder()
	}
}

// prefetches are the answers to how many messages the queue should take now.
type prefetches struct {
	useful int // to the handler, as far as a slow start allows
	wanted int // useful, as far as memory allows
}

// updatePrefetch lets a slow start grow, and works out the prefetch that a new subscription should have.
func (s *subscriber) updatePrefetch() prefetches {
	s.updateOrder()
	q := s.engine.Queue()
	useful := s.engine.Demand()
	if needed := s.order.neededPrefetch(); needed > 0 {
		useful = max(q.Prefetch, needed)
	}
	status := s.engine.Status()
	if limit := s.slowStart.update(q, status); limit > 0 {
		useful = min(useful, max(limit, status.Lookahead))
	}
	// After a return, a narrower prefetch scrambles the order, and another replica cannot mend that.
	// So such a queue parks its messages on disk instead.
	if s.order != nil {
		return prefetches{useful, useful}
	}
	return prefetches{useful, s.engine.FitInMemory(useful)}
}

// lanePrefetch is that of each lane. A policy can give lanes a delivery limit, so they share the slow start.
func (s *subscriber) lanePrefetch() int {
	prefetch := s.engine.LaneDemand()
	if limit := s.slowStart.currentLimit(); limit > 0 {
		return min(prefetch, limit)
	}
	return prefetch
}

// needsSample reports whether the prefetch depends on a size of messages that is not known yet.
func (s *subscriber) needsSample() bool { return !s.mustRestoreOrder() && s.engine.NeedsSample() }

// noteFirstSize takes the first delivery of a backlog, or nil if that is slow to come.
func (s *subscriber) noteFirstSize(first *amqp.Delivery, inbox *memlimit.Inbox) {
	switch {
	case !s.engine.NeedsSample():
	case first != nil:
		s.engine.Sample(len(first.Body)+inbox.Size(first.DeliveryTag), true)
	case !s.mustRestoreOrder():
		s.engine.Sample(0, false)
	}
}

// attach starts on a channel's deliveries, whose large bodies are in inbox. The caller must drain the subscription.
func (s *subscriber) attach(ch acker.Channel, deliveries iter.Seq[*amqp.Delivery], prefetch int, inbox *memlimit.Inbox) *subscription {
	sub := s.newSubscription(ch, prefetch)
	sub.Subscription = s.engine.Attach(sub, prefetch)
	s.updateOrder()
	if s.order != nil {
		sub.restorer = s.order.newRestorer(sub.Subscription, prefetch)
	}
	if s.traits.Load().CountsReturns() {
		time.AfterFunc(arrivalTime, s.engine.SignalChange)
	}
	go sub.forward(deliveries, inbox)
	return sub
}

// attachLane is attach for a lane.
func (s *subscriber) attachLane(ch acker.Channel, deliveries iter.Seq[*amqp.Delivery], prefetch int, inbox *memlimit.Inbox) *subscription {
	sub := s.newSubscription(ch, prefetch)
	sub.isLane = true
	sub.Subscription = s.engine.AttachLane(sub, prefetch)
	go sub.forward(deliveries, inbox)
	return sub
}

func (s *subscriber) newSubscription(ch acker.Channel, prefetch int) *subscription {
	return &subscription{
		subscriber: s,
		channel:    ch,
		acker:      acker.New(ch, ackGroup(s.engine.Queue(), prefetch, s.engine.Status().Requests)),
		prefetch:   prefetch,
		began:      time.Now(),
		ended:      make(chan struct{}),
	}
}

// ackGroup is how many acks may wait for each other: a third of the prefetch that no request
// needs. On an ordered queue none wait, since a lost ack repeats a message after later ones.
func ackGroup(q *config.Queue, prefetch, requests int) int {
	if q.Ordered() {
		return 1
	}
	return max((prefetch-requests*q.Batch.Size)/3, min(q.Batch.Size, prefetch), 1)
}
