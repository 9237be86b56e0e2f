package stream

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

// The broker counts a stream's messages every 5 s. So a count that is asked for this much later is newer than the doubt.
const recountPatience = 6 * time.Second

var errEndsEarly = errors.New("the stream ends before the group's position; waiting to see whether its replica on this node catches up")

// verify compares the stream with the one that the position is in. The broker itself would read on at the same offset in any.
func (t *term) verify(readUpTo int64) error {
	known := t.position.Ends
	t.isVerified = false
	if t.seen.First == nil {
		t.isVerified = known.First == nil // an empty stream cannot be told from a slow one
		return nil
	}
	if known.Last != nil {
		readUpTo = max(readUpTo, known.Last.Offset+1)
	}
	isAnother, err := t.isAnotherStream(known, readUpTo)
	if err != nil {
		return err
	}
	t.shortSince = time.Time{}
	if isAnother {
		return t.noteStreamIsNew()
	}
	t.isVerified = true
	t.position.Ends = ends{t.seen.First, cmp.Or(t.seen.Last, known.Last)}
	return nil
}

// isAnotherStream returns an error while it cannot tell.
func (t *term) isAnotherStream(known ends, readUpTo int64) (bool, error) {
	seen := t.seen
	switch {
	case known.First != nil && seen.First.contradicts(known.First):
		return true, nil
	case seen.Last != nil && seen.Last.Offset+1 < readUpTo:
		return t.endsEarlyOnItsLeader(readUpTo)
	case known.Last == nil || known.Last.Offset < seen.First.Offset:
		return false, nil // nothing is left to compare
	case seen.Last != nil && *seen.Last == *known.Last:
		return false, nil
	default:
		return t.lacks(known.Last)
	}
}

// endsEarlyOnItsLeader tells a new stream from a replica that is behind. Messages come from the replica, and the count from the leader.
func (t *term) endsEarlyOnItsLeader(readUpTo int64) (bool, error) {
	t.shortSince = cmp.Or(t.shortSince, time.Now())
	if time.Since(t.shortSince) < recountPatience {
		return false, errEndsEarly
	}
	length, mayAsk, err := t.stream.length()
	switch {
	case err != nil:
		return false, err
	case !mayAsk:
		return true, nil // to read again is safer than to wait for good
	case length == 0:
		return false, errEndsEarly
	case t.seen.First.Offset+length >= readUpTo:
		return false, fmt.Errorf("the stream's replica on this node is behind its leader, and ends at offset %d", t.seen.Last.Offset)
	default:
		return true, nil
	}
}

// lacks reports whether the stream has another message, or a hole, in the place of one.
func (t *term) lacks(known *mark) (bool, error) {
	there, err := t.stream.firstFrom(t.loop.Context(), offsetArguments(known.Offset))
	if err != nil || there == nil {
		return false, cmp.Or(err, errEndsEarly)
	}
	if there.Offset == known.Offset {
		return there.contradicts(known), nil
	}
	// Retention may have removed the message since the ends were seen.
	first, err := t.stream.firstFrom(t.loop.Context(), offsetArguments("first"))
	if err != nil || first == nil {
		return false, cmp.Or(err, errEndsEarly)
	}
	return first.Offset < known.Offset, nil
}

// noteStreamIsNew is for a stream that has been made since the position was, or since this term began.
func (t *term) noteStreamIsNew() (err error) {
	t.closeCursor() // the broker does not always cancel it
	t.seen = ends{}
	switch {
	case !t.hasPosition:
		err = t.start()
		t.noteSurveyed()
	case t.position.Ends.First != nil || t.progress.standing().next > 0:
		t.planMove(seekRequest{})
		t.move.isToNewStream = true
	}
	return err
}
