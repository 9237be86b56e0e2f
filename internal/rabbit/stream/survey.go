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

const (
	// A survey costs the broker several channels and consumers, however short probe_interval is.
	leastSurveyGap = 250 * time.Millisecond
	// A survey fetches whole messages. For each time this many bytes it leaves out a probe, up to mostSkippedProbes.
	bytesPerProbe     = 128 << 10
	mostSkippedProbes = 9
	// A survey that takes this long is probably waiting behind messages.
	slowSurvey = time.Second
)

// surveys is what a term has found out about its stream.
type surveys struct {
	surveyAt time.Time
	seen     ends
	// isVerified says that the position is one in this very stream, as of a survey since the last cursor.
	isVerified bool
	shortSince time.Time // zero unless the stream ends before the position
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
	if t.cursor != nil {
		resume := t.cursor.giveWayAfter(slowSurvey)
		defer resume()
	}
	t.stream.peekedBytes = 0
	if err := t.survey(); err != nil {
		t.noteStreamFailed(err)
		return
	}
	t.surveyAt = time.Now().Add(t.surveyGap())
	if t.move != nil {
		t.wake()
	}
	t.publishOffsets()
	t.loop.Engine.SignalChange() // for a beat, with the new lag
}

func (t *term) surveyGap() time.Duration {
	gap := max(t.loop.UntilTick(), leastSurveyGap)
	mayBeUnreadable := !t.unreadableSince.IsZero() && !t.isUnreadable
	if !t.isVerified || !t.status.setUp || mayBeUnreadable {
		return min(gap, recheckGap)
	}
	if t.sub != nil && t.sub.IsClogged() {
		gap = min(gap, recheckGap)
	}
	if !t.starvedSince.IsZero() {
		return gap
	}
	skipped := min(t.stream.peekedBytes/bytesPerProbe, mostSkippedProbes)
	return gap + time.Duration(skipped)*t.loop.Health().ProbeInterval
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
	offset, err := t.stream.offsetOf(place, t.seen)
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
