package engine

import (
	"iter"
	"slices"
	"time"

	"amqp-supervisor/internal/engine/blame"
	"amqp-supervisor/internal/engine/delivery"
)

// state is where an unacked message is. docs/architecture.md draws the moves.
type state uint8

const (
	absent     state = iota // not yet in the ledger, or no longer
	gathering               // among the redeliveries whose order is about to be restored
	behindKey               // after an earlier message of its key
	ready                   // for the next request
	readyAlone              // for a request with no other in flight
	sending                 // in a request
	undecided               // unanswered, until there is evidence of whose fault that was
	delayed                 // until its retry in place is due
	settling                // until the broker confirms its copy or reply
	oversized               // for as long as its channel lasts, since memory_limit has no room for its request
	stateCount
)

// entry is an unacked message.
type entry struct {
	delivery.Message
	weight
	history    blame.History
	lastTry    lastTry
	sub        *Subscription
	tag        uint64
	key        string
	arrived    time.Time
	hash       uint64 // its fingerprint, once that has been asked for
	unrecorded bool   // it has attempts or deferrals that no header records
	keptID     string // MadeUpID as of its last failure, which can be read while it is in a request
	remembered bool   // it has a record in memory, for its redelivery
	nearsLimit bool   // it is to be copied, for the delivery limit, unless the handler takes it first
	inBurst    bool   // it was gathered

	state      state
	prev, next *entry

	request *request // while sending
	failure *failure // while undecided, delayed or readyAlone
}

// failure is a try that was not accepted.
type failure struct {
	result  delivery.Result
	finding blame.Finding
	due     time.Time   // of the retry in place, or since when it has been waiting to go alone
	timer   *time.Timer // for due
}

// ledger has every unacked message in exactly one state, each in the order of entering it.
type ledger struct {
	lists [stateCount]struct {
		first, last *entry
		count       int
	}
	total int
	// followers has each key that has a message at work, with the messages behind that one.
	followers map[string][]*entry
}

// move is the only place where a message changes state.
func (l *ledger) move(e *entry, to state) {
	if e.state == sending {
		e.sub.inFlight--
	}
	if to == sending {
		e.sub.inFlight++
	}
	if e.state == absent {
		l.total++
		e.sub.unacked++
	} else {
		l.unlink(e)
	}
	if e.state = to; to == absent {
		l.total--
		e.sub.unacked--
		e.free()
		return
	}
	list := &l.lists[to]
	if e.prev = list.last; e.prev == nil {
		list.first = e
	} else {
		e.prev.next = e
	}
	list.last = e
	list.count++
}

func (l *ledger) unlink(e *entry) {
	list := &l.lists[e.state]
	if e.prev == nil {
		list.first = e.next
	} else {
		e.prev.next = e.next
	}
	if e.next == nil {
		list.last = e.prev
	} else {
		e.next.prev = e.prev
	}
	e.prev, e.next = nil, nil
	list.count--
}

func (l *ledger) count(s state) int    { return l.lists[s].count }
func (l *ledger) first(s state) *entry { return l.lists[s].first }
func (l *ledger) last(s state) *entry  { return l.lists[s].last }

// in yields the messages in the given states. The caller must not move any meanwhile.
func (l *ledger) in(states ...state) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for _, s := range states {
			for e := l.first(s); e != nil; e = e.next {
				if !yield(e) {
					return
				}
			}
		}
	}
}

// backward is in, with the newest of each state first.
func (l *ledger) backward(states ...state) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for _, s := range states {
			for e := l.last(s); e != nil; e = e.prev {
				if !yield(e) {
					return
				}
			}
		}
	}
}

// takeKey reports whether e may go to work. If not, it is now behind its key.
func (l *ledger) takeKey(e *entry) bool {
	followers, taken := l.followers[e.key]
	if taken {
		l.move(e, behindKey)
		followers = append(followers, e)
	} else if l.followers == nil {
		l.followers = map[string][]*entry{}
	}
	l.followers[e.key] = followers
	return !taken
}

// passKey gives a key to the next message behind it, and returns that one, if there is any.
func (l *ledger) passKey(key string) *entry {
	followers := l.followers[key]
	if len(followers) == 0 {
		delete(l.followers, key)
		return nil
	}
	next := followers[0]
	followers[0], l.followers[key] = nil, followers[1:]
	return next
}

// dropBeforeTheirTurn removes a subscription's messages that are gathering or behind a key. They go
// before the others, or each would move up as the one before it leaves.
func (l *ledger) dropBeforeTheirTurn(s *Subscription) {
	for _, e := range slices.Collect(l.in(gathering, behindKey)) {
		if e.sub == s {
			l.move(e, absent)
		}
	}
	for key, followers := range l.followers {
		l.followers[key] = slices.DeleteFunc(followers, func(e *entry) bool { return e.sub == s })
	}
}
