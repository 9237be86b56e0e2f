package health

import (
	"time"

	"amqp-supervisor/internal/config"
)

// DelayReport is all that is shown of a publish target's delayed messages. A count is nil until it has been taken.
type DelayReport struct {
	Queue    string `json:"queue"`   // the due queue, by which the dead commands know them
	Waiting  *int   `json:"waiting"` // not yet released, whether due or not
	Due      *int   `json:"due"`     // those of them that wait for a releaser
	Dead     *int   `json:"dead"`
	Released uint64 `json:"released"` // by this process
	Late     uint64 `json:"late"`     // those of them that were more than 2 s late
	Risks    []Risk `json:"risks,omitempty"`

	Verdict Verdict `json:"-"` // on the releaser, which the target's own state takes in
}

// ReleaserFacts is what is known of the loop that releases a target's delayed messages.
type ReleaserFacts struct {
	Beat        time.Time // the loop's latest sign of life
	Connecting  Condition
	Moving      Condition
	Refused     Condition
	Blocked     Condition // the message that has waited longest for the broker to take it
	Starved     Condition // messages are ready, and none is in hand or has been settled
	DeadRefused Condition
}

// One round of the releaser's loop may wait this long for the broker.
const releaserRound = 30 * time.Second

// JudgeReleaser gives the one state that best explains a releaser.
func JudgeReleaser(now time.Time, cfg config.Health, f ReleaserFacts) Verdict {
	beatDue := f.Beat.Add(cfg.ProbeInterval + releaserRound)
	switch {
	case f.Moving.Active():
		return degraded(Moving, f.Moving)
	case f.Refused.Active():
		return degraded(Refused, f.Refused)
	case f.Connecting.Active():
		return degraded(Connecting, f.Connecting)
	case now.After(beatDue):
		return stalled(now, cfg, Condition{Since: beatDue, Reason: "the supervisor's own loop for delayed messages has stopped, or waits for the broker"}, beatDue)
	case f.Blocked.Active() && now.Sub(f.Blocked.Since) >= openingGrace:
		return degraded(Blocked, f.Blocked)
	case f.Starved.Active() && now.Sub(f.Starved.Since) >= cfg.StallAfter:
		return stalled(now, cfg, f.Starved, f.Starved.Since)
	case f.DeadRefused.Active():
		return degraded(Blocked, f.DeadRefused)
	default:
		return ok(Idle, Condition{})
	}
}
