package engine

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/dustin/go-humanize"
	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/observe/health"
)

const (
	// Where a prefetch has to reach past messages, it takes this many even if they must be parked.
	leastReach = 4
	// A prefetch that memory has narrowed stays so for this long, since each change takes a new consumer.
	widenAfter = 5 * time.Second
	// A queue with no message for this long leaves its allowance to the others.
	idleAfter = 10 * time.Second
)

// room is what the queue's messages take of memory. All but share is guarded by the engine's lock.
type room struct {
	share *memlimit.Share // nil with no memory_limit
	usual int             // the recent average of a message's weight; 0 before the first
	// fits is the prefetch that memory allows, or 0 for any.
	fits      int
	fittedTo  int // usual, when fits was last looked at
	changedAt time.Time
	stuck     int // the most oversized messages that were here at once

	requestCost int // of any request under costOf
	costOf      *setup
	measuring   bool // the messages, after a reload

	waitingSince time.Time // for a loan
}

// NewInbox returns the place for the large bodies of a channel that is to be attached.
func (d *Engine) NewInbox() *memlimit.Inbox { return d.room.share.NewInbox() }

// neverFits does not depend on where the body is just now, so every delivery of a message fares alike.
// After a reload, only the body is known to count until the message is measured again.
func (r *room) neverFits(e *entry) bool {
	switch {
	case r.share == nil:
		return false
	case e.isStale(e.sub.d.setup.Load()):
		return e.size > r.share.Largest()
	default:
		return e.size+e.scratch > r.share.Largest()
	}
}

func (r *room) costOfRequest(setup *setup) int {
	if r.costOf != setup {
		r.requestCost = memlimit.RequestCost(setup.Queue)
		r.costOf = setup
	}
	return r.requestCost
}

// batchBytes is batch.max_bytes, as far as a request may have that. Its buffer is copied as it grows.
func (r *room) batchBytes(setup *setup) int {
	if r.share == nil {
		return int(setup.Batch.MaxBytes)
	}
	return min(int(setup.Batch.MaxBytes), r.share.Largest()/4)
}

// note takes a message into the average, and reports whether the prefetch should be looked at.
func (r *room) note(weight int) (grown bool) {
	r.usual = cmp.Or(r.usual, weight)
	r.usual += (weight - r.usual) / 8
	return r.usual > 2*r.fittedTo
}

// NeedsSample reports whether the prefetch depends on a size of messages that is not known yet.
func (d *Engine) NeedsSample() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.room.share != nil && d.room.usual == 0 && d.sequence == nil
}

// Sample takes the first delivery of a backlog. If that is nil, the prefetch is 1 until one has come.
func (d *Engine) Sample(first *amqp.Delivery, inbox *memlimit.Inbox) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch r := &d.room; {
	case r.share == nil, r.usual > 0:
	case first == nil:
		r.fits = 1
	default:
		r.note(entryCost + len(first.Body) + inbox.Size(first.DeliveryTag))
		d.activity.delivered(time.Now(), d.ledger.total == 0)
	}
}

// withinMemory cuts a prefetch down to the queue's allowance.
func (d *Engine) withinMemory(prefetch int, now time.Time) int {
	r := &d.room
	switch {
	case d.sequence != nil:
		// After a return, a narrower prefetch scrambles the order, and another replica cannot mend that.
		r.fits = 0
	case r.share == nil:
	case r.usual == 0, d.ledger.total == 0 && now.Sub(d.activity.lastActive) >= idleAfter:
		r.share.Allowance(0)
		r.rest(prefetch, now)
	default:
		if r.fittedTo == 0 {
			r.rest(prefetch, now) // the other queues may not have asked for their allowances yet
		}
		r.fit(prefetch, now)
	}
	if r.fits == 0 {
		return prefetch
	}
	// Messages that can never go would otherwise fill it for good, as would a few that draw a hold.
	r.stuck = max(r.stuck, d.ledger.count(oversized))
	return min(prefetch, max(r.fits, min(d.prefetch.widened, leastReach))+r.stuck)
}

// rest narrows the prefetch to what all queues could have at once.
func (r *room) rest(prefetch int, now time.Time) {
	if most := r.share.RestingPrefetch(); most < min(cmp.Or(r.fits, prefetch), prefetch) {
		r.fits = most
		r.changedAt = now
	}
}

// fit follows the allowance down at once, and up in large steps.
func (r *room) fit(prefetch int, now time.Time) {
	r.fittedTo = r.usual
	allowed, is := max(r.share.Allowance(prefetch*r.usual)/r.usual, 1), min(cmp.Or(r.fits, math.MaxInt), prefetch)
	mayWiden := r.fits != 0 && now.Sub(r.changedAt) >= widenAfter
	switch {
	case allowed < is-is/4, mayWiden && allowed >= 2*is && allowed < prefetch:
		r.fits, r.changedAt = allowed, now
	case mayWiden && allowed >= prefetch:
		r.fits = 0
	}
}

// describeRoom says what memory_limit does to the queue.
func (d *Engine) describeRoom(flow *health.Flow) {
	r := &d.room
	if r.share == nil {
		return
	}
	size := func(bytes int) string { return humanize.IBytes(uint64(max(bytes, 0))) }
	if r.fits != 0 && flow.Unacked > 0 && d.prefetch.subscribed < d.queue().Prefetch {
		flow.Narrowed = fmt.Sprintf("memory_limit keeps its prefetch at %d, for messages of about %s", d.prefetch.subscribed, size(r.usual))
	}
	if flow.Narrowed == "" && !r.waitingSince.IsZero() && flow.InFlight > 0 {
		flow.Narrowed = fmt.Sprintf("memory_limit keeps its requests in flight at %d", flow.InFlight)
	}
	switch e := d.ledger.first(oversized); {
	case e != nil:
		name := fmt.Sprintf("routing key %.64q", e.RoutingKey)
		if id := e.PublishersID(d.queue().IDHeader()); id != "" {
			name = fmt.Sprintf("message %.64q", id)
		}
		reason := fmt.Sprintf("a message of %s can never fit: its request needs %s, and a memory_limit of %s leaves %s for one; it stays with the broker until the limit is raised",
			size(e.size), size(e.size+e.scratch), size(r.share.Limit()), size(r.share.Largest()))
		if e.body != nil && !e.body.IsStored() {
			reason = "with no folder to park in, a delivery limit may drop it: " + reason
		}
		if others := d.ledger.count(oversized) - 1; others > 0 {
			reason += fmt.Sprintf(", as do %d more", others)
		}
		flow.Blocked = health.Condition{Since: e.arrived, Reason: reason, Detail: name}
	case !r.waitingSince.IsZero() && flow.InFlight == 0 && d.ledger.count(ready)+d.ledger.count(readyAlone) > 0 && !flow.Blocked.Active():
		flow.Blocked = health.Condition{Since: r.waitingSince, Reason: "its next request waits its turn for memory under memory_limit"}
	}
}
