package engine

import (
	"fmt"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/blame"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/observe/health"
)

// After this many different messages fail in a row, the queue is failing until one is accepted.
const failuresInARun = 3

// activity is the recent past, as far as health needs it.
type activity struct {
	lastDelivery  time.Time
	lastSuccess   time.Time
	lastSettled   time.Time
	lastActive    time.Time
	busySince     time.Time
	returnedEarly time.Time
	failing       health.Failures
	failedInARow  int
}

func (a *activity) delivered(now time.Time, wasEmpty bool) {
	if wasEmpty && now.Sub(a.lastActive) >= health.RunGap {
		a.busySince = now
	}
	a.lastDelivery, a.lastActive = now, now
}

func (a *activity) note(now time.Time, result *delivery.Result) {
	switch {
	case result.Outcome == delivery.Ack:
		a.lastSuccess = now
		a.working()
	case result.Outcome == delivery.Later:
		a.working()
	case result.Reach == delivery.Unanswered:
		a.failed(now, result.Reason, true)
	}
}

func (a *activity) working() { a.failing, a.failedInARow = health.Failures{}, 0 }

func (a *activity) failed(now time.Time, reason string, notable bool) {
	f := &a.failing
	f.Condition, f.Until, f.Notable = f.Continue(now, reason), now, f.Notable || notable
}

// rejected notes a failure that cost an attempt. One dead letter alone is the message's fault, and no reason to call the queue failing.
func (a *activity) rejected(now time.Time, result *delivery.Result, newMessage bool) {
	if newMessage {
		a.failedInARow++
	}
	a.failing.Lasting = a.failedInARow >= failuresInARun
	a.failed(now, result.Reason, result.Outcome != delivery.Dead || a.failing.Lasting)
}

// Flow returns the facts for a health verdict. It never waits: if the engine is busy or
// stuck, they are the last ones taken.
func (d *Engine) Flow() health.Flow {
	if d.mu.TryLock() {
		defer d.mu.Unlock()
		d.takeFlow()
	}
	return *d.lastFlow.Load()
}

// UpdateFlow takes the facts anew. It waits for the engine, so a stuck one stops the caller.
func (d *Engine) UpdateFlow() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.breaker.Tick(time.Now())
	d.takeFlow()
}

func (d *Engine) takeFlow() {
	a, now := &d.activity, time.Now()
	flow := health.Flow{
		InFlight: d.breaker.InFlight(), Unacked: d.ledger.total, Failing: a.failing, Blocked: d.parts.Settler.Blocked(),
		LastDelivery: a.lastDelivery, LastSuccess: a.lastSuccess, LastSettled: a.lastSettled, LastActive: a.lastActive, BusySince: a.busySince, ReturnedEarly: a.returnedEarly,
		Window: d.describeWindow(), Addresses: d.setup.Load().sender.Addresses(),
	}
	if !d.pace.starved.IsZero() {
		flow.Blocked = health.Condition{Since: d.pace.starved, Reason: "other queues' requests have every file descriptor; raise the limit of open files"}
	}
	// With no message to probe it with, nothing more is known of the handler.
	if hold := d.breaker.Hold(); d.breaker.State() == blame.Down && (flow.Unacked > 0 || now.Before(hold.NextProbe.Add(health.RunGap))) {
		flow.Holding = health.Condition{Since: hold.Since, Reason: hold.Reason}
	}
	if oldest := d.ledger.first(sending); oldest != nil {
		r := oldest.request
		flow.OldestRequest, flow.Overdue = r.try.Began, r.try.Began.Add(r.setup.Handler.Timeout)
		flow.UsualTime = r.setup.Handler.Timeout / 2
		if longest, known := d.breaker.Longest(); known {
			flow.UsualTime = 2 * longest
		}
	} else if flow.Unacked > 0 && flow.Unacked == d.ledger.count(delayed)+d.ledger.count(behindKey) && d.ledger.count(delayed) > 0 {
		flow.Delayed, flow.NotDue = d.describeDelay(), d.isOnlyNotDue()
	}
	d.describeRoom(&flow)
	d.lastFlow.Store(&flow)
}

func (d *Engine) describeWindow() health.Window {
	window, q := d.breaker.Window(), d.queue()
	cause, at := window.LastChange()
	return health.Window{
		Size: window.Size(), Ceiling: q.Ceiling(), Auto: q.Concurrency == config.Auto, Cause: string(cause), Reason: blame.Causes[cause], ChangedAt: at.UTC(),
	}
}

// isOnlyNotDue reports whether every delay is one that the handler asked for, and holds no other message up.
func (d *Engine) isOnlyNotDue() bool {
	for e := range d.ledger.in(delayed) {
		if e.failure.result.Outcome != delivery.Later {
			return false
		}
	}
	return d.ledger.count(behindKey) == 0 && !d.prefetchIsFull()
}

// describeDelay names the retry in place that keeps the most messages waiting, or else the next.
func (d *Engine) describeDelay() health.Condition {
	var worst *entry
	behind := func(e *entry) int { return len(d.ledger.followers[e.key]) }
	for e := range d.ledger.in(delayed) {
		if worst == nil || behind(e) > behind(worst) || behind(e) == behind(worst) && e.failure.due.Before(worst.failure.due) {
			worst = e
		}
	}
	delay := health.Condition{Since: d.activity.lastActive}
	if worst.sub.Ordered() && worst.sub.orderBy != config.OrderByQueue {
		delay.Detail = fmt.Sprintf("key %.64q", worst.key)
	}
	text := "a message waits for a retry that is due at " + worst.failure.due.UTC().Format(time.RFC3339)
	if others := d.ledger.total - 1; others > 0 {
		text += fmt.Sprintf(", and %d more cannot move", others)
	}
	delay.Reason = text + "; " + worst.failure.result.Reason
	return delay
}
