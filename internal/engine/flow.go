package engine

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/blame"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/engine/window"
	"amqp-supervisor/internal/limits"
	"amqp-supervisor/internal/observe/health"
)

// Flow returns the facts for a health verdict. It never waits: if the engine is busy or
// stuck, they are the last ones taken.
func (e *Engine) Flow() health.Flow {
	if e.mu.TryLock() {
		defer e.mu.Unlock()
		e.lastFlow.Store(describeFlow(e))
	}
	return *e.lastFlow.Load()
}

// UpdateFlow takes the facts anew. It waits for the engine, so a stuck one stops the caller.
func (e *Engine) UpdateFlow() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.breaker.Tick(time.Now())
	e.lastFlow.Store(describeFlow(e))
}

// The functions below only read the engine, under its lock.

func describeFlow(e *Engine) *health.Flow {
	a := &e.activity
	flow := &health.Flow{
		InFlight: e.breaker.InFlight(), Unacked: e.ledger.total, Failing: a.failing,
		LastDelivery: a.lastDelivery, LastSuccess: a.lastSuccess, LastSettled: a.lastSettled, LastActive: a.lastActive,
		BusySince: a.busySince, ReturnedEarly: a.returnedEarly,
		Holding: describeHold(e), Blocked: describeBlock(e), Narrowed: describeNarrowing(e),
		Window: describeWindow(e), RateShare: describeShare(e), Addresses: e.setup.Load().sender.Addresses(),
	}
	flow.Failing.Lasting = flow.Failing.Lasting || e.ledger.count(held) > 0
	if turns := e.ledger.turns; turns != nil {
		flow.HeldKeys = turns.Held()
	}
	flow.OfPausedKeys = e.ledger.count(keyPaused)
	delays := e.ledger.count(delayed)
	if oldest := e.ledger.first(sending); oldest != nil {
		r := oldest.request
		flow.OldestRequest = r.try.Began
		flow.Overdue = r.try.Began.Add(r.setup.Handler.Timeout)
		flow.UsualTime = r.setup.Handler.Timeout / 2
		if longest, known := e.breaker.Longest(); known {
			flow.UsualTime = 2 * longest
		}
	} else if delays > 0 && flow.Unacked == delays+countBehindDelays(e)+flow.OfPausedKeys {
		flow.Delayed = describeDelay(e)
		flow.NotDue = isOnlyNotDue(e)
	}
	return flow
}

func describeHold(e *Engine) health.Condition {
	hold := e.breaker.Hold()
	isAccepting := time.Since(e.activity.lastSuccess) < health.RunGap
	if run := e.breaker.Run(); hold.Since.IsZero() && run.IsHold && !isAccepting {
		hold = blame.Hold{Since: run.Since, Reason: run.Reason, NextProbe: run.NextProbe}
	}
	if turns := e.ledger.turns; hold.Since.IsZero() && turns != nil && !isAccepting {
		if key := turns.HeldSince(); key.Active() {
			key.Detail = fmt.Sprintf("key %.64q", key.Detail)
			return key
		}
	}
	// With no message to probe it with, nothing more is known of the handler.
	if e.ledger.total == e.ledger.count(keyPaused) && !time.Now().Before(hold.NextProbe.Add(health.RunGap)) {
		return health.Condition{}
	}
	return health.Condition{Since: hold.Since, Reason: hold.Reason}
}

func describeWindow(e *Engine) health.Window {
	q := e.Queue()
	cause, at := e.breaker.Window().LastChange()
	return health.Window{
		Size: e.breaker.Window().Size(), Ceiling: q.Ceiling(), Auto: q.Concurrency == config.Auto,
		Cause: string(cause), Reason: window.Causes[cause], ChangedAt: at.UTC(),
	}
}

// countBehindDelays counts the messages that may be waiting for a retry in place of their key.
func countBehindDelays(e *Engine) int {
	if e.firstInTurn() == nil {
		return e.ledger.count(queued) + e.ledger.count(ready)
	}
	return e.ledger.count(queued)
}

