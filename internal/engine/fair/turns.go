// Package fair shares a handler among the keys of fair_by. It says whose message goes next, slows or holds a
// key that fails, and finds the keys that flood. Nothing here has a lock, a clock or I/O.
//
// The next request goes to the key with the fewest in flight, which gives all keys the same share of the
// handler's time. Among equals it goes to the one that has used the least of that time.
package fair

import (
	"container/heap"
	"container/list"
	"crypto/sha256"
	"fmt"
	"iter"
	"strings"
	"time"
)

const (
	// Besides the keys that have a message here, this many are remembered.
	idleKeys    = 1000
	longestName = 128
	// What any message costs its key, so that instant ones take turns too.
	leastCost = time.Millisecond
	// A key that has had no message here starts this many usual ones ahead of the others.
	headStart = 3
	// A timer that fires late may be made up for by this much.
	rateSlack = 10 * time.Millisecond
)

// KeyName is a selector's value as the name of a key. A long one is shortened, and stays unique.
func KeyName(value string) string {
	if len(value) <= longestName {
		return value
	}
	hash := sha256.Sum256([]byte(value))
	return fmt.Sprintf("%s…%x", strings.ToValidUTF8(value[:longestName/2], ""), hash[:8])
}

// Limits are for each key. Zero means none.
type Limits struct {
	Concurrency int
	RateLimit   float64
	// Delayed is how many of its messages may wait for a retry in the process, before its others get no more turns.
	Delayed int
}

// Turns has the waiting messages of each key. It is not safe for concurrent use.
type Turns[M any] struct {
	limits Limits
	keys   map[string]*key[M]
	idle   list.List // of *key[M], the longest idle first

	due     keyHeap[M] // keys that may have a request now
	resting keyHeap[M] // keys that may have one at a later time
	// clock is the handler time that a key has used if it has always had messages waiting. New keys start from there.
	clock     time.Duration
	usualCost time.Duration // of a message, lately
	ranks     uint64
	tickedAt  time.Time

	floods   map[*key[M]]struct{}
	setAside int // of all keys
	movable  int // waiting messages that may be set aside
	held     int // keys with a message here
}

// New returns turns with no keys yet.
func New[M any]() *Turns[M] {
	return &Turns[M]{
		keys:    map[string]*key[M]{},
		floods:  map[*key[M]]struct{}{},
		due:     keyHeap[M]{isBefore: (*key[M]).goesBefore},
		resting: keyHeap[M]{isBefore: func(a, b *key[M]) bool { return a.restsUntil().Before(b.restsUntil()) }},
	}
}

// SetLimits applies to the requests that start from now on.
func (t *Turns[M]) SetLimits(limits Limits, now time.Time) {
	if limits == t.limits {
		return
	}
	t.limits = limits
	for _, k := range t.keys {
		k.nextByRate = time.Time{}
		t.schedule(k, now)
	}
}

// Ticket ties a message to its key, from Join to Leave.
type Ticket[M any] struct {
	Message    M
	key        *key[M]
	priority   uint8
	wasAside   bool
	prev, next *Ticket[M] // in its key's line
}

// Key is the name of the ticket's key.
func (ticket *Ticket[M]) Key() string { return ticket.key.name }

// Join is for a message that has been delivered. wasAside says that it comes from where it was set aside.
func (t *Turns[M]) Join(name string, m M, priority uint8, wasAside bool) *Ticket[M] {
	k := t.keys[name]
	if k == nil {
		k = &key[M]{name: name}
		t.keys[name] = k
	}
	if k.idleAt != nil {
		t.idle.Remove(k.idleAt)
		k.idleAt = nil
	}
	if k.tickets == 0 {
		// Time without messages earns no credit, but for enough to go before the keys that always have some.
		k.used = max(k.used, t.clock-headStart*t.usualCost)
	}
	if k.tickets == 0 && k.pace.isHeld() {
		t.held++
	}
	k.tickets++
	if wasAside {
		k.isStarved = false
		k.setAside = max(k.setAside-1, 0)
		t.setAside = max(t.setAside-1, 0)
	} else {
		k.arrivals++
	}
	return &Ticket[M]{Message: m, key: k, priority: priority, wasAside: wasAside}
}

// Leave is for a message that does not wait, and is no longer here.
func (t *Turns[M]) Leave(ticket *Ticket[M]) {
	k := ticket.key
	k.tickets--
	if k.tickets > 0 {
		return
	}
	if k.pace.isHeld() {
		t.held--
	}
	k.arrivals = 0
	k.idleAt = t.idle.PushBack(k)
	if t.idle.Len() > idleKeys {
		oldest := t.idle.Remove(t.idle.Front()).(*key[M])
		delete(t.keys, oldest.name)
		delete(t.floods, oldest)
	}
}

