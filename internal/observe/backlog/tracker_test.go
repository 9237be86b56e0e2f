package backlog

import (
	"math/rand/v2"
	"testing"
	"time"

	"amqp-supervisor/test/expect"
)

const probe = 2 * time.Second

// scene is a queue with one consumer, which a tracker sees at each probe.
type scene struct {
	Sample
	tracker Tracker
}

func newScene(ready int) *scene {
	s := &scene{Sample: Sample{At: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), Ready: ready, Consumers: 1}}
	s.step(0, 0)
	return s
}

func (s *scene) step(arrived, taken int) Figures {
	s.At = s.At.Add(probe)
	s.Ready += arrived - taken
	s.All.Taken += taken
	return s.tracker.Observe(&s.Sample).Figures(s.Halt)
}

func (s *scene) run(d time.Duration, arrived, taken int) (last Figures) {
	for range d / probe {
		last = s.step(arrived, taken)
	}
	return last
}

func TestTheSentence(t *testing.T) {
	now := time.Now()
	outlook := func(age time.Duration, basis Basis) Outlook {
		return Outlook{At: now, Limit: Handler, Age: Age{now.Add(-age), basis}, EmptyAt: now.Add(35 * time.Minute)}
	}
	for want, got := range map[string]Figures{
		"The handler is at its capacity. The oldest has waited 4 min; empty in about 35 min.":      outlook(4*time.Minute, ByTimestamp).Figures(Running),
		"Another consumer has the queue. The oldest has waited about 90 s; empty in about 35 min.": outlook(90*time.Second, ByCounts).Figures(Standby),
		"The queue is paused. The oldest has waited at least 3 h.":                                 outlook(170*time.Minute, AtLeast).Figures(Paused),
		"The handler accepts nothing. The oldest has waited 2 days.":                               outlook(50*time.Hour, ByTimestamp).Figures(HandlerDown),
		"": Outlook{}.Figures(Paused),
	} {
		expect.Equal(t, got.Summary, want)
	}
	for _, limit := range limits {
		expect.Equal(t, limitWords[limit] != "", true)
	}
}

func TestALimitOutlastsATwitchAndFollowsAChange(t *testing.T) {
	s := newScene(1000)
	under := func(limit Limit, d time.Duration) Limit {
		s.Waits.Switch(limit, s.At)
		return *s.run(d, 1, 1).LimitedBy
	}
	expect.Equal(t, under(Concurrency, time.Minute), Concurrency)
	for range 20 {
		expect.Equal(t, under(Handler, 4*time.Second), Concurrency)
		expect.Equal(t, under(Concurrency, 4*time.Second), Concurrency)
	}
	expect.Equal(t, under(RateLimit, 10*time.Second), RateLimit)
}

func TestTimeWithNoBacklogCountsForNoLimit(t *testing.T) {
	s := newScene(0)
	s.Waits.Switch(Broker, s.At)
	s.run(time.Minute, 0, 0)
	s.Waits.Switch(Order, s.At.Add(probe-time.Millisecond))
	expect.Equal(t, *s.step(100, 0).LimitedBy, Order)
	expect.Equal(t, *s.step(0, 1).LimitedBy, Order)
}

func TestABurstGetsItsEstimateWithinSeconds(t *testing.T) {
	s := newScene(0)
	s.run(time.Minute, 0, 0)
	s.run(10*time.Second, 2100, 100)
	expect.Equal(t, s.run(4*time.Second, 0, 100).EmptyInSeconds, new(196))
}

func TestABacklogThatDoesNotFallHasNoEnd(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for name, arrivals := range map[string]func(step int) int{
		"it grows":         func(int) int { return 101 },
		"it wanders":       func(int) int { return 90 + random.IntN(21) },
		"it comes in runs": func(step int) int { return []int{500, 0, 0, 0, 0}[step%5] },
	} {
		s := newScene(5000)
		s.run(time.Minute, 50, 100)
		for step := range 1000 {
			if f := s.step(arrivals(step), 100); step > 15 && f.EmptyInSeconds != nil {
				t.Fatalf("%s, at step %d: %s", name, step, f.Summary)
			}
		}
	}
}

func TestAnAgeFromBeforeTheStartIsALowerBound(t *testing.T) {
	s := newScene(1000)
	expect.Equal(t, s.run(time.Minute, 10, 10).Summary, "The oldest has waited at least 60 s.")
	expect.Equal(t, s.run(10*time.Minute, 10, 10).Summary, "The oldest has waited about 3 min.")
}

