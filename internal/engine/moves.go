package engine

import (
	"context"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/engine/blame"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/rabbit/settle"
)

// The functions in this file each take a message one step through the ledger, under the lock.

// enqueue admits a new message, or puts it behind its key.
func (d *Engine) enqueue(e *entry, now time.Time) {
	if !e.sub.Ordered() || d.ledger.takeKey(e) {
		d.admit(e, now)
	}
}

// admit takes up a message whose turn has come.
func (d *Engine) admit(e *entry, now time.Time) {
	earlier := d.memory.recall(e)
	switch problem := e.Undecodable; {
	case problem != "":
		result := delivery.Result{Outcome: delivery.Dead, Reason: "a message cannot be decoded", Excerpt: problem}
		d.activity.failed(now, result.Reason, true)
		d.deadLetter(e, &result, lastFailure(&result, now))
	case e.PendingReject != nil:
		d.deadLetter(e, &delivery.Result{Status: e.PendingReject.Status, Reason: "its attempts had ended"}, *e.PendingReject)
	case e.Returns > 0:
		d.admitReturned(e, earlier, now)
	default:
		d.resume(e, earlier, now)
	}
}

// A retry that is back earlier than this waits out the rest. Replicas' clocks may differ by a little.
const earlyMargin = 500 * time.Millisecond

// resume has a message go, once any delay that it was in has passed.
func (d *Engine) resume(e *entry, earlier *failure, now time.Time) {
	switch early := time.UnixMilli(e.DueAt).Sub(now); {
	case earlier != nil && earlier.due.After(now):
		d.delayInPlace(e, earlier, now)
	case early > earlyMargin:
		d.activity.returnedEarly = now
		due := now.Add(min(early, slices.Max(d.queue().Retry.Delays)))
		d.delayInPlace(e, &failure{due: due, result: delivery.Result{Reason: "its wait queue sent it back early"}}, now)
	default:
		d.afterDelay(e, now)
	}
}

// retriesInPlace reports whether failed messages stay here, by the config or because a copy would not be safe.
func (d *Engine) retriesInPlace() bool {
	return d.queue().RetriesInPlace() || d.traits.NoWaitQueues || d.traits.Full
}

func (e *entry) retriesInPlace() bool { return e.sub.Ordered() || e.sub.d.retriesInPlace() }

func (d *Engine) makeReady(e *entry, now time.Time) {
	switch e.failure = nil; {
	case e.sub.isReleased:
		d.returnToBroker(e, now)
		return
	case d.room.neverFits(e):
		d.ledger.move(e, oversized)
		d.signalChange()
	case e.history.Isolation == blame.Alone:
		e.failure = &failure{due: now}
		d.ledger.move(e, readyAlone)
	default:
		d.ledger.move(e, ready)
	}
	d.rescueIfItWaits(e)
}

// delay sets a message aside until f.due. A non-empty outcome is counted once it is.
func (d *Engine) delay(e *entry, f *failure, delay time.Duration, outcome delivery.Outcome, now time.Time) {
	f.due = now.Add(delay)
	inPlace := func(now time.Time) {
		d.count(outcome)
		d.delayInPlace(e, f, now)
	}
	if e.retriesInPlace() {
		inPlace(now)
		return
	}
	d.settleAside(e, func(ctx context.Context, unacked settle.Delivery) error {
		return d.parts.Settler.Wait(ctx, unacked, delay)
	}, func(err error, now time.Time) {
		if settle.MustStay(err) {
			inPlace(now)
			return
		}
		d.afterSettling(e, outcome, err, now)
	})
}

func (d *Engine) delayInPlace(e *entry, f *failure, now time.Time) {
	e.markUnrecorded()
	e.failure = f
	d.ledger.move(e, delayed)
	if e.sub.isReleased {
		d.returnToBroker(e, now)
		return
	}
	f.timer = time.AfterFunc(f.due.Sub(now), func() {
		d.update(func(now time.Time) {
			if e.state == delayed {
				d.afterDelay(e, now)
			}
		})
	})
	d.rescueIfItWaits(e)
}

func lastFailure(result *delivery.Result, now time.Time) message.Failure {
	last := message.Failure{Status: result.Status, Error: result.Reason, At: now}
	if result.Excerpt != "" {
		last.Error += ": " + result.Excerpt
	}
	return last
}