// Enqueue has a message wait for its key's turn.
func (t *Turns[M]) Enqueue(ticket *Ticket[M]) {
	k := ticket.key
	k.line.insert(ticket)
	if !ticket.wasAside {
		t.movable++
	}
	if k.line.length == 1 {
		k.waitingSince = t.tickedAt
		t.schedule(k, t.tickedAt)
	}
}

// Dequeue undoes Enqueue.
func (t *Turns[M]) Dequeue(ticket *Ticket[M]) {
	k := ticket.key
	k.line.remove(ticket)
	if !ticket.wasAside {
		t.movable--
	}
	if k.line.length == 0 {
		k.leaveHeap()
	}
}

// AddDelayed counts a message as it begins to wait for a retry in the process, or with -1 as it ends.
func (t *Turns[M]) AddDelayed(ticket *Ticket[M], change int) {
	ticket.key.delayed += change
	t.schedule(ticket.key, t.tickedAt)
}

// schedule puts a key into the heap where it now belongs, if any.
func (t *Turns[M]) schedule(k *key[M], now time.Time) {
	k.leaveHeap()
	t.ranks++
	k.rank = t.ranks
	switch {
	case k.line.length == 0 || t.isAtLimit(k):
	case t.limits.Delayed > 0 && k.delayed >= t.limits.Delayed:
	case k.restsUntil().After(now):
		heap.Push(&t.resting, k)
	default:
		heap.Push(&t.due, k)
	}
}

func (t *Turns[M]) isAtLimit(k *key[M]) bool {
	return t.limits.Concurrency > 0 && k.inFlight >= t.limits.Concurrency || !k.pace.admits(k.inFlight)
}

// Tick makes the keys due whose rest has ended. It returns when the next rest ends, or zero.
func (t *Turns[M]) Tick(now time.Time) (next time.Time) {
	t.tickedAt = now
	for t.resting.Len() > 0 {
		k := t.resting.keys[0]
		if until := k.restsUntil(); until.After(now) {
			return until
		}
		k.used = max(k.used, t.clock)
		t.schedule(k, now)
	}
	return time.Time{}
}

// First is the message whose turn it is, or the zero value.
func (t *Turns[M]) First() (first M) {
	if t.due.Len() > 0 {
		first = t.due.keys[0].line.first.Message
	}
	return first
}

// Next yields the messages that may go now, those of the key whose turn it is first. They may share a
// request, so a key that is failing comes alone. The caller must change nothing meanwhile.
func (t *Turns[M]) Next() iter.Seq[M] {
	return func(yield func(M) bool) {
		for i, k := range t.due.keys {
			if k.pace.isFailing() && i > 0 {
				continue
			}
			for ticket := k.line.first; ticket != nil; ticket = ticket.next {
				if !yield(ticket.Message) {
					return
				}
			}
			if k.pace.isFailing() {
				return
			}
		}
	}
}

// Allows reports whether a message that does not wait in line may have a request. If only time is in the way, it says until when.
func (t *Turns[M]) Allows(ticket *Ticket[M]) (allowed bool, notBefore time.Time) {
	return !t.isAtLimit(ticket.key), ticket.key.restsUntil()
}

// Start is for each message of a request, which the caller numbers from 1.
func (t *Turns[M]) Start(ticket *Ticket[M], request uint64, now time.Time) {
	k := ticket.key
	if k.startedRequest == request {
		return
	}
	k.startedRequest = request
	k.inFlight++
	t.clock = max(t.clock, k.used)
	if t.limits.RateLimit > 0 {
		gap := min(1/t.limits.RateLimit, time.Hour.Seconds())
		k.nextByRate = latest(k.nextByRate, now.Add(-rateSlack)).Add(time.Duration(gap * float64(time.Second)))
	}
	t.schedule(k, now)
}

// End is for each message of a request, one after the other.
func (t *Turns[M]) End(ticket *Ticket[M], request uint64, result Result, now time.Time) {
	k := ticket.key
	k.leaveHeap()
	cost := result.Took + leastCost
	k.used += cost
	t.usualCost += (cost - t.usualCost) / 8
	t.clock += cost / time.Duration(t.due.Len()+1)
	k.rates.add(result, now)

	wasHeld := k.pace.isHeld()
	if k.endedRequest != request {
		k.endedRequest = request
		k.inFlight--
		k.pace.end(result, k.inFlight, now)
	}
	hasOthers := k.tickets > 1 || k.setAside > 0
	k.pace.isDown = k.pace.isDown || k.pace.refusals >= refusalsToHold && hasOthers
	if wasHeld && !k.pace.isHeld() {
		t.held--
	} else if !wasHeld && k.pace.isHeld() {
		t.held++
	}
	t.schedule(k, now)
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
