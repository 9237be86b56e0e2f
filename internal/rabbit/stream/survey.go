package stream

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pool"
)

// A survey costs the broker several channels and consumers, however short probe_interval is.
const leastSurveyGap = 250 * time.Millisecond

// surveys is what a term has found out about its stream.
type surveys struct {
	surveyAt time.Time
	seen     ends
	// isVerified says that the position is one in this very stream, as of a survey since the last cursor.
	isVerified bool
	shortEnd   int64     // where the stream ends, if that is before the position
	shortSince time.Time // zero unless it does
	// unreadableSince is when the first of the surveys in a row was that have ended in errUnreadable.
	unreadableSince time.Time
	isUnreadable    bool // that has lasted too long to be the broker's slowness
	// sawUnreadable says that the next gap is known to be messages.
	sawUnreadable bool
}

func (t *term) surveySoon(gap time.Duration) {
	t.isVerified = false
	t.surveyAt = time.Now().Add(gap)
}

func (t *term) surveyIfDue() {
	due, _ := t.progress.needsSave()
	lacksEnds := due && t.isVerified && t.position.Ends.First == nil && time.Since(t.savedAt) >= saveInterval
	if t.isEnding || time.Now().Before(t.surveyAt) && !lacksEnds {
		return
	}
	if t.rejoinIfCalm(t.stream.lease) {
		t.closeCursor()
		t.stream.close()
	}
	// A new term would wait for the requests in flight.
	if t.loop.Engine.Flow().InFlight == 0 && t.rejoinIfCalm(t.positionLease) {
		t.isEnding = true
		t.wake()
	}
	if err := t.survey(); err != nil {
		t.noteStreamFailed(err)
		return
	}
	gap := max(t.loop.UntilTick(), leastSurveyGap)
	if !t.isVerified || !t.status.setUp || !t.unreadableSince.IsZero() && !t.isUnreadable || t.sub != nil && t.sub.IsClogged() {
		gap = min(gap, recheckGap)
	}
	t.surveyAt = time.Now().Add(gap)
	if t.move != nil {
		t.wake()
	}
	t.publishOffsets()
	t.loop.Engine.SignalChange() // for a beat, with the new lag
}

// survey makes sure that the stream is there, and is the one that the position is in.
func (t *term) survey() error {
	if err := t.stream.connect(t.loop.Context()); err != nil {
		return err
	}
	if err := t.stream.declareIfDue(); err != nil {
		return err
	}
	if t.stream.wasMissing {
		t.stream.wasMissing = false
		return t.noteStreamIsNew()
	}
	readUpTo := t.progress.standing().next // before the ends, which a cursor may pass meanwhile
	seen, err := t.stream.ends(t.loop.Context())
	if err := t.noteReadability(seen, err); err != nil {
		return err
	}
	t.seen = seen
	switch {
	case t.move != nil:
		return nil
	case !t.hasPosition && !t.unreadableSince.IsZero() && !t.startsAtFirst():
		return nil // any other place depends on where the stream ends
	case !t.hasPosition:
		err = t.start()
	default:
		err = t.verify(readUpTo)
	}
	if err != nil {
		return err
	}
	t.noteSurveyed()
	return nil
}

// The broker's count of a stream's messages is up to 5 s old.
const staleCountPatience = 10 * time.Second

// noteReadability takes the results of stream.ends, and returns the error unless that is errUnreadable.
func (t *term) noteReadability(seen ends, err error) error {
	switch {
	case err == nil:
		t.unreadableSince = time.Time{}
		t.isUnreadable = false
		t.status.unreadable = health.Condition{}
		return nil
	case !errors.Is(err, errUnreadable):
		return err
	}
	t.unreadableSince = cmp.Or(t.unreadableSince, time.Now())
	patience := peekPatience
	if seen.First == nil {
		patience = staleCountPatience
	}
	if time.Since(t.unreadableSince) >= patience {
		t.isUnreadable = true
		t.sawUnreadable = true
		t.noteSetUp()
		t.status.unreadable = t.status.unreadable.Continue(time.Now(), err.Error())
	}
	return nil
}

