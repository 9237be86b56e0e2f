package recovery

import (
	"time"

	"amqp-supervisor/internal/health"
	"amqp-supervisor/internal/pool"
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
	scope  scope
	depths topology.Depths
	err    error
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
	case l.Copies.TakeCopied() || *l.known.depths != topology.Depths{}:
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
	if what == everything {
		apply, u.last, u.again = plan.Apply, time.Now(), false
	}
	go func() {
		result := upkeepResult{scope: what}
		result.err = u.conn.WithSpare(func(ch topology.Declarer) (err error) {
			result.depths, err = apply(ch)
			return err
		})
		u.results <- result
	}()
}

// blameIfLost finds out whether it was this queue's upkeep that cost the connection.
func (u *upkeep) blameIfLost() {
	if u.running && u.conn.Err() != nil {
		u.loop.blameOverrun((<-u.results).err)
	}
}

// finish returns an error only where the connection is lost.
func (u *upkeep) finish(result upkeepResult) error {
	u.running = false
	known := &u.loop.known
	switch {
	case pool.IsRefusal(result.err):
		known.link.Refused = known.link.Refused.Continue(time.Now(), "still consuming, but the topology cannot be restored: "+pool.Describe(result.err))
	case result.err != nil:
		return result.err
	default:
		known.depths = &result.depths
		if result.scope == everything {
			known.link.Refused = health.Condition{}
		}
	}
	if u.again {
		u.start(everything)
	}
	return nil
}
