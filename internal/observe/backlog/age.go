package backlog

import "time"

const (
	// A timestamp may be off by this much: it has whole seconds, and a message takes a moment to reach its queue.
	stampTolerance = 5 * time.Second
	// Counts may be off by this factor for each consumer.
	countTolerance = 2
	// After this long with no count of what leaves, the earlier counts say nothing.
	longestBlindness = 30 * time.Second
	// A process finds lanes some time after its first count. What it finds within this time may have been there before.
	lanesFoundWithin = 10 * time.Second

	year = 365 * 24 * time.Hour
)

// Age says since when the oldest message has waited.
type Age struct {
	Since time.Time // zero if unknown
	Basis Basis
}

// Basis is what an age rests on.
type Basis uint8

// The bases.
const (
	ByTimestamp Basis = iota
	ByCounts
	// AtLeast is by counts, for a message that was there before the first of them.
	AtLeast
)

// ages has two witnesses. Timestamps are exact, if the publisher's clock is right. Counts are rough, but show when it is not.
type ages struct {
	all        line
	lanes      line      // other keys pass what is set aside, so it needs a count of its own
	began      time.Time // with the first count
	countedAt  time.Time
	emptyAt    time.Time // when nothing was last seen waiting
	clockIsOff bool
}

func (a *ages) observe(last, s *Sample) Age {
	if s.LeavesUnseen {
		return Age{}
	}
	a.began = earliest(a.began, s.At)
	if last.SetAside == 0 && s.SetAside > 0 && s.At.Sub(a.began) < lanesFoundWithin {
		*a = ages{began: a.began}
	}
	if last.LeavesUnseen && s.At.Sub(a.countedAt) > longestBlindness {
		a.all = line{}
		a.lanes = line{}
	}
	a.countedAt = s.At
	a.all.observe(s.At, s.waiting(), s.takenSince(last))
	a.lanes.observe(s.At, s.SetAside+s.Consumers*s.Lanes.Waiting, s.Consumers*(s.Lanes.Taken-last.Lanes.Taken))
	if s.waiting() == 0 {
		a.observeEmpty(last, s)
		return Age{}
	}

	age := a.byCounts(s)
	if stamp := a.headStamp(s); !stamp.IsZero() {
		a.clockIsOff = a.clockIsOff || !a.isPlausible(stamp, age, s)
		if !a.clockIsOff {
			age = Age{Since: earliest(stamp, s.firstArrival), Basis: ByTimestamp}
		}
	}
	if expired := s.At.Add(-s.TTL); s.TTL > 0 && age.Since.Before(expired) {
		age = Age{Since: earliest(expired, s.firstArrival), Basis: ByCounts}
	}
	return age
}

// observeEmpty checks the publisher's clock by a message that has not had to wait.
func (a *ages) observeEmpty(last, s *Sample) {
	if a.emptyAt.Equal(last.At) && s.Latest.Arrived.After(last.At) {
		a.clockIsOff = s.Latest.Arrived.Sub(s.Latest.Published).Abs() > stampTolerance+s.At.Sub(last.At)
	}
	a.emptyAt = s.At
}

func (a *ages) byCounts(s *Sample) Age {
	oldest := a.all.oldest()
	age := Age{Since: earliest(oldest.at, earliest(a.lanes.oldest().at, s.firstArrival)), Basis: ByCounts}
	if oldest.isFirstCount {
		age.Basis = AtLeast
	}
	return age
}

// headStamp is the timestamp of the oldest message, or zero. Where that is still with the broker, the one before it
// stands in, unless that came so long ago that it says nothing of the next.
func (a *ages) headStamp(s *Sample) time.Time {
	if s.Latest.Arrived.Before(a.emptyAt) || s.At.Sub(s.Latest.Arrived) > s.Latest.Arrived.Sub(s.Latest.Published)+stampTolerance {
		return s.firstTimestamp
	}
	return earliest(s.firstTimestamp, s.Latest.Published)
}

// isPlausible reports whether a timestamp fits what the counts say.
func (a *ages) isPlausible(stamp time.Time, counted Age, s *Sample) bool {
	least, most := time.Duration(0), min(s.At.Sub(a.emptyAt), year)
	estimate := s.At.Sub(counted.Since)
	if s.Consumers == 1 {
		least = estimate / countTolerance
	}
	if counted.Basis != AtLeast && s.SetAside == 0 {
		most = min(most, (estimate+stampTolerance)*time.Duration(countTolerance*s.Consumers))
	}
	age := s.At.Sub(stamp)
	return age >= least-stampTolerance && age <= most+stampTolerance
}

// earliest ignores a zero time.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