// isOnlyNotDue reports whether every delay is one that the handler asked for, and holds no other message up.
func isOnlyNotDue(e *Engine) bool {
	hasFailed := func(m *entry) bool { return m.failure.result.Outcome != delivery.Later }
	return !e.ledger.contains(hasFailed, delayed) && countBehindDelays(e) == 0 && !e.isPrefetchFull()
}

// describeDelay names the retry in place that keeps the most messages waiting, or else the next.
func describeDelay(e *Engine) health.Condition {
	behind := map[string]int{}
	for m := range e.ledger.in(queued) {
		behind[m.key]++
	}
	worst := e.ledger.first(delayed)
	for m := range e.ledger.in(delayed) {
		more := behind[m.key] - behind[worst.key]
		if more > 0 || more == 0 && m.failure.due.Before(worst.failure.due) {
			worst = m
		}
	}
	delay := health.Condition{Since: e.activity.lastActive}
	if worst.sub.Ordered() && worst.sub.orderBy != config.OrderByQueue {
		delay.Detail = fmt.Sprintf("key %.64q", worst.key)
	}
	text := "a message waits for a retry that is due at " + worst.failure.due.UTC().Format(time.RFC3339)
	if others := e.ledger.total - 1; others > 0 {
		text += fmt.Sprintf(", and %d more cannot move", others)
	}
	delay.Reason = text + "; " + worst.failure.result.Reason
	return delay
}

// describeBlock says why a message can get no request at all.
func describeBlock(e *Engine) health.Condition {
	if m := e.ledger.first(oversized); m != nil {
		return describeOversized(e, m)
	}
	if missing := describeMissingShare(e); missing.Active() {
		return missing
	}
	if e.isFullOfPausedKeys() {
		const reason = "the messages of paused keys fill the prefetch and cannot be moved, so other keys wait too"
		return health.Condition{Since: e.ledger.last(keyPaused).arrived, Reason: reason}
	}
	if e.breaker.InFlight() > 0 || e.pace.shortage == limits.None {
		return health.Condition{}
	}
	blocked := health.Condition{Since: e.pace.shortSince, Reason: "its next request waits its turn for memory under memory_limit"}
	if e.pace.shortage == limits.Descriptors {
		blocked.Reason = "other queues' requests have every file descriptor; raise the limit of open files"
	}
	return blocked
}

func describeOversized(e *Engine, m *entry) health.Condition {
	name := fmt.Sprintf("routing key %.64q", m.RoutingKey)
	if id := m.PublishersID(e.Queue().IDFrom); id != "" {
		name = fmt.Sprintf("message %.64q", id)
	}
	share := e.memory.share
	reason := fmt.Sprintf("a message of %s can never fit: its request needs %s, and a memory_limit of %s leaves %s for one; "+
		"it stays with the broker until the limit is raised", inUnits(m.size), inUnits(m.size+m.scratch), inUnits(share.Limit()), inUnits(share.Largest()))
	if m.body != nil && !m.body.IsStored() {
		reason = "with no folder to park in, a delivery limit may drop it: " + reason
	}
	if others := e.ledger.count(oversized) - 1; others > 0 {
		reason += fmt.Sprintf(", as do %d more", others)
	}
	return health.Condition{Since: m.arrived, Reason: reason, Detail: name}
}

// describeNarrowing says how memory_limit slows the queue, if it does.
func describeNarrowing(e *Engine) string {
	prefetch := e.demand.subscribed
	switch {
	case e.memory.maxPrefetch != 0 && e.ledger.total > 0 && prefetch < e.Queue().Prefetch:
		return fmt.Sprintf("memory_limit keeps its prefetch at %d, for messages of about %s", prefetch, inUnits(e.memory.averageSize))
	case e.pace.shortage == limits.Memory && e.breaker.InFlight() > 0:
		return fmt.Sprintf("memory_limit keeps its requests in flight at %d", e.breaker.InFlight())
	default:
		return ""
	}
}

func inUnits(bytes int) string { return humanize.IBytes(uint64(max(bytes, 0))) }
