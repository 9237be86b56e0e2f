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
	left      int // moves
	backlog   int // when it began
	moves     int
	isDue     bool // for a lane, whose backlog changes mostly by the messages that block it
	lastMove  time.Time
	refusedAt time.Time
}

func (l *lap) noteMove(now time.Time) {
	l.left--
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
		l.left = min(l.left, backlog)
		isUnderWay := l.left > 0 && s.isBlocked()
		hasChanged := l.isDue || backlog != l.backlog && (!s.isLane || l.moves == 0)
		mayFindMore := hasChanged && l.hasRested(restPerMove, 0, now)
		if !isUnderWay && (mayFindMore || l.hasRested(longRestPerMove, leastLongRest, now)) {
			*l = lap{left: backlog, backlog: backlog, lastMove: now, refusedAt: l.refusedAt}
		}
		s.moveWaitingKeys(now)
	})
}

// IsBlocked reports whether new messages may wait behind some that cannot be posted. NoteBacklog is then worth calling more often.
func (s *Subscription) IsBlocked() bool {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	return s.isBlocked() && s.mayRequeue(time.Now())
}

// isCrowded reports whether more messages are likely to wait at the source. Acks that are on their way keep the prefetch from being quite full.
func (s *Subscription) isCrowded() bool { return 2*s.unacked > s.prefetch }

func (s *Subscription) isBlocked() bool { return 2*s.blocking > s.prefetch }

func (s *Subscription) mayRequeue(now time.Time) bool {
	return !s.Ordered() && !s.engine.retriesInPlace() && s.hasRestedFromRefusal(now)
}

func (s *Subscription) hasRestedFromRefusal(now time.Time) bool {
	return !s.isReleased && now.Sub(s.lap.refusedAt) >= refusalRest
}

// makeWay moves messages that block their subscription to the back of its queue.
func (e *Engine) makeWay(now time.Time) {
	if e.ledger.count(readyAlone)+e.ledger.count(rationed)+e.ledger.count(held) == 0 {
		return
	}
	if !e.mayMove() {
		return
	}
	for _, s := range e.subscriptions {
		for s.lap.left > 0 && s.isBlocked() && s.mayRequeue(now) {
			s.lap.noteMove(now)
			// With its priority, a message would be first again.
			m := s.firstBlocking()
			e.requeue(m, Requeue{WithoutPriority: m.Priority > 0})
		}
	}
	e.offerToOtherReplicas(now)
}

func (s *Subscription) firstBlocking() *entry {
	for m := range s.engine.ledger.in(held, rationed, readyAlone) {
		if m.sub == s {
			return m
		}
	}
	return nil
}

// offerToOtherReplicas moves the messages that have been held here for long, since another replica's handler may work.
// That also keeps them clear of the source's AckTimeout.
func (e *Engine) offerToOtherReplicas(now time.Time) {
	for _, blocked := range [...]state{held, rationed} {
		for m := e.ledger.first(blocked); m != nil && m.sub.mayRequeue(now); m = e.ledger.first(blocked) {
			if due := m.arrived.Add(e.longHold()); due.After(now) {
				e.pace.wakeAt(due, now)
				break
			}
			e.requeue(m, Requeue{})
		}
	}
}
