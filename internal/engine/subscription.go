package engine

import (
	"cmp"
	"context"
	"io"
	"slices"
	"time"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/engine/fair"
	"amqp-supervisor/internal/engine/order"
	"amqp-supervisor/internal/message/selector"
)

// Subscription is the engine's side of one Source. An engine takes messages from any number at once, as while an
// old one works off its messages. Only the latest one's prefetch counts in judging whether the prefetch is full.
type Subscription struct {
	engine   *Engine
	source   Source
	broker   *delivery.Broker
	prefetch int
	isLane   bool
	isBeside bool   // it replaces no other subscription, and none replaces it
	orderBy  string // as the config said when it began
	order    order.Order[*entry]

	drained      context.Context
	markDrained  context.CancelFunc
	released     context.Context
	markReleased context.CancelFunc

	// Guarded by the engine's lock.
	hasEnded     bool
	isRetiring   bool
	isReleased   bool
	unacked      int
	inFlight     int // messages in requests
	blocking     int // messages whose state isBlocking
	ofPausedKeys int // a part of blocking
	lap          lap
}

// Attach begins a subscription that delivers up to prefetch unacked messages. The caller must Drain it.
func (e *Engine) Attach(source Source, prefetch int) *Subscription {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.demand.subscribed = cmp.Or(e.demand.stated, prefetch)
	e.pace.quiet = quietSearch{}
	return e.attach(source, prefetch)
}

// AttachBeside is Attach for a further origin of messages, which goes beside the subscriptions of Attach.
func (e *Engine) AttachBeside(source Source, prefetch int) *Subscription {
	e.mu.Lock()
	defer e.mu.Unlock()
	s := e.attach(source, prefetch)
	s.isBeside = true
	return s
}

// AttachLane is AttachBeside for messages that have been set aside.
func (e *Engine) AttachLane(source Source, prefetch int) *Subscription {
	e.mu.Lock()
	defer e.mu.Unlock()
	s := e.attach(source, prefetch)
	s.isBeside = true
	s.isLane = true
	s.lap.lastMove = time.Now()
	s.lap.keyStarves = true // nothing is known of the keys in it
	return s
}

func (e *Engine) attach(source Source, prefetch int) *Subscription {
	// Subscriptions share the order, since a key may still be in a request of an earlier one.
	if orderBy := e.Queue().OrderBy; orderBy != e.orderBy {
		e.orderBy = orderBy
		e.order = newOrder(orderBy)
	}
	s := &Subscription{engine: e, source: source, broker: e.broker, prefetch: prefetch, orderBy: e.orderBy, order: e.order}
	s.drained, s.markDrained = context.WithCancel(context.Background())
	s.released, s.markReleased = context.WithCancel(context.Background())
	e.subscriptions = append(e.subscriptions, s)
	return s
}

// SetPrefetch is for a source that can change its prefetch within a subscription. From then on that is the
// queue's prefetch, whatever other subscriptions are attached.
func (s *Subscription) SetPrefetch(prefetch int) {
	e := s.engine
	e.update(func(time.Time) {
		s.prefetch = prefetch
		e.demand.stated = prefetch
		e.demand.subscribed = prefetch
	})
}

// OrderBy is the order that it keeps, or empty.
func (s *Subscription) OrderBy() string { return s.orderBy }

// Ordered reports whether it keeps an order.
func (s *Subscription) Ordered() bool { return s.orderBy != "" }

// Receive takes over a message, or drops it if the subscription is released. One goroutine calls it at a time.
func (s *Subscription) Receive(d *Delivery) (taken bool) {
	e := s.engine
	now := time.Now()
	m := s.newEntry(d, now)

	e.mu.Lock()
	defer e.unlockAndLog()
	if s.isReleased {
		m.free()
		return false
	}
	if e.memory.noteSize(m) {
		e.SignalChange()
	}
	if d.Requeued && len(e.subscriptions) > 1 {
		s.releaseLostOthers(now)
	}
	e.activity.delivered(now, e.ledger.total == 0)
	e.backlog.noteArrival(m)
	if d.Gather {
		e.ledger.move(m, gathering)
	} else {
		s.enqueue(m)
	}
	e.startRequests(now)
	e.passSlowKey(m, now)
	return true
}

