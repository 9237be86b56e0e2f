package stream

import (
	"errors"
	"time"

	"amqp-supervisor/internal/pool"
)

// While messages are being finished, the position is saved this often.
const saveInterval = 100 * time.Millisecond

var errNoEcho = errors.New("the broker has lost the consumer of the group's position queue")

// saves is what a term knows of the positions that it writes.
type saves struct {
	mustSave bool
	savedAt  time.Time // of the last try
	// superseded are the tags of records that are to be acked once a newer position is confirmed. So the queue is never without one.
	superseded []uint64
	// unechoedSince is when a position was confirmed, if it has not come back yet.
	unechoedSince time.Time
	unechoed      snapshot
}

// untilSave has even a position that stands still saved at each probe. One that stayed unacked would meet the consumer timeout.
func (t *term) untilSave() time.Duration {
	due, urgent := t.progress.needsSave()
	switch {
	case !t.hasPosition:
		return t.loop.Health().ProbeInterval
	case !t.unechoedSince.IsZero():
		return t.echoPatience() - time.Since(t.unechoedSince)
	case (urgent || t.mustSave) && !t.status.unsaved.Active():
		return 0
	case due || t.mustSave:
		return saveInterval - time.Since(t.savedAt)
	default:
		return t.loop.Health().ProbeInterval - time.Since(t.savedAt)
	}
}

// saveIfDue returns an error if this replica can no longer be taken for the leader.
func (t *term) saveIfDue() error {
	if since := t.unechoedSince; !since.IsZero() && time.Since(since) > t.echoPatience() && len(t.positions.records) == 0 {
		return errNoEcho
	}
	if t.untilSave() > 0 {
		return nil
	}
	if err := t.save(); isQueueGone(err) {
		return err
	}
	return nil
}

func (t *term) save() error {
	if !t.hasPosition {
		return nil
	}
	next, taken := t.nextPosition()
	err := t.write(record{Position: next})
	t.savedAt = time.Now()
	t.noteWrite(err)
	t.mustSave = err != nil
	if err != nil {
		return err
	}
	t.unechoed = taken
	for _, tag := range t.superseded {
		t.positions.ack(tag)
	}
	t.superseded = t.superseded[:0]
	if t.unechoedSince.IsZero() {
		t.unechoedSince = t.savedAt
	}
	return nil
}

// nextPosition reports what has been skipped on the way to the present position, and returns that.
func (t *term) nextPosition() (*position, snapshot) {
	taken := t.progress.takeSnapshot()
	t.reportSkipped(taken.skipped)
	t.position.Serial++
	next := t.position
	next.Next = taken.next
	next.Pending = taken.pending
	if t.sub != nil {
		next.MaybeSeen = max(next.MaybeSeen, taken.next+int64(t.sub.prefetch)+mostUnsaved)
	}
	return &next, taken
}

// noteEcho lets reading go on past a saved position. Only the echo shows that this replica still leads: one that has been
// deposed unawares has its positions confirmed too.
func (t *term) noteEcho(r received) {
	t.superseded = append(t.superseded, r.tag)
	isLatest := r.Position.Term == t.position.Term && r.Position.Serial == t.position.Serial
	if isLatest && !t.unechoedSince.IsZero() {
		t.progress.noteSaved(t.unechoed)
		t.unechoedSince = time.Time{}
	}
}

func (t *term) echoPatience() time.Duration { return max(t.loop.Health().StallAfter, steadyAfter) }

func isQueueGone(err error) bool { return errors.Is(err, pool.ErrUnroutable) }
