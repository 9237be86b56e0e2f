package engine

import (
	"iter"
	"slices"
	"time"

	"amqp-supervisor/internal/engine/blame"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/engine/fair"
	"amqp-supervisor/internal/message/selector"
)

// state is what an unacked message waits for. docs/internals/architecture.md draws the moves.
type state uint8

const (
	absent     state = iota // it is not yet in the ledger, or no longer
	gathering               // for its source to say in which order it goes
	queued                  // for its turn in the Order
	ready                   // for a request
	readyAlone              // for a request with no other in flight
	rationed                // for room in the half of the window that messages get which may hang again
	held                    // for another message to be accepted, or for its turn as a probe
	keyPaused               // for its key to be resumed
	sending                 // for the handler's answer
	undecided               // for evidence of whose fault its unanswered try was
	delayed                 // for its retry in place to be due
	settling                // for the source to confirm its copy or reply
	oversized               // for a higher memory_limit, without which its request cannot be made
	stateCount
)

var (
	// readyStates are those in which a message may be posted, if only as a probe.
	readyStates = []state{ready, readyAlone, rationed, held}
	// readyOrPausedStates are those between which a pause of its key moves a message.
	readyOrPausedStates = append(slices.Clip(readyStates), keyPaused)
	// In the blockingStates a message may take up its place in the prefetch for long, although the handler
	// has room. They are listed in the order in which their messages make way.
	blockingStates = []state{keyPaused, held, rationed, readyAlone}
	allStates      = allStatesBut()
)

func allStatesBut(except ...state) (states []state) {
	for s := absent + 1; s < stateCount; s++ {
		if !slices.Contains(except, s) {
			states = append(states, s)
		}
	}
	return states
}

func (s state) isIn(states []state) bool { return slices.Contains(states, s) }

// entry is an unacked message.
type entry struct {
	delivery.Message
	footprint
	sub                 *Subscription
	tag                 uint64
	key                 string               // of order_by or fair_by
	ticket              *fair.Ticket[*entry] // nil without fair_by
	arrived             time.Time
	history             blame.History
	lastTry             lastTry
	isDueSinceTimestamp bool
	verdict             selector.Verdict // of the filter that was in force when it came
	needsRescue         bool             // unless the handler takes it first

	// For the redelivery cache.
	hash       uint64 // its fingerprint, once that has been asked for
	cachedID   string // MadeUpID as of its last failure, which is safe to read while it is in a request
	unrecorded bool   // it has attempts or deferrals that no header records
	cached     bool   // the cache has all that its redelivery needs

	state      state
	prev, next *entry // in the list of its state

	request    *request  // while sending
	failure    *failure  // while undecided or delayed
	aloneSince time.Time // while readyAlone
}

// failure is a try that was not accepted.
type failure struct {
	result  delivery.Result
	finding blame.Finding
	due     time.Time   // of the retry in place
	timer   *time.Timer // for due
}

// ledger has every unacked message in exactly one state. Each state is a list, in the order of entering it.
type ledger struct {
	lists [stateCount]struct {
		first, last *entry
		count       int
	}
	total int
	turns *fair.Turns[*entry] // has the ready messages by key; nil without fair_by
}

// move is the only place where a message changes state.
func (l *ledger) move(m *entry, to state) {
	if l.turns != nil {
		l.moveTicket(m, m.state, to)
	}
	if m.state == sending {
		m.sub.inFlight--
	}
	if to == sending {
		m.sub.inFlight++
	}
	if m.state.isIn(blockingStates) {
		m.sub.blocking--
	}
	if to.isIn(blockingStates) {
		m.sub.blocking++
	}
	if m.state == keyPaused {
		m.sub.ofPausedKeys--
	}
	if to == keyPaused {
		m.sub.ofPausedKeys++
	}
	if m.state == absent {
		l.total++
		m.sub.unacked++
	} else {
		l.unlink(m)
	}
	m.state = to
	if to == absent {
		l.total--
		m.sub.unacked--
		m.free()
	} else {
		l.link(m)
	}
}

func (l *ledger) moveTicket(m *entry, from, to state) {
	if from == absent {
		m.ticket = l.turns.Join(m.key, m, m.Priority, m.sub.isLane)
	}
	if from == ready {
		l.turns.Dequeue(m.ticket)
	}
	if from == delayed {
		l.turns.AddDelayed(m.ticket, -1)
	}
	if to == delayed {
		l.turns.AddDelayed(m.ticket, 1)
	}
	if to == ready {
		l.turns.Enqueue(m.ticket)
	}
	if to == absent {
		l.turns.Leave(m.ticket)
	}
}

// setTurns begins or ends fair_by. The messages that are here keep the key that they came with, if any.
func (l *ledger) setTurns(turns *fair.Turns[*entry]) {
	l.turns = turns
	for s := range stateCount {
		for m := range l.in(s) {
			m.ticket = nil
			if turns != nil {
				l.moveTicket(m, absent, s)
			}
		}
	}
}

func (l *ledger) link(m *entry) {
	list := &l.lists[m.state]
	m.prev = list.last
	if m.prev == nil {
		list.first = m
	} else {
		m.prev.next = m
	}
	list.last = m
	list.count++
}

func (l *ledger) unlink(m *entry) {
	list := &l.lists[m.state]
	if m.prev == nil {
		list.first = m.next
	} else {
		m.prev.next = m.next
	}
	if m.next == nil {
		list.last = m.prev
	} else {
		m.next.prev = m.prev
	}
	m.prev = nil
	m.next = nil
	list.count--
}

func (l *ledger) count(s state) int    { return l.lists[s].count }
func (l *ledger) first(s state) *entry { return l.lists[s].first }
func (l *ledger) last(s state) *entry  { return l.lists[s].last }

func (l *ledger) hasAny(states []state) bool {
	return slices.ContainsFunc(states, func(s state) bool { return l.count(s) > 0 })
}

func (l *ledger) hasReady() bool { return l.hasAny(readyStates) }

// in yields the messages in the given states. The caller must not move any meanwhile.
func (l *ledger) in(states ...state) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for _, s := range states {
			for m := l.first(s); m != nil; m = m.next {
				if !yield(m) {
					return
				}
			}
		}
	}
}

// newestFirst is like in, but goes through each state from its end.
func (l *ledger) newestFirst(states ...state) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for _, s := range states {
			for m := l.last(s); m != nil; m = m.prev {
				if !yield(m) {
					return
				}
			}
		}
	}
}

// contains reports whether a message in the given states matches.
func (l *ledger) contains(matches func(*entry) bool, states ...state) bool {
	for m := range l.in(states...) {
		if matches(m) {
			return true
		}
	}
	return false
}
