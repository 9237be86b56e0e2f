package fair

import (
	"container/heap"
	"container/list"
	"time"
)

// A request of a key that is failing counts as this many, so other keys get the larger share.
const failingWeight = 4

// key is all that is known of one value of fair_by.
type key[M any] struct {
	name         string
	tickets      int           // its messages that are here, waiting or not
	idleAt       *list.Element // in Turns.idle, while it has none
	line         line[M]
	waitingSince time.Time // since when its line has not been empty
	delayed      int       // of its messages here, those that wait for a retry

	inFlight       int // requests
	startedRequest uint64
	endedRequest   uint64
	used           time.Duration // of the handler's time, on the scale of Turns.clock
	nextByRate     time.Time
	pace           pace
	rates          rates

	arrivals    int  // since it last had no message here
	setAside    int  // by this process, less those that have come back to it
	isStarved   bool // it has been found with messages set aside and none here, and none has come since
	floodsUntil time.Time

	heap      *keyHeap[M] // nil while it is in none
	heapIndex int
	rank      uint64 // orders keys that are equal otherwise
}

func (k *key[M]) restsUntil() time.Time { return latest(k.nextByRate, k.pace.nextProbe) }

func (k *key[M]) load() int {
	if k.pace.isFailing() {
		return failingWeight * k.inFlight
	}
	return k.inFlight
}

func (k *key[M]) goesBefore(other *key[M]) bool {
	switch {
	case k.load() != other.load():
		return k.load() < other.load()
	case k.used != other.used:
		return k.used < other.used
	default:
		return k.rank < other.rank
	}
}

func (k *key[M]) leaveHeap() {
	if k.heap != nil {
		heap.Remove(k.heap, k.heapIndex)
	}
}

// keyHeap implements heap.Interface. A key must leave it before anything changes that isBefore reads.
type keyHeap[M any] struct {
	keys     []*key[M]
	isBefore func(a, b *key[M]) bool
}

func (h *keyHeap[M]) Len() int           { return len(h.keys) }
func (h *keyHeap[M]) Less(i, j int) bool { return h.isBefore(h.keys[i], h.keys[j]) }

func (h *keyHeap[M]) Swap(i, j int) {
	h.keys[i], h.keys[j] = h.keys[j], h.keys[i]
	h.keys[i].heapIndex = i
	h.keys[j].heapIndex = j
}

func (h *keyHeap[M]) Push(item any) {
	k := item.(*key[M])
	k.heap = h
	k.heapIndex = len(h.keys)
	h.keys = append(h.keys, k)
}

func (h *keyHeap[M]) Pop() any {
	last := len(h.keys) - 1
	k := h.keys[last]
	k.heap = nil
	h.keys[last] = nil
	h.keys = h.keys[:last]
	return k
}

// line is a key's waiting messages, by priority and then as they came.
type line[M any] struct {
	first, last *Ticket[M]
	length      int
	movable     int // those that have not been set aside before
}

func (l *line[M]) insert(ticket *Ticket[M]) {
	ticket.prev = l.last
	for ticket.prev != nil && ticket.prev.priority < ticket.priority {
		ticket.prev = ticket.prev.prev
	}
	if ticket.prev == nil {
		ticket.next = l.first
		l.first = ticket
	} else {
		ticket.next = ticket.prev.next
		ticket.prev.next = ticket
	}
	if ticket.next == nil {
		l.last = ticket
	} else {
		ticket.next.prev = ticket
	}
	l.length++
	if !ticket.wasAside {
		l.movable++
	}
}

func (l *line[M]) remove(ticket *Ticket[M]) {
	if ticket.prev == nil {
		l.first = ticket.next
	} else {
		ticket.prev.next = ticket.next
	}
	if ticket.next == nil {
		l.last = ticket.prev
	} else {
		ticket.next.prev = ticket.prev
	}
	ticket.prev = nil
	ticket.next = nil
	l.length--
	if !ticket.wasAside {
		l.movable--
	}
}
