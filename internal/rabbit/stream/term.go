package stream

import (
	"time"

	"github.com/cenkalti/backoff/v7"

	"amqp-supervisor/internal/pool"
)

const (
	// What has lasted this long resets a back-off.
	steadyAfter = 5 * time.Second
	// What is in doubt is looked at again after this long.
	recheckGap = 500 * time.Millisecond
	// A leader in trouble keeps the lead for this long, so that it does not go round when all have the same trouble.
	leastTroubledTerm = 30 * time.Second
)

// term is a reader's time as the leader of its group. It belongs to the reader's goroutine.
type term struct {
	*reader
	positions *positionQueue
	began     time.Time
	rivalAt   time.Time // when another replica last said that it can work
	isEnding  bool

	position    position // but for Next and Pending, which progress has
	progress    *progress
	hasPosition bool // a new group has none until the stream has been surveyed
	move        *move

	saves
	surveys
	cursorWatch
	sub        *subscription // nil while it has no message in the engine and wants none
	cursor     *cursor
	cursorGaps *backoff.ExponentialBackOff
}

// move is a new position, which waits for the engine to be done with the messages of the old one.
type move struct {
	seekRequest
	isToNewStream bool
	tags          []uint64 // of the requests, which are acked once the move is saved
}

func newTerm(r *reader, positions *positionQueue) *term {
	return &term{
		reader: r, positions: positions, began: time.Now(),
		progress: newProgress(r.wake), cursorGaps: pool.NewBackOff(25*time.Millisecond, 8*time.Second),
	}
}

// run returns nil once the term has ended on purpose, with its position saved if the broker would take it.
func (t *term) run(first received) error {
	defer t.close()
	if err := t.takeOver(first); err != nil {
		return err
	}
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		t.stopReadingIfDue()
		t.moveIfDue()
		if t.isEnding && t.sub == nil {
			_ = t.save() // the next leader repeats what could not be saved
			return nil
		}
		t.surveyIfDue()
		t.subscribeIfDue()
		if err := t.saveIfDue(); err != nil {
			return err
		}
		t.adjustCursor()
		t.publishOffsets()

		timer.Reset(t.untilDue())
		if err := t.awaitEvent(timer); err != nil {
			return err
		}
	}
}

func (t *term) untilDue() time.Duration {
	if t.isEnding {
		return t.untilSave()
	}
	return min(t.untilSave(), time.Until(t.surveyAt))
}

// awaitEvent deals with the next thing that happens, and with all records that have come.
func (t *term) awaitEvent(timer *time.Timer) error {
	var shutdown, drained, cursorEnded <-chan struct{}
	if !t.isEnding {
		shutdown = t.loop.Context().Done()
	}
	if t.sub != nil {
		drained = t.sub.drained
	}
	if t.cursor != nil {
		cursorEnded = t.cursor.ended.Done()
	}
	select {
	case r, open := <-t.positions.records:
		if !open {
			return errPositionQueueLost
		}
		t.receive(r)
	case <-drained:
		t.closeCursor()
		t.sub = nil
		t.progress.rewind()
	case <-cursorEnded:
		t.noteCursorEnded()
	case <-shutdown:
	case <-t.woken:
	case <-timer.C:
	}
	for len(t.positions.records) > 0 {
		t.receive(<-t.positions.records)
	}
	return nil
}

// receive takes a record. A position in it is this term's own, or one that an earlier leader wrote too late.
func (t *term) receive(r received) {
	switch {
	case r.Position != nil:
		t.noteEcho(r)
	case r.Seek != nil && r.Seek.ID == t.position.SeekID && t.move == nil: // else it has to overrule an earlier request again
		t.superseded = append(t.superseded, r.tag)
	case r.Seek != nil:
		t.planMove(*r.Seek)
		t.move.tags = append(t.move.tags, r.tag)
	default:
		t.positions.ack(r.tag)
		if r.Hello.CanWork && r.Hello.Replica != t.replica {
			t.rivalAt = time.Now()
		}
	}
}

// shouldYield reports whether another replica might do better.
func (t *term) shouldYield() bool {
	if time.Since(t.rivalAt) > 2*t.loop.Health().ProbeInterval {
		return false
	}
	inTrouble := !t.status.setUp || t.status.stall.Active() || !t.loop.Engine.Status().LongHoldSince.IsZero()
	return t.loop.IsPaused() || inTrouble && time.Since(t.began) >= leastTroubledTerm
}

func (t *term) planMove(to seekRequest) {
	if t.move == nil {
		t.move = new(move)
	}
	t.move.seekRequest = to
}

func (t *term) wantsToRead() bool {
	return t.hasPosition && !t.isEnding && !t.loop.IsPaused() && t.move == nil
}

func (t *term) stopReadingIfDue() {
	t.isEnding = t.isEnding || t.hasEnded() || t.shouldYield()
	if t.sub == nil || t.wantsToRead() && t.sub.OrderBy() == t.loop.Settings().OrderBy {
		return
	}
	t.closeCursor()
	t.sub.isStopping = true
	if isOnlyNewStream := t.move != nil && t.move.ID == "" && !t.isEnding; isOnlyNewStream {
		t.sub.End() // the broker no longer has these messages
	} else {
		t.sub.Release()
	}
}

func (t *term) moveIfDue() {
	if t.move == nil || t.sub != nil {
		return
	}
	to := t.move
	t.move = nil
	was := t.progress.standing()
	t.position.MaybeSeen = max(t.position.MaybeSeen, was.next)
	if to.isToNewStream {
		t.reportNewStream(was)
		t.position.MaybeSeen = 0
	}
	if to.ID != "" {
		t.loop.Log.Info("the group's position is moved", "from", was.lowest, "to", to.Offset)
		t.position.SeekID = to.ID
	}
	t.progress.moveTo(to.Offset, nil)
	t.position.Ends = to.Ends
	t.hasPosition = true
	t.superseded = append(t.superseded, to.tags...)
	t.mustSave = true
	t.surveySoon(0)
}

func (t *term) subscribeIfDue() {
	if t.sub == nil && t.wantsToRead() {
		t.sub = newSubscription(t.positions.lead, t.reader, t.progress)
		t.mustSave = true // with a MaybeSeen that allows for a crash
	}
	if t.sub != nil {
		t.sub.updatePrefetch()
	}
}

// publishOffsets is publish with the latest offsets.
func (t *term) publishOffsets() {
	t.status.isLeading = !t.isEnding
	report := &t.status.report
	report.Reading = true
	if t.hasPosition {
		standing := t.progress.standing()
		report.Position = &standing.lowest
		report.FirstOffset = nil
		report.LastOffset = nil
		end := standing.next
		if t.seen.First != nil && t.seen.Last != nil {
			end = max(end, t.seen.Last.Offset+1)
			report.FirstOffset = &t.seen.First.Offset
			report.LastOffset = new(end - 1)
		}
		t.status.lag = int(standing.unreadBefore(end) + standing.unread)
	}
	t.publish()
}

// close is for any end of the term. Requests that are still in flight are repeated by the next leader.
func (t *term) close() {
	t.closeCursor()
	if t.sub != nil {
		t.sub.lose()
		t.sub = nil
	}
	t.stream.close()
	if t.hasPosition {
		t.lastKnown, _ = t.nextPosition()
	}
}
