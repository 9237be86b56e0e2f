package engine

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/delivery"
)

// delay has a message wait before its next try. It waits with the broker, where it takes up no prefetch,
// or else in place. outcome is counted once the wait has begun.
func (e *Engine) delay(m *entry, f *failure, delay time.Duration, outcome delivery.Outcome, now time.Time) {
	f.due = now.Add(delay)
	if m.retriesInPlace() {
		e.count(m, outcome)
		e.delayInPlace(m, f, now)
		return
	}
	e.settleAtSource(m, RetryAfter{delay}, func(_ Receipt, err error, now time.Time) {
		switch {
		case err == nil:
			e.finish(m, outcome, now)
		case errors.Is(err, ErrRetryInPlace):
			e.count(m, outcome)
			e.delayInPlace(m, f, now)
		default:
			e.leaveUnacked(m)
		}
	})
}

// retriesInPlace reports whether failed messages stay in the process, by the config or because a copy would not be safe.
func (e *Engine) retriesInPlace() bool {
	return e.Queue().RetriesInPlace() || e.constraints.RetriesInPlace
}

func (m *entry) retriesInPlace() bool { return m.sub.Ordered() || m.sub.engine.retriesInPlace() }

// delayInPlace keeps a message unacked until f.due.
func (e *Engine) delayInPlace(m *entry, f *failure, now time.Time) {
	m.markUnrecorded()
	m.failure = f
	e.ledger.move(m, delayed)
	if m.sub.isReleased {
		e.leaveUnacked(m)
		return
	}
	f.timer = time.AfterFunc(f.due.Sub(now), func() {
		e.update(func(now time.Time) {
			if m.state == delayed {
				e.readyIfDue(m, now)
			}
		})
	})
	e.rescueIfItWaits(m)
}

// delayAfterFailure is delay, made longer if the failure's Retry-After asks for that.
func (e *Engine) delayAfterFailure(m *entry, result *delivery.Result, delay time.Duration, outcome delivery.Outcome, now time.Time) {
	asked := result.CappedRetryAfter()
	if asked > delay {
		delay = e.Queue().Retry.Covering(asked)
		m.NotBefore = now.Add(asked).UnixMilli()
	}
	e.activity.failing.Until = now.Add(max(delay, asked))
	e.delay(m, &failure{result: *result}, delay, outcome, now)
}

// postpone has a message wait for as long as its handler asks, or else for its next delay.
func (e *Engine) postpone(m *entry, result *delivery.Result, now time.Time) {
	retry := &e.Queue().Retry
	m.Deferrals++
	m.LaterSince = cmp.Or(m.LaterSince, now.UnixMilli())
	m.NotBefore = now.Add(cmp.Or(result.RetryAfter, retry.Delay(m.Deferrals))).UnixMilli()
	m.markUnrecorded() // until a copy is confirmed
	e.delay(m, &failure{result: *result}, retry.Covering(m.timeLeft(retry, now)), delivery.Later, now)
}

// readyIfDue makes a message ready, unless its handler has asked for a time that has yet to come. It then waits for that.
func (e *Engine) readyIfDue(m *entry, now time.Time) {
	retry := &e.Queue().Retry
	left := m.timeLeft(retry, now)
	if left <= 0 {
		m.NotBefore = 0
		e.makeReady(m, now)
		return
	}
	notDue := &failure{result: delivery.Result{Outcome: delivery.Later, Reason: "the handler has asked for it later"}}
	if m.LaterSince == 0 {
		notDue.result = delivery.Result{Outcome: delivery.Retry, Reason: "the handler has failed with Retry-After"}
	}
	if left > earlyMargin {
		e.delay(m, notDue, retry.Covering(left), notCounted, now)
		return
	}
	notDue.due = now.Add(left)
	e.delayInPlace(m, notDue, now)
}

// timeLeft is how much remains of the time that the handler has asked for. It ends at give_up_after,
// so that a postponed message is posted once more before it is given up.
func (m *entry) timeLeft(retry *config.Retry, now time.Time) time.Duration {
	if m.NotBefore == 0 {
		return 0
	}
	left := time.UnixMilli(m.NotBefore).Sub(now)
	if m.LaterSince == 0 {
		return min(left, delivery.MaxRetryAfter) // it comes from a failure's Retry-After, not from the outcome "later"
	}
	return min(left, m.giveUpAt(retry).Sub(now))
}

func (m *entry) giveUpAt(retry *config.Retry) time.Time {
	return time.UnixMilli(m.LaterSince).Add(retry.GiveUpAfter)
}

// isGivenUp reports whether tries with such a result have gone on for all of give_up_after.
func (m *entry) isGivenUp(result *delivery.Result, retry *config.Retry, now time.Time) bool {
	since := m.Trouble.FailingSince
	if result.Outcome == delivery.Later {
		since = m.LaterSince
	}
	return since != 0 && now.Sub(time.UnixMilli(since)) >= retry.GiveUpAfter
}

func (e *Engine) giveUp(m *entry, result delivery.Result, now time.Time) {
	why := "has kept failing among accepted messages for longer"
	if result.Outcome == delivery.Later {
		why = "has asked for more time"
	}
	result.Reason += fmt.Sprintf(", and %s than give_up_after (%s)", why, e.Queue().Retry.GiveUpAfter)
	e.deadLetter(m, &result, lastFailure(&result, now))
}