// newEntry does all the work on a message that needs no lock. The entry keeps the results.
func (s *Subscription) newEntry(d *Delivery, now time.Time) *entry {
	setup := s.engine.setup.Load()
	m := &entry{sub: s, tag: d.Tag, arrived: now, hash: d.fingerprint, isDueSinceTimestamp: s.isDueSinceTimestamp(d)}
	m.Message.Message = d.Message
	openBody := func() io.Reader { return readBody(d.Message.Body, d.Body) }
	selector.ReadBody(setup.Queue, &m.Message.Message, openBody)
	if len(setup.Filter) > 0 {
		m.verdict = selector.Filter(setup.Queue, &m.Message.Message, openBody)
	}
	if s.Ordered() {
		m.key = m.Select(s.orderBy)
	} else if setup.IsFair() {
		m.key = fair.KeyName(m.Select(setup.FairBy))
	}
	if share := s.engine.memory.share; share != nil {
		m.weigh(share, d.Body, setup)
	}
	if setup.Batched() {
		m.batchSize(setup)
	}
	if m.Redelivered || m.parked {
		m.fingerprint()
	}
	return m
}

func (s *Subscription) enqueue(m *entry) {
	s.engine.ledger.move(m, queued)
	s.order.Push(m)
}

// EnqueueGathered lets the messages that came with Gather go on, in the order of tags, which names them all.
func (s *Subscription) EnqueueGathered(tags []uint64) {
	s.engine.update(func(time.Time) {
		if s.isReleased {
			return
		}
		byTag := make(map[uint64]*entry, len(tags))
		for _, m := range s.entriesIn(gathering) {
			byTag[m.tag] = m
		}
		for _, tag := range tags {
			s.enqueue(byTag[tag])
		}
	})
}

// entriesIn lists its messages in the given states. The caller may move them.
func (s *Subscription) entriesIn(states ...state) (entries []*entry) {
	for m := range s.engine.ledger.in(states...) {
		if m.sub == s {
			entries = append(entries, m)
		}
	}
	return entries
}

// End says that no more deliveries will come. Those that are here go on.
func (s *Subscription) End() {
	s.engine.update(func(time.Time) {
		s.hasEnded = true
		s.noteIfDrained()
	})
}

// Release gives up every message that is not in a request or being settled, and takes no more.
func (s *Subscription) Release() { s.engine.update(s.release) }

// Retire is Release at the first moment that none of its messages is in a request. The source
// cannot be closed before that, so its other messages go on meanwhile.
func (s *Subscription) Retire() {
	s.engine.update(func(now time.Time) {
		s.isRetiring = true
		s.releaseIfRetired(now)
	})
}

// Drain waits until the subscription is released or has ended, and its last messages are settled.
func (s *Subscription) Drain() {
	<-s.drained.Done()
	s.markReleased()
}

func (s *Subscription) releaseIfRetired(now time.Time) {
	if s.isRetiring && s.inFlight == 0 {
		s.release(now)
	}
}

func (s *Subscription) release(now time.Time) {
	e := s.engine
	if s.source.State() != Open {
		// The broker has these again, and may deliver them before their requests end.
		for _, m := range s.entriesIn(sending) {
			e.redeliveries.keepAll(m)
		}
	}
	if s.isReleased {
		return
	}
	s.isReleased = true
	s.markReleased()
	s.order.Drop(func(m *entry) bool { return m.sub == s })
	for _, m := range s.entriesIn(gathering, queued) {
		e.ledger.move(m, absent)
	}
	for _, m := range s.entriesIn(allStatesBut(sending, settling)...) {
		if m.state == undecided {
			e.judgeWithoutEvidence(m, now)
		} else {
			e.leaveUnacked(m)
		}
	}
	s.noteIfDrained()
}

// releaseLostOthers is for a redelivery, which can arrive before anyone has noticed the end of the
// subscription that had the message. What is known of the message must be in the cache by then.
func (s *Subscription) releaseLostOthers(now time.Time) {
	for _, other := range slices.Clone(s.engine.subscriptions) {
		if other != s && !other.isReleased && other.source.State() != Open {
			other.release(now)
		}
	}
}

func (s *Subscription) noteIfDrained() {
	if s.unacked == 0 && (s.isReleased || s.hasEnded) {
		s.markDrained()
		s.engine.subscriptions = slices.DeleteFunc(s.engine.subscriptions, func(other *Subscription) bool { return other == s })
	}
}

// isLostFor reports whether a result can no longer be acted on.
func (s *Subscription) isLostFor(result *delivery.Result) bool {
	if result.Outcome == delivery.Ack {
		return s.source.State() == Closed
	}
	return s.source.State() != Open
}