func (d *Engine) deadLetter(e *entry, result *delivery.Result, last message.Failure) {
	failed, outcome := &failure{result: *result}, delivery.Outcome("")
	d.settleAside(e, func(ctx context.Context, unacked settle.Delivery) error {
		done, err := d.parts.Settler.DeadLetter(ctx, unacked, last)
		if done {
			outcome = delivery.Dead
		}
		return err
	}, func(err error, now time.Time) {
		if outcome == delivery.Dead {
			d.logDeadLetter(e, &failed.result, now)
		}
		d.afterSettling(e, outcome, err, now)
	})
}

func (d *Engine) ack(e *entry, result *delivery.Result, now time.Time) {
	if result.Reply == nil {
		e.sub.acker.Ack(e.tag)
		d.logTry(e, result, blame.Ack, now)
		d.afterSettling(e, delivery.Ack, nil, now)
		return
	}
	e.charge(len(result.Reply.Body))
	d.settleAside(e, func(ctx context.Context, unacked settle.Delivery) error {
		return d.parts.Settler.Reply(ctx, unacked, result.Reply)
	}, func(err error, now time.Time) {
		action := blame.Ack
		if err != nil {
			action = blame.ReturnToBroker
		}
		d.logTry(e, result, action, now)
		d.afterSettling(e, delivery.Ack, err, now)
	})
}

// requeue moves a message to the back of its queue. If the broker takes no copy, the original goes on.
func (d *Engine) requeue(e *entry, copyOf func(*message.Message) amqp.Publishing) {
	d.settleAside(e, func(ctx context.Context, unacked settle.Delivery) error {
		return d.parts.Settler.Requeue(ctx, unacked, copyOf(unacked.Message))
	}, func(err error, now time.Time) {
		if err == nil {
			d.afterSettling(e, "", nil, now)
			return
		}
		// Where it cannot make way for another probe, the prefetch has to reach past it.
		if d.breaker.Hold().Reached {
			d.widen(d.queue().Prefetch)
		}
		d.makeReady(e, now)
	})
}

// settleAside runs do away from the lock and the workers, and then done under the lock. The
// message stays unacked meanwhile, so the prefetch bounds how many of these there are.
func (d *Engine) settleAside(e *entry, do func(context.Context, settle.Delivery) error, done func(error, time.Time)) {
	// The copy can be delivered before its confirm arrives, so its history must be there first.
	kept := d.memory.rememberHistory(e, d.queue().Prefetch)
	d.ledger.move(e, settling)
	unacked := settle.Delivery{Message: &e.Message.Message, Settings: d.queue(), Acker: e.sub.acker, Tag: e.tag, Released: e.sub.released}
	if e.parked {
		unacked.Parked = e.body
	}
	go func() {
		err := e.withHeaders(func() error { return do(d.aborted, unacked) })
		d.update(func(now time.Time) {
			if err != nil {
				d.memory.withdraw(e, kept)
			}
			done(err, now)
		})
	}()
}

func (d *Engine) afterSettling(e *entry, outcome delivery.Outcome, err error, now time.Time) {
	if err != nil {
		d.returnToBroker(e, now)
		return
	}
	if e.sub.burst != nil {
		e.sub.burst.settle(e)
	}
	if e.Returns > 0 {
		d.signalChange()
	}
	if outcome != "" {
		d.activity.lastSettled = now // a mere copy is no progress
	}
	e.sub.noteSettled()
	d.count(outcome)
	d.forget(e, now)
}

func (d *Engine) count(outcome delivery.Outcome) {
	if outcome != "" {
		d.parts.Meter.Outcome(outcome)
	}
}

// returnToBroker leaves a message unacked, to go back when its channel closes.
func (d *Engine) returnToBroker(e *entry, now time.Time) {
	if e.state == delayed && e.failure.timer != nil {
		e.failure.timer.Stop()
	}
	d.memory.rememberAll(e, d.queue().Prefetch)
	d.forget(e, now)
}

// forget ends the engine's part in a message, settled or not, and frees its key.
func (d *Engine) forget(e *entry, now time.Time) {
	d.ledger.move(e, absent)
	e.sub.noteIfDrained()
	if e.sub.Ordered() {
		if next := d.ledger.passKey(e.key); next != nil {
			d.admit(next, now)
		}
	}
}
