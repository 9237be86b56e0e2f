package dispatch

import (
	"time"

	"amqp-supervisor/internal/delivery"
	"amqp-supervisor/internal/health"
)

// A handler that turns down this many messages in a row is failing, not just choosy.
const tellingRejections = 3

// finish acts on the answer to a request.
func (d *Dispatcher) finish(r *request, answer *delivery.Result, now time.Time) {
	delete(d.requests, r)
	d.flow.LastActive = now
	// One status for several messages does not say which of them it is about.
	shared := answer.Each == nil && len(r.items) > 1
	for i, it := range r.items {
		own := answer
		if answer.Each != nil {
			own = &answer.Each[i]
		}
		if r.probe {
			d.finishProbe(own)
		}
		it.Redelivered = it.Redelivered || own.Reach != delivery.NotSent
		d.resolve(r, it, own, shared, now)
	}
}

// finishProbe ends the hold on any answer that is not one. A timeout or a broken connection
// is no answer: the hold goes on, and uses no attempt.
func (d *Dispatcher) finishProbe(answer *delivery.Result) {
	d.hold.probing = false
	if answer.Status == 0 {
		answer.Outcome = delivery.Hold
	}
	if answer.Outcome != delivery.Hold {
		d.endHold()
	}
}

func (d *Dispatcher) resolve(r *request, it *item, answer *delivery.Result, shared bool, now time.Time) {
	if answer.Outcome == delivery.Ack {
		d.accepted = max(d.accepted, r.number)
		d.flow.LastSuccess, d.flow.Failing, d.rejections = now, health.Failures{}, 0
	}
	switch {
	case it.sub.channel.IsClosed():
		// The broker has it again, and its tag would mean another message on a new channel.
		// The release comes first, or the next message of its key would start.
		it.sub.release()
		d.handBack(it, time.Time{})
	case answer.Outcome == delivery.Ack && answer.Reply != nil:
		d.reply(it, answer.Reply)
	case answer.Outcome == delivery.Ack:
		d.settle(it, delivery.Ack)
	case answer.Outcome == delivery.Hold:
		d.onHold(r, it, answer, shared, now)
	case answer.Outcome == delivery.Retry && d.stopping:
		d.letGo(it)
	case shared && (answer.Outcome == delivery.Dead || it.Attempts+1 >= d.Queue.Retry.MaxAttempts):
		d.sendAlone(it)
	default:
		d.onFailure(it, answer, now)
	}
}

// onFailure charges an attempt.
func (d *Dispatcher) onFailure(it *item, answer *delivery.Result, now time.Time) {
	it.Attempts++
	d.rejections++
	d.noteFailure(answer, now, answer.Outcome == delivery.Retry || d.rejections >= tellingRejections)
	if answer.Outcome == delivery.Dead || it.Attempts >= d.Queue.Retry.MaxAttempts {
		d.bury(it, answer, now)
		return
	}
	delay := d.Queue.Retry.Delay(it.Attempts)
	d.flow.Failing.Until = now.Add(delay)
	d.wait(it, delay, now, delivery.Retry)
}

func (d *Dispatcher) noteFailure(answer *delivery.Result, now time.Time, telling bool) {
	failing := &d.flow.Failing
	failing.Condition, failing.Until = failing.Continue(now, answer.Reason), now
	failing.Telling = failing.Telling || telling
}

// settle acks a message that its handler accepted or the broker has a copy of. An empty
// outcome is not counted.
func (d *Dispatcher) settle(it *item, outcome delivery.Outcome) {
	it.sub.acks.finish(it.tag, acked)
	d.countSettled(it, outcome)
}

func (d *Dispatcher) countSettled(it *item, outcome delivery.Outcome) {
	if d.sequence != nil {
		d.sequence.settle(it, d.Queue.Prefetch)
	}
	if outcome != "" {
		d.Meter.Outcome(outcome)
	}
	d.letGo(it)
}

func (d *Dispatcher) sendAlone(it *item) {
	it.alone = true
	d.putBack(it)
}

// putBack makes a message ready again, if its subscription still takes work.
func (d *Dispatcher) putBack(it *item) {
	if it.sub.isReleased {
		d.handBack(it, time.Time{})
		return
	}
	d.ready = append(d.ready, it)
}
