package backlog

import (
	"math"
	"time"
)

const (
	// A trend is taken over the usual span, or for slow jobs over as long as it takes to see enough of them.
	usualSpan      = 30 * time.Second
	longestSpan    = 15 * time.Minute
	enoughMessages = 100
	shortestSpan   = 4 * time.Second
)

// trend is the recent past of a backlog's size. It keeps the last point of each second.
type trend struct{ points []point }

type point struct {
	at      time.Time
	waiting int
	taken   int // by all consumers, since the first point
}

func (t *trend) observe(at time.Time, waiting, newlyTaken int) {
	next := point{at: at, waiting: waiting, taken: newlyTaken}
	if count := len(t.points); count > 0 {
		next.taken += t.points[count-1].taken
		if t.points[count-1].at.Unix() == at.Unix() {
			t.points = t.points[:count-1]
		}
	}
	t.points = append(t.points, next)
	for len(t.points) > 2 && isLongEnough(t.points[1], next) {
		t.points = t.points[1:]
	}
}

func isLongEnough(from, to point) bool {
	span := to.at.Sub(from.at)
	return span >= longestSpan || span >= usualSpan && departures(from, to) >= enoughMessages
}

// departures is at least the fall, since a process on standby takes nothing.
func departures(from, to point) int { return max(to.taken-from.taken, from.waiting-to.waiting) }

// emptyAt is when the backlog will be gone, or zero unless it clearly falls.
func (t *trend) emptyAt() time.Time {
	if len(t.points) == 0 {
		return time.Time{}
	}
	points := skipRise(t.points)
	first, last := points[0], points[len(points)-1]
	span := last.at.Sub(first.at)
	fall := first.waiting - last.waiting
	// Messages that come at random make a steady backlog wander by about the root of their number.
	chance := 2 * math.Sqrt(float64(departures(first, last)))
	if span < shortestSpan || float64(fall) < chance || fall <= 2*largestRise(points) {
		return time.Time{}
	}
	return last.at.Add(time.Duration(min(float64(span)*float64(last.waiting)/float64(fall), float64(year))))
}

// skipRise leaves out the rise that has made the backlog, which says nothing of how it will fall.
func skipRise(points []point) []point {
	top := 0
	for i := 1; i < len(points) && points[i].waiting >= points[top].waiting; i++ {
		if points[i].waiting > points[top].waiting {
			top = i
		}
	}
	return points[top:]
}

func largestRise(points []point) (rise int) {
	lowest := points[0].waiting
	for _, p := range points {
		lowest = min(lowest, p.waiting)
		rise = max(rise, p.waiting-lowest)
	}
	return rise
}
