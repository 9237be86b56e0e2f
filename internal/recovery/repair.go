package recovery

import "time"

// repair answers a stall. The session then ends, which gives a new channel and tag.
func (l *loop) repair(s *session, withConnection bool) {
	moved := withConnection && l.lease.Isolate()
	l.Meter.Repaired(moved)
	l.beat()
	step := "a new channel and tag"
	if moved {
		step = "a new connection of its own"
	}
	if l.supervisor.routineLogs.Allow() {
		l.log.Warn("repairing a stall with "+step, "reason", l.watch.Stall().Reason, "old_tag", s.tag)
	}
}

// isolation paces the way back to a shared connection, which may be what was wrong.
type isolation struct {
	calm     time.Duration
	rejoined time.Time
}

// rejoinIfCalm gives up a connection of the queue's own once all has been well for a while.
// If the trouble comes straight back, the next while is twice as long.
func (l *loop) rejoinIfCalm(s *session) bool {
	if !l.lease.Isolated() || l.watch.Stall().Active() || l.progress.Losses() > 0 {
		return false
	}
	calm := l.health().FailAfter
	if was := l.isolation; s.began.Sub(was.rejoined) < was.calm {
		calm = min(2*was.calm, 32*calm)
	}
	if time.Since(s.began) < calm || !l.mayEndSession(s) {
		return false
	}
	l.isolation = isolation{calm, time.Now()}
	l.lease.Rejoin()
	l.log.Info("back on a shared connection")
	return true
}
