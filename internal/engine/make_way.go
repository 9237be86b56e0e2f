package engine

import "time"

// Messages that cannot be posted for now can fill a prefetch, and keep those behind them from the handler. So they
// go to the back of their queue. One lap of that brings every message past the engine. Another
// lap is of use only once something has changed, and each is followed by a rest, to spare the broker.

const (
	// The rest after a lap is this long for each message that it has moved.
	restPerMove = 2 * time.Millisecond
	// Some changes do not show, such as another replica's. So there is a lap in any case after this much longer a rest.
	longRestPerMove = 20 * time.Millisecond
	leastLongRest   = 5 * time.Minute
	// After the source has refused a move, the next waits this long.
	refusalRest = 5 * time.Second
)

// lap is one pass over the messages that wait at a subscription's source.
type lap struct {
	movesLeft  int
	moves      int
	lastMove   time.Time
	backlog    int  // when it began
	keyStarves bool // since it began, a key has run out of messages here that has more in a lane
	refusedAt  time.Time
}

func (l *lap) noteMove(now time.Time) {
	l.movesLeft--
	l.moves++
	l.lastMove = now
}

func (l *lap) hasRested(perMove, least time.Duration, now time.Time) bool {
	return now.Sub(l.lastMove) >= max(time.Duration(l.moves)*perMove, least)
}

// NoteBacklog takes the number of messages that wait at the source. Call it every few seconds.
func (s *Subscription) NoteBacklog(backlog int) {
	s.engine.update(func(now time.Time) {
		l := &s.lap
		l.movesLeft = min(l.movesLeft, backlog)
		if s.needsNewLap(backlog, now) {
			*l = lap{movesLeft: backlog, backlog: backlog, lastMove: now, refusedAt: l.refusedAt}
		}
		if !s.isLane || l.moves == 0 && l.movesLeft > 0 {
			s.engine.moveWaitingKeys(now)
		}
	})
}

func (s *Subscription) needsNewLap(backlog int, now time.Time) bool {
	l := &s.lap
	if isUnderWay := l.movesLeft > 0 && s.isClogged(); isUnderWay {
		return false
	}
	mayFindMore := backlog != l.backlog
	if s.isLane {
		mayFindMore = l.keyStarves // its backlog changes mostly by the very messages that are in the way
	}
	return mayFindMore && l.hasRested(restPerMove, 0, now) || l.hasRested(longRestPerMove, leastLongRest, now)
}

// IsClogged reports whether new messages may wait behind some that cannot be posted. NoteBacklog is then worth calling more often.
func (s *Subscription) IsClogged() bool {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	return s.isClogged() && s.mayRequeue(time.Now())
}

// isCrowded reports whether more messages are likely to wait at the source. Acks that are on their way keep the prefetch from being quite full.
func (s *Subscription) isCrowded() bool { return 2*s.unacked > s.prefetch }

func (s *Subscription) isClogged() bool { return 2*s.blocking > s.prefetch }

func (s *Subscription) mayRequeue(now time.Time) bool {
	return !s.Ordered() && !s.engine.retriesInPlace() && s.hasRestedFromRefusal(now)
}

func (m *entry) hasLane() bool { return m.ticket != nil && m.sub.engine.constraints.Lanes == LanesOpen }

func (m *entry) mayMoveBack(now time.Time) bool {
	return m.sub.mayRequeue(now) || m.hasLane() && m.sub.hasRestedFromRefusal(now)
}

// moveBack takes a message out of the way: to its key's lane if there is one, or else to the back of its queue.
func (e *Engine) moveBack(m *entry, how Requeue) {
	if m.hasLane() {
		e.setAside(m)
	} else {
		e.requeue(m, how)
	}
}

func (s *Subscription) hasRestedFromRefusal(now time.Time) bool {
	return !s.isReleased && now.Sub(s.lap.refusedAt) >= refusalRest
}

// makeWay moves messages that block their subscription to the back of its queue.
func (e *Engine) makeWay(now time.Time) {
	if !e.ledger.hasAny(blockingStates) || !e.mayMove() {
		return
	}
	for _, s := range e.subscriptions {
		for s.lap.movesLeft > 0 && s.isClogged() {
			m := s.firstBlocking()
			if !m.mayMoveBack(now) {
				break
			}
			s.lap.noteMove(now)
			// With its priority, a message would be first again.
			e.moveBack(m, Requeue{WithoutPriority: m.Priority > 0})
		}
	}
	e.offerToOtherReplicas(now)
}

func (s *Subscription) firstBlocking() *entry {
	for m := range s.engine.ledger.in(blockingStates...) {
		if m.sub == s {
			return m
		}
	}
	return nil
}

// offerToOtherReplicas moves the messages that have been held here for long, since another replica's handler may work.
// That also keeps them clear of the source's AckTimeout.
func (e *Engine) offerToOtherReplicas(now time.Time) {
	for _, blocked := range [...]state{held, rationed, keyPaused} {
		for m := e.ledger.first(blocked); m != nil && m.mayMoveBack(now); m = e.ledger.first(blocked) {
			if due := m.arrived.Add(e.longHold()); due.After(now) {
				e.pace.wakeAt(due, now)
				break
			}
			e.moveBack(m, Requeue{})
		}
	}
}