func (t *term) startsAtFirst() bool {
	place, _ := config.ParseStreamPlace(t.loop.Settings().Stream.Start, time.Now())
	return place.Kind == config.AtFirst && t.seen.First != nil
}

// start gives a new group its position.
func (t *term) start() error {
	start := t.loop.Settings().Stream.Start
	place, err := config.ParseStreamPlace(start, time.Now())
	if err != nil {
		return err
	}
	offset, err := t.stream.offsetOf(t.loop.Context(), place, t.seen)
	if err != nil {
		return err
	}
	t.loop.Log.Info("the group has no position yet", "start", start, "offset", offset)
	t.progress.moveTo(offset, nil)
	t.position.Ends = t.seen
	t.hasPosition = true
	t.isVerified = true
	_ = t.save() // before the queue counts as set up, since next would be another place after a crash; a failure shows as blocked
	return nil
}

// noteStreamIsNew is for a stream that has been made since the position was, or since this term began.
func (t *term) noteStreamIsNew() (err error) {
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

// A stream that ends before the position may be a replica that is catching up. One that does not grow for this long is another stream.
const catchUpPatience = 5 * time.Second

// verify compares the stream with the one that the position is in. The broker itself would read on at the same offset in any.
func (t *term) verify(readUpTo int64) error {
	known := t.position.Ends
	seen := t.seen
	t.isVerified = false
	if seen.First == nil {
		t.isVerified = known.First == nil // an empty stream cannot be told from a slow one
		return nil
	}
	if known.Last != nil {
		readUpTo = max(readUpTo, known.Last.Offset+1)
	}
	isAnother := known.First != nil && seen.First.contradicts(known.First)
	switch {
	case isAnother:
	case seen.Last != nil && seen.Last.Offset+1 < readUpTo:
		if t.shortSince.IsZero() || seen.Last.Offset != t.shortEnd {
			t.shortEnd = seen.Last.Offset
			t.shortSince = time.Now()
		}
		hasItsStartBack := known.First != nil && known.First.Offset > 0 && seen.First.Offset == 0
		if !hasItsStartBack && time.Since(t.shortSince) < catchUpPatience {
			return errEndsEarly
		}
		isAnother = true
	case known.Last != nil && known.Last.Offset >= seen.First.Offset && (seen.Last == nil || *seen.Last != *known.Last):
		there, err := t.stream.firstFrom(t.loop.Context(), offsetArguments(known.Last.Offset))
		if err != nil || there == nil {
			return cmp.Or(err, errEndsEarly)
		}
		// Retention may have removed the message since the ends were seen.
		isAnother = there.contradicts(known.Last)
	}
	t.shortSince = time.Time{}
	if isAnother {
		return t.noteStreamIsNew()
	}
	t.isVerified = true
	t.position.Ends = ends{seen.First, cmp.Or(seen.Last, known.Last)}
	return nil
}

var errEndsEarly = errors.New("the stream ends before the group's position; waiting to see whether its replica on this node catches up")

// noteSurveyed acts on a survey that has found nothing wrong with the stream.
func (t *term) noteSurveyed() {
	if t.move != nil {
		return
	}
	var end int64
	if t.seen.Last != nil {
		end = t.seen.Last.Offset + 1
	}
	if t.cursor == nil && t.isVerified {
		t.position.MaybeSeen = min(t.position.MaybeSeen, end)
		// A cursor that is open may still read what retention has removed.
		if t.seen.First != nil {
			t.progress.skipTo(t.seen.First.Offset)
		}
	}
	if t.sub != nil {
		t.sub.NoteBacklog(int(t.progress.standing().unreadBefore(end)))
	}
	t.noteSetUp()
	if refusal := t.stream.found.Refusal(); refusal != nil {
		t.status.refused = t.published.Load().refused.Continue(time.Now(),
			fmt.Sprintf("still reading, but the topology cannot be restored: %s", pool.Describe(refusal)))
	}
	t.checkCursor(end)
}
