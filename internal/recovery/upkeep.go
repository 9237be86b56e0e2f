package recovery

import (
	"reflect"
	"time"

	"amqp-supervisor/internal/rabbit/topology"
)

type scope int

const (
	movingCounts scope = iota // of wait and dead queues
	everything
)

// upkeep declares the topology again during a session, since a deleted binding or exchange gives
// no signal, and counts the wait and dead queues while at it. The declares run beside the loop and
// on the spare channel, so neither a wait for that channel nor a refusal holds consuming up.
type upkeep struct {
	loop    *loop
	conn    Conn
	results chan upkeepResult
	running bool
	again   bool      // everything is to be declared once the running round ends
	last    time.Time // when everything was declared
}

type upkeepResult struct {
	scope scope
	plan  *topology.Plan
	found topology.Found
	err   error
}

func newUpkeep(l *loop, s *session) *upkeep {
	l.search.begin()
	return &upkeep{loop: l, conn: s.conn, results: make(chan upkeepResult, 1), last: s.began}
}

// startIfDue is called at each probe, and starts early if the next would be too late.
func (u *upkeep) startIfDue() {
	switch settings := u.loop.health(); {
	case u.running:
	case time.Since(u.last)+settings.ProbeInterval >= settings.ReconcileInterval:
		u.start(everything)
	default:
		u.start(movingCounts)
	}
}

func (u *upkeep) start(what scope) {
	if u.running {
		u.again = u.again || what == everything
		return
	}
	l := u.loop
	l.noteWhatHasMoved()
	sought := l.waitQueuesToSeek()
	if what == movingCounts && len(sought) == 0 && !l.found.NeedsRecount() {
		return
	}
	u.running = true
	plan := l.plan()
	apply := plan.Recount
	result := upkeepResult{scope: what, plan: plan, found: l.found.Clone()}
	for _, name := range sought {
		result.found.Seek(name)
	}
	if what == everything {
		apply, u.last, u.again = plan.Apply, time.Now(), false
	}
	go func() {
		result.err = u.conn.WithSpare(func(ch topology.Declarer) error { return apply(l.noting(ch), &result.found) })
		u.results <- result
	}()
}

// noteWhatHasMoved must not run beside a round, whose result would undo it.
func (l *loop) noteWhatHasMoved() {
	for name, use := range l.Copies.TakeUses() {
		l.found.NoteUse(name, use)
	}
	expiry := l.known.traits.DeadExpiry
	mustKeepAlive := l.found.Depths.Dead > 0 && expiry != topology.NoLimit && expiry < 2*l.health().ReconcileInterval
	if dead := l.applied.plan.Dead; dead != nil && (l.deadStirred.Swap(false) || mustKeepAlive) {
		l.found.ScheduleRecount(dead.Name)
	}
}

// blameIfLost finds out whether it was this queue's upkeep that cost the connection.
func (u *upkeep) blameIfLost() {
	if u.running && u.conn.Err() != nil {
		u.loop.blameOverrun((<-u.results).err)
	}
}

// finish returns an error only where the session cannot go on. The queue is being consumed, so a
// refusal is part of what was found.
func (u *upkeep) finish(result upkeepResult) error {
	u.running = false
	if result.err != nil {
		return result.err
	}
	l := u.loop
	changed := !reflect.DeepEqual(l.found.Sides, result.found.Sides)
	if l.learn(result.found); result.scope == everything {
		l.noteProven(result.plan)
	}
	if changed || result.scope == everything {
		l.assess()
	}
	if u.again {
		u.start(everything)
	}
	return nil
}
