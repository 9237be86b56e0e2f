package stream

import (
	"time"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pool"
)

// interruptions finds the stall that no single term shows: each one ends before a message is settled.
type interruptions struct {
	health.Progress
	lastAt time.Time
}

// noteInterruption is for a part in the group that has ended by no choice of ours.
func (r *reader) noteInterruption(began time.Time, cause error) {
	r.loop.Engine.UpdateFlow()
	flow := r.loop.Engine.Flow()
	switch {
	case flow.LastDelivery.Before(began):
	case flow.LastSettled.After(began) || flow.Holding.Active() || flow.OfPausedKeys > 0 || flow.NotDue:
		r.interruptions.Reset()
	default:
		r.interruptions.lastAt = time.Now()
		r.interruptions.Lost(r.loop.Health(), health.LostSubscription{Began: began, Ended: time.Now(), Cause: pool.Describe(cause)})
	}
}

// noProgress returns that stall, unless it is over.
func (r *reader) noProgress() health.Stall {
	if r.interruptions.Losses() > 0 {
		r.interruptions.SettledAt(r.loop.Engine.Flow().LastSettled)
		r.interruptions.Lasted(r.loop.Health(), time.Since(r.interruptions.lastAt))
	}
	return r.interruptions.Stall()
}
