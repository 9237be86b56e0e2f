package engine

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// Redeliveries come in one burst, so a gap this long is its end.
const burstGap = 200 * time.Millisecond

// sequence remembers the order of an ordered queue's latest messages, because a quorum queue
// redelivers in the order of return. That is the wrong one in two cases. After a lost consumer,
// the messages that were on their way return first. And if 32 are returned and the next
// subscription takes 8, those 8 then return behind the other 24.
type sequence struct {
	places     map[uint64]place // by fingerprint
	settled    []uint64         // fingerprints, oldest first
	numbered   uint64
	generation uint64 // counts subscriptions
	widest     int    // the most messages that the broker may have to redeliver
	scrambled  bool   // they may be out of order, so a subscription must take them all at once
}

type place struct {
	generation, number uint64
	settled            bool // it comes again only if its ack was lost
	ambiguous          bool // identical messages share it
}

// burst is one subscription's part in the sequence. It is guarded by the engine's lock.
type burst struct {
	*sequence
	gathering   bool // its first redeliveries
	timer       *time.Timer
	unsettled   int  // of those gathered
	mayHaveMore bool // the broker may have more to redeliver
}

func newSequence() *sequence { return &sequence{places: map[uint64]place{}} }

func (q *sequence) begin(prefetch int) *burst {
	q.generation++
	q.widest = max(q.widest, prefetch)
	return &burst{sequence: q, gathering: true, mayHaveMore: true}
}

// receiveInSequence gathers the redeliveries that a subscription begins with, until all are there.
func (s *Subscription) receiveInSequence(e *entry, redelivered bool, now time.Time) {
	b, d := s.burst, s.d
	if !redelivered {
		s.endBurst(now)
		b.noteNoMore(s.prefetch)
	}
	if !b.gathering {
		b.add(e)
		d.enqueue(e, now)
		return
	}
	d.ledger.move(e, gathering)
	switch {
	case s.unacked >= s.prefetch:
		s.endBurst(now)
	case b.timer != nil:
		b.timer.Reset(burstGap)
	default:
		b.timer = time.AfterFunc(burstGap, func() { d.update(s.endBurst) })
	}
}

func (s *Subscription) endBurst(now time.Time) {
	b := s.burst
	if !b.gathering {
		return
	}
	gathered := slices.Collect(s.d.ledger.in(gathering))
	b.gathering, b.unsettled = false, len(gathered)
	b.scrambled = b.restore(gathered) || b.scrambled && len(gathered) > 0
	for _, e := range gathered {
		e.inBurst = true
		b.add(e)
		s.d.enqueue(e, now)
	}
	if len(gathered) < s.prefetch {
		b.noteNoMore(s.prefetch)
	}
}

// noteNoMore is for when the broker has nothing left to redeliver.
func (b *burst) noteNoMore(prefetch int) {
	if b.mayHaveMore {
		b.mayHaveMore, b.widest = false, prefetch
		// What has not come back by now went to another replica.
		maps.DeleteFunc(b.places, func(_ uint64, p place) bool { return !p.settled && p.generation != b.generation })
	}
}

func (b *burst) release(prefetch, unacked int) {
	b.gathering, b.widest = false, max(b.widest, unacked)
	b.scrambled = b.scrambled || prefetch < b.widest
}

func (q *sequence) add(e *entry) {
	q.numbered++
	twin := q.places[e.fingerprint()]
	ambiguous := twin.ambiguous || twin.generation == q.generation && !twin.settled
	q.places[e.fingerprint()] = place{generation: q.generation, number: q.numbered, ambiguous: ambiguous}
}

// settle keeps a prefetch's worth of settled places, since no more acks than that can be lost.
func (b *burst) settle(e *entry) {
	p := b.places[e.fingerprint()]
	p.settled = true
	b.places[e.fingerprint()] = p
	for b.settled = append(b.settled, e.fingerprint()); len(b.settled) > b.widest; b.settled = b.settled[1:] {
		if b.places[b.settled[0]].settled {
			delete(b.places, b.settled[0])
		}
	}
	if e.inBurst {
		b.unsettled--
		b.scrambled = b.scrambled && (b.unsettled > 0 || e.sub.isReleased)
	}
}

// restore puts redeliveries in their first order, and reports whether they were not in it. It goes
// against the broker only on proof, and identical messages are none.
func (q *sequence) restore(gathered []*entry) (reordered bool) {
	// What a later subscription took was ahead of what it left. Unknown messages come last.
	byFirstOrder := func(a, b *entry) int {
		first, second := q.places[a.fingerprint()], q.places[b.fingerprint()]
		return cmp.Or(cmp.Compare(second.generation, first.generation), cmp.Compare(first.number, second.number))
	}
	seen := map[uint64]bool{}
	var unsettled []*entry
	for _, e := range gathered {
		p := q.places[e.fingerprint()]
		if p.ambiguous || seen[e.fingerprint()] {
			return false
		}
		if seen[e.fingerprint()] = true; !p.settled {
			unsettled = append(unsettled, e)
		}
	}
	if reordered = !slices.IsSortedFunc(unsettled, byFirstOrder); reordered {
		slices.SortStableFunc(gathered, byFirstOrder)
	}
	return reordered
}
