package stream

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize/english"

	"amqp-supervisor/internal/observe/health"
)

const (
	// A loss is part of the queue's reason for this long.
	missedIsShownFor = time.Hour
	// A native consumer that stores its offset in a quiet stream takes up one offset each time. The broker passes
	// over a compressed sub-batch in just the same way, so only the size of a gap tells the two apart.
	smallestUnreadableGap = 10
)

// sortOut says what has become of skipped offsets, in a stream whose oldest message is now at first.
func (s skipped) sortOut(first int64, hasUnreadable bool) (missed health.Missed, holes int64) {
	missed.Retention = s.pending
	for _, gap := range s.gaps {
		removed := min(max(first-gap.From, 0), gap.size())
		// As a rule a segment begins with an offset that is no message. A group that keeps just ahead of
		// retention finds that one missing, and nothing before it left.
		if removed == 1 {
			removed = 0
		}
		missed.Retention += removed
		if rest := gap.size() - removed; hasUnreadable || rest >= smallestUnreadableGap {
			missed.Unreadable += rest
		} else {
			holes += rest
		}
	}
	return missed, holes
}

func (t *term) reportSkipped(s skipped) {
	if s.pending == 0 && len(s.gaps) == 0 {
		return
	}
	missed, holes := s.sortOut(t.oldestOffset(), t.sawUnreadable)
	t.sawUnreadable = t.isUnreadable
	totals := &t.status.report.StreamTotals
	totals.Holes += holes
	totals.Missed.Retention += missed.Retention
	totals.Missed.Unreadable += missed.Unreadable
	if missed.Retention > 0 {
		t.reportMissed("retention", missed.Retention, totals.Missed.Retention, "retention has removed up to %s unread")
	}
	if missed.Unreadable > 0 {
		t.reportMissed("unreadable", missed.Unreadable, totals.Missed.Unreadable, "the broker has skipped %s, probably as unreadable compressed sub-batches")
	}
}

// oldestOffset asks anew, since retention may have made the gap just now. If it cannot, it goes by the last survey.
func (t *term) oldestOffset() int64 {
	if t.stream.conn != nil {
		if first, _ := t.stream.firstFrom(t.loop.Context(), offsetArguments("first")); first != nil {
			return first.Offset
		}
	}
	if t.seen.First != nil {
		return t.seen.First.Offset
	}
	return 0
}

// reportNewStream takes where the group stood in the old one.
func (t *term) reportNewStream(was standing) {
	lost := was.pending
	if last := t.position.Ends.Last; last != nil {
		lost += was.unreadBefore(last.Offset + 1)
	}
	t.status.report.MadeAnew++
	t.status.report.Missed.Deleted += lost
	t.reportMissed("deleted", lost, lost, "the stream was made anew and is read from its start; the old one had at least %s unread")
}

// reportMissed takes a sentence with a place for the total, of which count is new.
func (t *term) reportMissed(cause string, count, total int64, sentence string) {
	now := time.Now()
	text := fmt.Sprintf(sentence, english.Plural(int(total), "message", ""))
	t.status.missed = health.Condition{Since: now, Reason: text + " (as of " + now.UTC().Format(time.RFC3339) + ")"}
	if t.missedLogs.Allow() {
		t.loop.Log.Error("messages of the stream were missed", "cause", cause, "count", count, "reason", text)
	}
}
