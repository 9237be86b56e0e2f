package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pool"
)

// cursorWatch is what a term knows of how its cursors fare.
type cursorWatch struct {
	openedAt     time.Time
	deliveries   uint64    // of the present cursor, at the last survey
	starvedSince time.Time // it has had none since, although the stream has more
	// cannotSend says that the broker ends the connection over something near failedAt.
	cannotSend health.Condition
	failedAt   int64
}

// adjustCursor opens a cursor if one is wanted, and replaces one whose read-ahead no longer suits.
func (t *term) adjustCursor() {
	if t.sub == nil || t.sub.isStopping {
		return
	}
	if t.cursor == nil && t.status.lag > 0 {
		t.sub.narrowToOne()
	}
	readAhead := t.sub.prefetch
	// What the broker was about to send is lost with the connection. One at a time gets all messages before the bad one.
	if t.cannotSend.Active() {
		readAhead = 1
	}
	if t.cursor != nil && (readAhead > 2*t.cursor.readAhead || 2*readAhead < t.cursor.readAhead) {
		t.closeCursor()
	}
	if t.cursor != nil || !t.isVerified || t.mustSave || !t.wantsToRead() {
		return
	}
	var err error
	maybeSeen := max(t.position.MaybeSeen, t.progress.standing().next)
	if t.cursor, err = openCursor(t.stream, t.sub, readAhead, maybeSeen); err != nil {
		t.noteStreamFailed(err)
		return
	}
	t.openedAt = time.Now()
	t.deliveries = 0
	t.starvedSince = time.Time{}
	t.loop.Meter.Subscribed()
}

func (t *term) closeCursor() {
	if t.cursor == nil {
		return
	}
	if t.cursor.deliveries.Load() > 0 {
		t.status.stall = health.Condition{}
	}
	t.cursor.close()
	t.cursor = nil
	t.surveySoon(0)
}

func (t *term) noteCursorEnded() {
	if cause := context.Cause(t.cursor.ended); errors.Is(cause, errFarBehind) {
		t.closeCursor()
	} else {
		t.noteStreamFailed(cause)
	}
}

// noteStreamFailed takes any failure to ask about the stream or to read it. The messages in the engine go on.
func (t *term) noteStreamFailed(err error) {
	t.closeCursor()
	if _, overran := errors.AsType[*pool.OverrunError](err); !overran && t.stream.conn != nil {
		err = cmp.Or(t.stream.conn.Err(), err)
	}
	t.stream.close()
	gap := t.cursorGaps.NextBackOff()
	guilty := t.stream.lease.Blame(err)
	if guilty && pool.Code(err) == amqp.InternalError {
		t.failedAt = t.progress.wanted()
		t.cannotSend = t.cannotSend.Continue(time.Now(), fmt.Sprintf("the broker closes the connection when the stream is read at or after offset %d, and its log "+
			"says why; if RabbitMQ 3 cannot send a compressed sub-batch, seek past that: %s", t.failedAt, pool.Describe(err)))
		t.status.unreadable = t.cannotSend
		t.noteSetUp()
	} else {
		t.noteTrouble(err, guilty)
		if !t.status.refused.Active() {
			gap = min(gap, recheckGap)
		}
	}
	t.surveySoon(gap)
}

// checkCursor follows a survey that has found the offset after the stream's last. It replaces a cursor that the broker has lost.
func (t *term) checkCursor(end int64) {
	c := t.cursor
	isSteady := c != nil && time.Since(t.openedAt) >= steadyAfter
	if isSteady {
		t.cursorGaps.Reset()
		t.stream.lease.Blame(nil)
	}
	if wanted := t.progress.wanted(); wanted < t.failedAt || wanted > t.failedAt+longestPass || isSteady || wanted >= end {
		t.cannotSend = health.Condition{}
	}
	t.status.unreadable = cmp.Or(t.cannotSend, t.status.unreadable)
	if c == nil {
		return
	}
	c.ackTaken()
	deliveries := c.deliveries.Load()
	isStarved := deliveries == t.deliveries && !c.isHeldUp.Load() && t.progress.wanted() < end
	t.deliveries = deliveries
	switch {
	case !isStarved:
		t.starvedSince = time.Time{}
		t.status.stall = health.Condition{}
	case t.starvedSince.IsZero():
		t.starvedSince = time.Now()
	case time.Since(t.starvedSince) >= t.loop.Health().StallAfter:
		t.repairStall()
	}
}

// repairStall takes a new consumer, and a new connection if that has not helped.
func (t *term) repairStall() {
	t.closeCursor()
	newConnection := t.status.stall.Active() && t.stream.lease.Isolate()
	t.stream.close()
	t.status.stall = t.status.stall.Continue(time.Now(), "the stream has messages after the group's position, and the broker sends none")
	t.loop.Meter.Repaired(newConnection)
	t.loop.Log.Warn("repairing a stall with a new consumer", "reason", t.status.stall.Reason, "new_connection", newConnection)
}
