package backlog

import (
	"slices"
	"time"
)

// Messages that came within this fraction of the oldest one's age share a mark. That bounds the number of marks.
const markSpacing = 64

// line tells from counts alone since when the oldest message has waited. It takes messages to leave in the order in
// which they came. Where they do not, the oldest is older still.
type line struct {
	marks     []mark // the oldest first
	hasCounts bool
}

// mark stands for the messages that were waiting at one time.
type mark struct {
	at   time.Time
	left int
	// isFirstCount says that they may have been there for any time before.
	isFirstCount bool
}

func (l *line) observe(at time.Time, waiting, newlyTaken int) {
	for i := range l.marks {
		l.marks[i].left = min(l.marks[i].left-newlyTaken, waiting)
	}
	l.marks = slices.DeleteFunc(l.marks, func(m mark) bool { return m.left <= 0 })
	last := len(l.marks) - 1
	switch {
	case waiting == 0, last >= 0 && l.marks[last].left == waiting:
	case last > 0 && at.Sub(l.marks[last].at) < at.Sub(l.marks[0].at)/markSpacing:
		l.marks[last].left = waiting
	default:
		l.marks = append(l.marks, mark{at: at, left: waiting, isFirstCount: !l.hasCounts})
	}
	l.hasCounts = true
}

// oldest is the zero mark while nothing waits.
func (l *line) oldest() mark {
	if len(l.marks) == 0 {
		return mark{}
	}
	return l.marks[0]
}
