package quota

import (
	"math"
	"time"

	"amqp-supervisor/internal/engine/share"
)

const (
	// A replica with one seat, beside one with this many, takes 3% of the limit.
	mostSeats   = 32
	reviewEvery = 500 * time.Millisecond
	// An idle replica keeps one seat for this long, so that the next messages need not wait for one.
	leaveAfter = 5 * time.Second

	// Parts of its share that a replica has used. Between the first and the last, it keeps its seats.
	shrinkBelow = 0.9
	shrinkTo    = 0.95
	growAbove   = 0.98
)

// need is how many seats a replica should hold. One that uses all of its share asks for more, and
// one that does not, as when its handler is slow or down, leaves the rest to the others.
type need struct {
	seats  int
	usedAt time.Time // when it last used any of its share

	// The start of the period under review; zero before the seats are all in use.
	since time.Time
	usage share.Usage
}

func newNeed(now time.Time) need { return need{seats: 1, usedAt: now} }

// review is called while its seats, out of all, are in use.
func (n *need) review(usage share.Usage, all int, now time.Time) {
	if n.since.IsZero() {
		n.since = now
		n.usage = usage
	}
	granted := usage.Granted - n.usage.Granted
	if now.Sub(n.since) < reviewEvery || granted == 0 {
		return
	}
	used := (usage.Used - n.usage.Used) / granted
	n.since = time.Time{}
	if used > 0 {
		n.usedAt = now
	}
	switch {
	case now.Sub(n.usedAt) >= leaveAfter:
		n.seats = 0
	case used > growAbove:
		n.seats = min(n.seats+(n.seats+1)/2, mostSeats)
	case used < shrinkBelow:
		part := float64(n.seats) / float64(all) * used / shrinkTo
		others := float64(all - n.seats)
		n.seats = max(int(math.Ceil(others*part/(1-part))), 1)
	}
}