func TestAPurgeTakesTheAgeWithIt(t *testing.T) {
	s := newScene(0)
	s.run(time.Hour, 20, 10)
	s.Ready = 0
	s.step(30, 10)
	expect.Equal(t, *s.run(10*time.Second, 10, 10).AgeSeconds <= 4, true)
}

func TestCountsStartAnewAfterOthersHaveConsumedUnseen(t *testing.T) {
	s := newScene(0)
	s.run(time.Minute, 10, 0)
	s.LeavesUnseen = true
	expect.Equal(t, s.run(10*time.Second, 0, 0).AgeSeconds, nil)
	s.LeavesUnseen = false
	expect.Equal(t, s.step(0, 0).AgeSeconds, new(70))
	s.LeavesUnseen = true
	s.run(time.Hour, 0, 0)
	s.LeavesUnseen = false
	expect.Equal(t, s.run(10*time.Second, 0, 0).Summary, "The oldest has waited at least 8 s.")
}

func TestAHoldHereAgesNoBacklogThatOthersKeepShort(t *testing.T) {
	s := newScene(0)
	s.Consumers = 2
	s.Halt = HandlerDown
	for range 100 {
		s.step(30-s.Ready, 0)
		s.step(-20, 0)
	}
	expect.Equal(t, *s.step(0, 0).AgeSeconds <= 4, true)
}

func TestAMomentWithoutACountKeepsTheAge(t *testing.T) {
	s := newScene(0)
	s.run(time.Minute, 20, 10)
	before := *s.step(0, 0).AgeSeconds
	s.tracker.LoseCount()
	expect.Equal(t, s.step(0, 0).AgeSeconds, new(before+2))
}

func TestATimestampIsBelievedWhileItFitsTheCounts(t *testing.T) {
	for name, c := range map[string]struct {
		readyAtStart int
		stampedAgo   time.Duration
		want         string
	}{
		"from before the start":         {500, time.Hour, "The oldest has waited 60 min."},
		"from decades ago":              {500, 50 * year, "The oldest has waited at least 2 min."},
		"from the future":               {500, -time.Minute, "The oldest has waited at least 2 min."},
		"too young":                     {500, 10 * time.Second, "The oldest has waited at least 2 min."},
		"as the counts say":             {0, 110 * time.Second, "The oldest has waited 110 s."},
		"from when the queue was empty": {0, 3 * time.Minute, "The oldest has waited about 118 s."},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(c.readyAtStart)
			s.run(2*time.Minute-probe, 10, 0)
			s.NoteTimestamp(s.At.Add(probe - c.stampedAgo))
			expect.Equal(t, s.step(0, 0).Summary, c.want)
		})
	}
}

func TestAClockThatIsSetRightIsBelievedAgain(t *testing.T) {
	s := newScene(0)
	isEstimated := func(offset time.Duration) bool {
		s.Latest = Stamp{Published: s.At.Add(offset), Arrived: s.At.Add(time.Second)}
		s.step(1, 1)
		s.Latest = Stamp{Published: s.At, Arrived: s.At.Add(time.Second)}
		f := s.step(100, 0)
		s.run(3*probe, 0, 0)
		s.step(0, 100)
		return f.AgeEstimated
	}
	expect.Equal(t, []bool{isEstimated(0), isEstimated(time.Minute), isEstimated(0)}, []bool{false, true, false})
}

func TestADayOfBacklogTakesLittleMemory(t *testing.T) {
	s := newScene(0)
	f := s.run(24*time.Hour, 1, 0)
	expect.Equal(t, f.Summary, "The oldest has waited about 24 h.")
	expect.Equal(t, len(s.tracker.ages.all.marks)+len(s.tracker.trend.points) < 1000, true)
}

func TestWhatIsFoundInLanesAtTheStartMayBeOfAnyAge(t *testing.T) {
	for foundAfter, want := range map[time.Duration]Basis{time.Second: AtLeast, time.Minute: ByCounts} {
		var tracker Tracker
		start := time.Now()
		tracker.Observe(&Sample{At: start, Consumers: 1, Halt: Paused})
		outlook := tracker.Observe(&Sample{At: start.Add(foundAfter), Ready: 100, SetAside: 100, Consumers: 1, Halt: Paused})
		if outlook.Age.Basis != want {
			t.Errorf("found after %s: the basis is %d, want %d", foundAfter, outlook.Age.Basis, want)
		}
	}
}
