package health

import (
	"cmp"
	"fmt"
	"time"

	"github.com/dustin/go-humanize/english"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/delivery"
)

// State is where a queue stands.
type State string

// The states of a queue.
const (
	Flowing    State = "flowing"
	Idle       State = "idle"
	Silent     State = "silent"
	Standby    State = "standby"
	Paused     State = "paused"
	Holding    State = "holding"
	Failing    State = "failing"
	Blocked    State = "blocked"
	Connecting State = "connecting"
	Refused    State = "refused"
	Moving     State = "moving"
	Stalled    State = "stalled"
)

// States lists every state.
var States = []State{Flowing, Idle, Silent, Standby, Paused, Holding, Failing, Blocked, Connecting, Refused, Moving, Stalled}

// Status is how good or bad a state is.
type Status string

// The statuses, from best to worst.
const (
	OK       Status = "ok"
	Degraded Status = "degraded"
	Failed   Status = "failed"
)

// Worse returns the worse of two statuses.
func (s Status) Worse(other Status) Status {
	if s == Failed || other == OK {
		return s
	}
	return other
}

// Verdict is the judgement on one queue.
type Verdict struct {
	State  State
	Status Status
	Condition
}

const (
	// RunGap is the longest pause within one run of messages.
	RunGap = 2 * time.Second
	// A copy is confirmed, and a subscription renewed, within milliseconds unless something is wrong.
	blockedGrace = time.Second
	openingGrace = 2 * time.Second
	// Even with tiny intervals, a loop that is merely waiting for a core is not stuck.
	minLoopGrace = 2 * time.Second
)

// Judge gives the one state that best explains a queue: a cause hides its symptoms.
func Judge(now time.Time, cfg config.Health, f Facts) Verdict {
	verdict := judgeState(now, cfg, &f)
	remarks := [...]string{f.Missed, f.Postponed, f.Difference, f.Narrowed, f.Unfair, describeKeys(f.HeldKeys, "held"), describeKeys(f.PausedKeys, "paused"), f.Unshared}
	for _, remark := range remarks {
		if remark != "" {
			verdict.Reason += "; " + remark
		}
	}
	return verdict
}

func describeKeys(count int, state string) string {
	if count == 0 {
		return ""
	}
	return english.Plural(count, "key of fair_by is ", "keys of fair_by are ") + state
}

func ok(state State, c Condition) Verdict       { return Verdict{state, OK, c} }
func degraded(state State, c Condition) Verdict { return Verdict{state, Degraded, c} }

// stalled fails once there has been no progress for fail_after.
func stalled(now time.Time, cfg config.Health, c Condition, lastProgress time.Time) Verdict {
	if now.Sub(lastProgress) >= cfg.FailAfter {
		return Verdict{Stalled, Failed, c}
	}
	return degraded(Stalled, c)
}

// judgeState goes through the troubles, causes before their symptoms.
func judgeState(now time.Time, cfg config.Health, f *Facts) Verdict {
	beatDue := f.Beat.Add(cfg.ProbeInterval + max(cfg.StallAfter, minLoopGrace))
	requestDue := f.Overdue.Add(delivery.SendMargin + max(cfg.StallAfter, minLoopGrace))
	accepting := f.isAccepting(now)
	waitingSince := latest(f.OldestRequest, f.LastSuccess)

	switch {
	case now.After(beatDue):
		return stalled(now, cfg, Condition{Since: beatDue, Reason: "the supervisor's own loop for this queue has stopped"}, beatDue)
	case !f.Overdue.IsZero() && now.After(requestDue):
		return stalled(now, cfg, Condition{Since: requestDue, Reason: "a request has outlived its timeout; the supervisor's own worker has stopped"}, requestDue)
	case f.Paused.Active() && f.Postponed != "" && f.SingleActive:
		return degraded(Paused, f.Paused) // no other replica can take over
	case f.Paused.Active():
		return ok(Paused, f.Paused)
	case f.Stall.Active() && !f.LastDelivery.After(f.Stall.Since):
		return stalled(now, cfg, f.Stall.Condition, latest(f.Stall.Since, f.Stall.BacklogFell))
	case f.NoProgress.Active() && !f.LastSettled.After(f.NoProgress.Since):
		if f.Unacked > 0 {
			return degraded(Stalled, f.NoProgress.Condition) // never failed: a restart would only interrupt these messages again
		}
		return stalled(now, cfg, f.NoProgress.Condition, latest(latest(f.NoProgress.Since, f.NoProgress.BacklogFell), f.LastActive))
	case f.Moving.Active():
		return degraded(Moving, f.Moving)
	case f.Refused.Active():
		return degraded(Refused, f.Refused)
	case f.Connecting.Active():
		return degraded(Connecting, f.Connecting)
	case f.Opening.Active() && now.Sub(f.Opening.Since) >= openingGrace:
		return degraded(Connecting, f.Opening)
	case f.Blocked.Active() && now.Sub(f.Blocked.Since) >= blockedGrace:
		return degraded(Blocked, f.Blocked)
	case f.LanesStuck.Active():
		return degraded(Blocked, f.LanesStuck)
	case f.NotDue && !accepting && !f.Holding.Active():
		return ok(Idle, f.Delayed)
	case f.Delayed.Active() && !accepting && !f.NotDue:
		return degraded(Failing, Condition{Since: cmp.Or(f.Failing.Since, f.Delayed.Since), Reason: f.Delayed.Reason, Detail: f.Delayed.Detail})
	case f.Holding.Active():
		return degraded(Holding, f.Holding)
	case !accepting && !f.isOnStandby() && isFailing(now, cfg, f.Flow):
		return degraded(Failing, f.Failing.Condition)
	case f.InFlight > 0 && now.Sub(waitingSince) >= max(f.UsualTime, cfg.StallAfter, RunGap):
		return degraded(Failing, Condition{Since: waitingSince, Reason: "the handler accepts nothing, and its requests take unusually long"})
	default:
		return judgeActivity(now, cfg, f)
	}
}

