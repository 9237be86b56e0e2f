// Package stall finds out from a queue's counts whether its consumer is still served. AMQP cannot be
// asked that, so it has to be inferred. The package has no clock, lock or I/O.
package stall

import (
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/health"
)

// Sample is one answer of the broker about a queue, with what the subscription had done by then.
type Sample struct {
	At         time.Time
	Ready      int
	Consumers  int
	Deliveries uint64 // on the current subscription
	Unacked    int
	Prefetch   int
	Earlier    int // unacked on subscriptions that it has replaced
	// What the management API says of our consumer, if anything.
	Active, Gone bool
}

// Action is what a sample calls for.
type Action int

// The actions, from mildest to strongest.
const (
	Wait Action = iota
	// Recheck asks again soon, because one sample is not proof.
	Recheck
	// Refresh swaps a consumer that may be gone for a new one. It returns no message to the broker.
	Refresh
	// Renew ends a subscription that may be gone and starts another, without calling it a stall.
	Renew
	RepairChannel
	RepairConnection
)

// A working broker fills the place of an acked message within this time, however short probe_interval is.
const refillTime = 400 * time.Millisecond

// quietRefresh is how long a subscription may go without a delivery before it is refreshed. AMQP
// cannot tell whose consumers the broker counts, so a lost one can hide behind another that
// joined at the same moment.
func quietRefresh(cfg config.Health) time.Duration { return min(9*cfg.StallAfter, 90*time.Second) }

// Watch finds stalls in one queue's samples, and paces their repair.
type Watch struct {
	SingleActive bool
	Classic      bool // only classic queues count standby consumers

	stall      health.Stall
	repairs    int
	nextRepair time.Time
	askedAlone bool // the last renewal was to learn whether another consumer is active
	sub        subscriptionWatch
}

type subscriptionWatch struct {
	last         Sample
	sampled      bool
	quietSince   time.Time
	starvedSince time.Time // since when messages are ready, there is room for them, and none comes
	sawNone      bool      // the last sample counted no consumer
	sawDrop      bool      // a consumer has gone since our last delivery, and it may be ours
	mayBeActive  bool      // the broker counted no consumer just before ours, or ours replaced the active one
	delivered    bool
	alone        bool // nobody else can be the active consumer
}

// Subscribed starts on a new subscription, given the broker's answer just before it.
// A stall goes on: repair does not restart its clock.
func (w *Watch) Subscribed(before Sample) {
	empty := before.Consumers == 0
	w.sub = subscriptionWatch{last: before, quietSince: before.At, mayBeActive: empty, alone: empty && (w.askedAlone || w.stall.Active())}
	w.askedAlone = false
	if !w.SingleActive {
		w.sub.last.Consumers++
	}
}

// Refreshed starts on a consumer that has taken the place of ours, given the sample just after.
func (w *Watch) Refreshed(s Sample) {
	s.Consumers = w.sub.last.Consumers
	w.sub = subscriptionWatch{last: s, quietSince: s.At, mayBeActive: w.sub.mayBeActive || w.sub.delivered}
}

// Forget ends a stall that something else now explains: a pause, a refusal or an outage.
func (w *Watch) Forget() {
	w.stall = health.Stall{}
	w.repairs = 0
	w.nextRepair = time.Time{}
}

// Stall returns the stall in force, if any.
func (w *Watch) Stall() health.Stall { return w.stall }

// Standby reports whether the lack of deliveries may be due to another, active consumer.
func (w *Watch) Standby() bool {
	return w.mayStandBy() && (!w.sub.mayBeActive || !w.sub.starvedSince.IsZero())
}

func (w *Watch) mayStandBy() bool {
	onlyOneCounted := w.Classic && w.sub.sampled && w.sub.last.Consumers <= 1
	return w.SingleActive && !w.sub.delivered && !w.sub.alone && !w.sub.last.Active && !onlyOneCounted
}

// Observe takes the next sample and says what to do.
func (w *Watch) Observe(cfg config.Health, s Sample) Action {
	sub := &w.sub
	delivered := s.Deliveries > sub.last.Deliveries
	dropped := s.Consumers < sub.last.Consumers
	// A new subscription's own prefetch lowers the backlog too, so its first sample says nothing.
	fell := sub.sampled && s.Ready < sub.last.Ready && s.Consumers >= sub.last.Consumers
	noneTwice := s.Consumers == 0 && sub.sawNone && !delivered
	sub.last = s
	sub.sampled = true
	sub.sawNone = s.Consumers == 0
	if delivered {
		sub.quietSince = s.At
		sub.sawDrop = false
		sub.delivered = true
	}
	if delivered || s.Ready == 0 || s.Unacked >= s.Prefetch {
		sub.starvedSince = time.Time{}
	} else if sub.starvedSince.IsZero() {
		sub.starvedSince = s.At
	}
	starved := !sub.starvedSince.IsZero() && s.At.Sub(sub.starvedSince) >= cfg.StallAfter
	quiet := s.At.Sub(sub.quietSince) >= quietRefresh(cfg)
	if delivered || s.Consumers > 0 && (s.Ready == 0 || w.mayStandBy()) {
		w.Forget()
	}
	if fell && w.stall.Active() {
		w.stall.BacklogFell = s.At
	}

	switch {
	case noneTwice:
		return w.stalled(s.At, cfg.ProbeInterval, cfg.StallAfter, "the broker counts no consumer on the queue")
	case s.Consumers == 0:
		// A busy quorum queue that is slow to answer is reported as empty and unconsumed.
		return Recheck
	case starved && !w.mayStandBy():
		return w.stalled(s.At, cfg.StallAfter, 2*cfg.StallAfter, "messages wait and there is room for them, but the broker delivers none")
	case starved && sub.mayBeActive:
		// Two replicas can both find a queue empty; only one of them became active.
		w.askedAlone = true
		return Renew
	case !w.Classic && s.Unacked > 0 && !sub.starvedSince.IsZero():
		// A quorum queue goes on counting a lost consumer for as long as that holds messages.
		if s.At.Sub(sub.starvedSince) < refillTime {
			return Recheck
		}
		return Renew
	case dropped:
		sub.sawDrop = true
		return Recheck
	case w.SingleActive && s.Unacked > 0, s.Unacked+s.Earlier >= s.Prefetch:
		// A refresh would let a standby overtake these messages, or take on more than the prefetch.
		return Wait
	case quiet && starved:
		// Either another consumer is active, or this is a stall. The count without ours tells which.
		return Renew
	case quiet, sub.sawDrop && s.Unacked == 0, s.Gone && !delivered:
		return Refresh
	default:
		return Wait
	}
}

// stalled spaces repairs out, since each may return messages to the queue, but not so far that
// the end of the trouble goes unnoticed.
func (w *Watch) stalled(now time.Time, firstGap, longestGap time.Duration, reason string) Action {
	w.stall.Condition = w.stall.Continue(now, reason)
	if now.Before(w.nextRepair) {
		return Wait
	}
	w.nextRepair = now.Add(min(firstGap<<min(w.repairs, 10), longestGap))
	w.repairs++
	if w.repairs == 1 {
		return RepairChannel
	}
	return RepairConnection
}
