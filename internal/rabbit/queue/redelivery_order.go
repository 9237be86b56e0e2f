package queue

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"amqp-supervisor/internal/engine"
)

// A quorum queue redelivers in the order of return, which is the wrong one in two cases. After a lost
// consumer, the messages that were on their way return first. And if 32 are returned and the next
// subscription takes 8, those 8 then return behind the other 24. So an ordered queue remembers the order
// of its latest messages, and each subscription gathers its redeliveries and sorts them before any goes on.

// Redeliveries come in one burst, so a gap this long is its end.
const burstGap = 200 * time.Millisecond

// redeliveryOrder is the order in which a queue's latest messages first came.
type redeliveryOrder struct {
	// mu guards the rest, and most of each orderRestorer. It is taken under the engine's lock.
	mu         sync.Mutex
	positions  map[uint64]position // by fingerprint
	settled    []uint64            // fingerprints, oldest first
	numbered   uint64
	generation uint64 // counts subscriptions
	widest     int    // the most messages that the broker may have to redeliver
	scrambled  bool   // they may be out of order, so a subscription must take them all at once
}

type position struct {
	generation, number uint64
	settled            bool // it comes again only if its ack was lost
	ambiguous          bool // identical messages share it
}

type arrival struct {
	tag, fingerprint uint64
	wasGathered      bool
}

func newRedeliveryOrder() *redeliveryOrder { return &redeliveryOrder{positions: map[uint64]position{}} }