// judgeActivity says what a queue is doing when nothing is wrong with its broker or its handler.
func judgeActivity(now time.Time, cfg config.Health, f *Facts) Verdict {
	quietSince := latest(f.LastActive, f.Subscribed)
	silentSince := latest(f.LastActive, f.Listening).Add(f.ExpectEvery)
	flowing := func(reason string) Verdict { return ok(Flowing, Condition{Since: f.BusySince, Reason: reason}) }
	idle := func(reason string) Verdict { return ok(Idle, Condition{Since: quietSince, Reason: reason}) }

	switch {
	case now.Sub(f.LastSuccess) < min(RunGap, cfg.ProbeInterval), f.isAccepting(now) && f.Unacked > f.OfPausedKeys:
		return flowing("the handler is taking messages")
	case f.InFlight > 0:
		return flowing("waiting for the handler to answer")
	case f.Unacked > f.OfPausedKeys:
		return flowing("messages wait for their turn under a rate limit, batch.wait or the window, or are being settled")
	case f.isOnStandby():
		return ok(Standby, Condition{Since: f.Subscribed, Reason: cmp.Or(f.StandbyFor, "single active consumer, and another one may be active")})
	case f.ExpectEvery > 0 && now.After(silentSince):
		return degraded(Silent, Condition{Since: silentSince, Reason: fmt.Sprintf("no message has come within expect_every (%s)", f.ExpectEvery)})
	case f.OfPausedKeys > 0:
		return idle("subscribed; the messages that are here belong to paused keys")
	case f.Backlog == nil:
		return idle("subscribed; this user may not ask the broker what waits")
	case *f.Backlog > 0 && now.Sub(quietSince) < RunGap:
		return ok(Flowing, Condition{Since: quietSince, Reason: "subscribed, and waiting for the next delivery"})
	case *f.Backlog > 0:
		return idle("subscribed; the broker has yet to deliver what it counted")
	case f.Returning > 0:
		const stuck = "subscribed; %d retries are due, but stuck on their way back from a wait queue until the broker tries again"
		return idle(fmt.Sprintf(stuck, f.Returning))
	case f.Waiting > 0:
		return idle("subscribed; only retries wait, which are not due yet")
	case f.RefusesRetries:
		return idle("subscribed, and no message is ready; a retry that met a full queue would be minutes late")
	default:
		return idle("subscribed, and nothing waits")
	}
}

func (f *Facts) isAccepting(now time.Time) bool { return now.Sub(f.LastSuccess) < RunGap }

func (f *Facts) isOnStandby() bool { return f.Standby && f.LastDelivery.Before(f.Subscribed) }

// isFailing lets the failures of one or two messages expire, since their retries may have
// succeeded at another replica.
func isFailing(now time.Time, cfg config.Health, f Flow) bool {
	expiresAt := f.Failing.Until.Add(cfg.StallAfter)
	sameRun := f.Unacked > f.OfPausedKeys && f.BusySince.Before(expiresAt)
	return f.Failing.Notable && (f.Failing.Lasting || sameRun || now.Before(expiresAt))
}

// JudgeBroker gives the status of the connections.
func JudgeBroker(now time.Time, cfg config.Health, b Broker) Status {
	switch {
	case !b.Down.Active():
		return OK
	case cfg.MaxOutage > 0 && now.Sub(b.Down.Since) >= cfg.MaxOutage:
		return Failed
	default:
		return Degraded
	}
}

// Ready reports whether a rollout may go on: one refused queue must not block it.
func Ready(b Broker, queues []Facts) bool {
	setUp := len(queues) == 0 // the process only publishes
	for i := range queues {
		if !queues[i].Tried {
			return false
		}
		setUp = setUp || queues[i].SetUp
	}
	return setUp && !b.Down.Active()
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
