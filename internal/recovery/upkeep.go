package recovery

import (
	"reflect"
	"time"

	"amqp-supervisor/internal/topology"
)

type scope int

const (
	waitAndDeadQueues scope = iota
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
	return &upkeep{loop: l, conn: s.conn, results: make(chan upkeepResult, 1), last: s.began}
}

// startIfDue is called at each probe, and starts early if the next would be too late.
func (u *upkeep) startIfDue() {
	l, settings := u.loop, u.loop.health()
	switch {
	case u.running:
	case time.Since(u.last)+settings.ProbeInterval >= settings.ReconcileInterval:
		u.start(everything)
	case l.Copies.TakeCopied() || l.found.Depths != topology.Depths{}:
		u.start(waitAndDeadQueues)
	}
}

func (u *upkeep) start(what scope) {
	if u.running {
		u.again = u.again || what == everything
		return
	}
	u.running = true
	plan := u.loop.plan()
	apply := plan.ApplyWaitAndDeadQueues
	result := upkeepResult{scope: what, plan: plan, found: u.loop.found.Clone()}
	if what == everything {
		apply, u.last, u.again = plan.Apply, time.Now(), false
	}
	go func() {
		result.err = u.conn.WithSpare(func(ch topology.Declarer) error { return apply(ch, &result.found) })
		u.results <- result
	}()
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