// neededPrefetch is what it takes to put the redeliveries in order, or 0 if any will do. o may be nil.
func (o *redeliveryOrder) neededPrefetch() int {
	if o == nil {
		return 0
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.scrambled {
		return 0
	}
	return o.widest
}

func (o *redeliveryOrder) add(fingerprint uint64) {
	o.numbered++
	twin := o.positions[fingerprint]
	ambiguous := twin.ambiguous || twin.generation == o.generation && !twin.settled
	o.positions[fingerprint] = position{generation: o.generation, number: o.numbered, ambiguous: ambiguous}
}

// markSettled keeps a prefetch's worth of settled positions, since no more acks than that can be lost.
func (o *redeliveryOrder) markSettled(fingerprint uint64) {
	p := o.positions[fingerprint]
	p.settled = true
	o.positions[fingerprint] = p
	o.settled = append(o.settled, fingerprint)
	for len(o.settled) > o.widest {
		if oldest := o.settled[0]; o.positions[oldest].settled {
			delete(o.positions, oldest)
		}
		o.settled = o.settled[1:]
	}
}

// sort puts redeliveries in their first order, and reports whether they were not in it. It goes
// against the broker only on proof, and identical messages are none.
func (o *redeliveryOrder) sort(gathered []arrival) (reordered bool) {
	// What a later subscription took was ahead of what it left. Unknown messages come last.
	byFirstOrder := func(a, b arrival) int {
		first := o.positions[a.fingerprint]
		second := o.positions[b.fingerprint]
		return cmp.Or(cmp.Compare(second.generation, first.generation), cmp.Compare(first.number, second.number))
	}
	seen := map[uint64]bool{}
	var unsettled []arrival
	for _, a := range gathered {
		p := o.positions[a.fingerprint]
		if p.ambiguous || seen[a.fingerprint] {
			return false
		}
		seen[a.fingerprint] = true
		if !p.settled {
			unsettled = append(unsettled, a)
		}
	}
	if slices.IsSortedFunc(unsettled, byFirstOrder) {
		return false
	}
	slices.SortStableFunc(gathered, byFirstOrder)
	return true
}

// orderRestorer is one subscription's part in a redeliveryOrder.
type orderRestorer struct {
	order    *redeliveryOrder
	sub      *engine.Subscription
	prefetch int

	// feeding is held while messages are handed to the engine, so that the timer and a new delivery do not cross.
	feeding sync.Mutex
	timer   *time.Timer

	// Guarded by order.mu.
	isGathering     bool
	gathered        []arrival
	unacked         map[uint64]arrival // by tag
	gatheredUnacked int
	sawLastReturned bool // the broker has nothing more to redeliver
	isReleased      bool
}

func (o *redeliveryOrder) newRestorer(sub *engine.Subscription, prefetch int) *orderRestorer {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.generation++
	o.widest = max(o.widest, prefetch)
	return &orderRestorer{order: o, sub: sub, prefetch: prefetch, isGathering: true, unacked: map[uint64]arrival{}}
}

// receive gathers the redeliveries that a subscription begins with, until all are there. Later messages go on at once.
func (r *orderRestorer) receive(d *engine.Delivery) (taken bool) {
	fingerprint := d.Fingerprint()
	r.feeding.Lock()
	defer r.feeding.Unlock()
	if !d.Requeued {
		r.endBurst()
	}
	gathered := r.noteArrival(d.Tag, fingerprint, d.Requeued)
	d.Gather = gathered > 0
	taken = r.sub.Receive(d)
	switch {
	case gathered == 0:
	case gathered >= r.prefetch:
		r.endBurst()
	case r.timer != nil:
		r.timer.Reset(burstGap)
	default:
		r.timer = time.AfterFunc(burstGap, func() {
			r.feeding.Lock()
			defer r.feeding.Unlock()
			r.endBurst()
		})
	}
	return taken
}

// noteArrival returns how many messages are gathered with this one, or 0 if it is not.
func (r *orderRestorer) noteArrival(tag, fingerprint uint64, requeued bool) (gathered int) {
	r.order.mu.Lock()
	defer r.order.mu.Unlock()
	if r.isReleased {
		return 0 // the engine drops it
	}
	if !requeued {
		r.noteLastReturned()
	}
	a := arrival{tag: tag, fingerprint: fingerprint, wasGathered: r.isGathering}
	r.unacked[tag] = a
	if !r.isGathering {
		r.order.add(fingerprint)
		return 0
	}
	r.gathered = append(r.gathered, a)
	return len(r.gathered)
}

// endBurst is called with feeding held.
func (r *orderRestorer) endBurst() {
	if tags := r.takeGathered(); len(tags) > 0 {
		r.sub.EnqueueGathered(tags)
	}
}

// takeGathered ends the gathering, and returns the tags in their right order.
func (r *orderRestorer) takeGathered() (tags []uint64) {
	o := r.order
	o.mu.Lock()
	defer o.mu.Unlock()
	if !r.isGathering {
		return nil
	}
	r.isGathering = false
	r.gatheredUnacked = len(r.gathered)
	reordered := o.sort(r.gathered)
	o.scrambled = reordered || o.scrambled && len(r.gathered) > 0
	for _, a := range r.gathered {
		o.add(a.fingerprint)
		tags = append(tags, a.tag)
	}
	if len(r.gathered) < r.prefetch {
		r.noteLastReturned()
	}
	r.gathered = nil
	return tags
}

func (r *orderRestorer) noteLastReturned() {
	if r.sawLastReturned {
		return
	}
	r.sawLastReturned = true
	o := r.order
	o.widest = r.prefetch
	// What has not come back by now went to another replica.
	maps.DeleteFunc(o.positions, func(_ uint64, p position) bool { return !p.settled && p.generation != o.generation })
}

// mayHaveMore reports whether the broker may have more to redeliver.
func (r *orderRestorer) mayHaveMore() bool {
	r.order.mu.Lock()
	defer r.order.mu.Unlock()
	return !r.sawLastReturned
}

func (r *orderRestorer) noteSettled(tag uint64) {
	o := r.order
	o.mu.Lock()
	defer o.mu.Unlock()
	a := r.unacked[tag]
	delete(r.unacked, tag)
	o.markSettled(a.fingerprint)
	if a.wasGathered {
		r.gatheredUnacked--
		o.scrambled = o.scrambled && (r.gatheredUnacked > 0 || r.isReleased)
	}
}

// noteReleased is for a subscription whose messages go back to the broker. It may be called again.
func (r *orderRestorer) noteReleased() {
	o := r.order
	o.mu.Lock()
	defer o.mu.Unlock()
	if r.isReleased {
		return
	}
	r.isReleased = true
	r.isGathering = false
	o.widest = max(o.widest, len(r.unacked))
	o.scrambled = o.scrambled || r.prefetch < o.widest
}
