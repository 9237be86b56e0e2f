package quota

import (
	"math"
	"time"

	"amqp-supervisor/internal/engine/share"
)

const (
	// A replica with one seat, beside one with this many, takes 5% of the limit.
	mostSeats   = 20
	reviewEvery = 500 * time.Millisecond
	// An idle replica keeps one seat for this long, so that the next messages need not wait for one.
	leaveAfter = 3 * time.Second

	// Parts of its share that a replica has used. Between the first and the last, it keeps its seats.
	shrinkBelow = 0.9
	shrinkTo    = 0.95
	growAbove   = 0.98
)

// need is how many seats a replica should hold. One that uses all of its share asks for more, and
// one that does not, as when its handler is slow or down, leaves the rest to the others.
//
// Each rise leaves a part of the limit unused for a lease, so a few large ones cost less than many small ones.
type need struct {
	seats int
	rise  int // the next one, which is small only just after a fall

	// The start of the period under review; zero before the seats are all in use.
	since time.Time
	usage share.Usage
}

// firstNeed is that of a replica that joins the roster.
func firstNeed(usage share.Usage, now time.Time) need {
	if now.Sub(usage.WaitedAt) < leaseTime {
		return need{seats: mostSeats, rise: mostSeats}
	}
	return need{seats: 1, rise: mostSeats}
}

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
	switch {
	case used == 0 && now.Sub(usage.TakenAt) >= leaveAfter:
		n.seats = 0
	case used > growAbove && usage.WaitedAt.After(n.since):
		n.seats = min(n.seats+n.rise, mostSeats)
		n.rise = min(4*n.rise, mostSeats)
	case used < shrinkBelow:
		n.seats = min(n.seats, seatsFor(float64(n.seats)/float64(all)*used/shrinkTo, all-n.seats))
		n.rise = 1
	}
	n.since = time.Time{}
}

// seatsFor is how many it takes to get a part of the limit, even if another replica gets a backlog.
func seatsFor(part float64, othersSeats int) int {
	return max(int(math.Ceil(float64(max(othersSeats, mostSeats))*part/(1-part))), 1)
}
