package health

import (
	"cmp"
	"fmt"
	"time"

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

// Status is what a state counts as.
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
	copyPatience    = time.Second
	openingPatience = 2 * time.Second
	// Even with tiny intervals, a loop that is merely waiting for a core is not stuck.
	leastLoopPatience = 2 * time.Second
)

// Judge gives the one state that best explains a queue: a cause hides its symptoms.
func Judge(now time.Time, cfg config.Health, f Facts) Verdict {
	verdict := judgeState(now, cfg, &f)
	for _, remark := range [...]string{f.Postponed, f.Difference, f.Narrowed} {
		if remark != "" {
			verdict.Reason += "; " + remark
		}
	}
	return verdict
}

func judgeState(now time.Time, cfg config.Health, f *Facts) Verdict {
	ok := func(state State, c Condition) Verdict { return Verdict{state, OK, c} }
	degraded := func(state State, c Condition) Verdict { return Verdict{state, Degraded, c} }
	stalled := func(c Condition, clock time.Time) Verdict {
		if now.Sub(clock) >= cfg.FailAfter {
			return Verdict{Stalled, Failed, c}
		}
		return degraded(Stalled, c)
	}
	beatDue := f.Beat.Add(cfg.ProbeInterval + max(cfg.StallAfter, leastLoopPatience))
	requestDue := f.Overdue.Add(delivery.SendMargin + max(cfg.StallAfter, leastLoopPatience))
	quietSince := latest(f.LastActive, f.Subscribed)
	silentSince := latest(f.LastActive, f.Listening).Add(f.ExpectEvery)
	accepting := now.Sub(f.LastSuccess) < RunGap
	awaited := latest(f.OldestRequest, f.LastSuccess)
	standby := f.Standby && f.LastDelivery.Before(f.Subscribed)

	switch {
	case now.After(beatDue):
		return stalled(Condition{Since: beatDue, Reason: "the supervisor's own loop for this queue has stopped"}, beatDue)
	case !f.Overdue.IsZero() && now.After(requestDue):
		return stalled(Condition{Since: requestDue, Reason: "a request has outlived its timeout; the supervisor's own worker has stopped"}, requestDue)
	case f.Paused.Active() && f.Postponed != "" && f.SingleActive:
		return degraded(Paused, f.Paused) // no other replica can take over
	case f.Paused.Active():
		return ok(Paused, f.Paused)
	case f.Stall.Active() && !f.LastDelivery.After(f.Stall.Since):
		return stalled(f.Stall.Condition, latest(f.Stall.Since, f.Stall.BacklogFell))
	case f.NoProgress.Active() && !f.LastSettled.After(f.NoProgress.Since):
		if f.Unacked > 0 {
			return degraded(Stalled, f.NoProgress.Condition) // a restart would only cut these short too
		}
		return stalled(f.NoProgress.Condition, latest(latest(f.NoProgress.Since, f.NoProgress.BacklogFell), f.LastActive))
	case f.Moving.Active():
		return degraded(Moving, f.Moving)
	case f.Refused.Active():
		return degraded(Refused, f.Refused)
	case f.Connecting.Active():
		return degraded(Connecting, f.Connecting)
	case f.Opening.Active() && now.Sub(f.Opening.Since) >= openingPatience:
		return degraded(Connecting, f.Opening)
	case f.Blocked.Active() && now.Sub(f.Blocked.Since) >= copyPatience:
		return degraded(Blocked, f.Blocked)
	case f.NotDue && !accepting && !f.Holding.Active():
		return ok(Idle, f.Delayed)
	case f.Delayed.Active() && !accepting && !f.NotDue:
		return degraded(Failing, Condition{Since: cmp.Or(f.Failing.Since, f.Delayed.Since), Reason: f.Delayed.Reason, Detail: f.Delayed.Detail})
	case f.Holding.Active():
		return degraded(Holding, f.Holding)
	case !accepting && !standby && isFailing(now, cfg, f.Flow):
		return degraded(Failing, f.Failing.Condition)
	case f.InFlight > 0 && now.Sub(awaited) >= max(f.UsualTime, cfg.StallAfter, RunGap):
		return degraded(Failing, Condition{Since: awaited, Reason: "the handler accepts nothing, and its requests take unusually long"})
	case now.Sub(f.LastSuccess) < min(RunGap, cfg.ProbeInterval), accepting && f.Unacked > 0:
		return ok(Flowing, Condition{Since: f.BusySince, Reason: "the handler is taking messages"})
	case f.InFlight > 0:
		return ok(Flowing, Condition{Since: f.BusySince, Reason: "waiting for the handler to answer"})
	case f.Unacked > 0:
		return ok(Flowing, Condition{Since: f.BusySince, Reason: "messages wait for their turn under rate_limit, batch.wait or the window, or are being settled"})
	case standby:
		return ok(Standby, Condition{Since: f.Subscribed, Reason: "single active consumer, and another one may be active"})
	case f.ExpectEvery > 0 && now.After(silentSince):
		return degraded(Silent, Condition{Since: silentSince, Reason: fmt.Sprintf("no message has come within expect_every (%s)", f.ExpectEvery)})
	case f.Backlog == nil:
		return ok(Idle, Condition{Since: quietSince, Reason: "subscribed; this user may not ask the broker what waits"})
	case *f.Backlog > 0 && now.Sub(quietSince) < RunGap:
		return ok(Flowing, Condition{Since: quietSince, Reason: "subscribed, and waiting for the next delivery"})
	case *f.Backlog > 0:
		return ok(Idle, Condition{Since: quietSince, Reason: "subscribed; the broker has yet to deliver what it counted"})
	case f.Returning > 0:
		return ok(Idle, Condition{Since: quietSince, Reason: fmt.Sprintf("subscribed; %d retries are due, but stuck on their way back from a wait queue until the broker tries again", f.Returning)})
	case f.Waiting > 0:
		return ok(Idle, Condition{Since: quietSince, Reason: "subscribed; only retries wait, which are not due yet"})
	case f.RefusesRetries:
		return ok(Idle, Condition{Since: quietSince, Reason: "subscribed, and no message is ready; a retry that met a full queue would be minutes late"})
	default:
		return ok(Idle, Condition{Since: quietSince, Reason: "subscribed, and nothing waits"})
	}
}

// isFailing lets the failures of one or two messages expire, since their retries may have
// succeeded at another replica.
func isFailing(now time.Time, cfg config.Health, f Flow) bool {
	over := f.Failing.Until.Add(cfg.StallAfter)
	sameRun := f.Unacked > 0 && f.BusySince.Before(over)
	return f.Failing.Notable && (f.Failing.Lasting || sameRun || now.Before(over))
}

// JudgeBroker says what the state of the connections counts as.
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
	setUp := false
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
