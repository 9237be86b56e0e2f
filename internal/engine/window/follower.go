package window

import "time"

const (
	// A request that has run for this many times as long as a refusal took has been let in.
	refusalTimes = 3
	// Chance hardly refuses so many in a row.
	longRun = 5
)

// follower is the request that takes the place of a refused one. A handler that is full refuses it
// too. One that refuses by chance lets it in, which shows that sooner than any count of failures.
type follower struct {
	awaited bool
	refused bool
	number  uint64
	wait    time.Duration
	letInAt time.Time
	// score is a moving average of the followers: 1 for one that was let in, -1 for one that was refused.
	score float64
}

func (f *follower) afterFirstRefusal(took time.Duration) {
	*f = follower{awaited: true, wait: refusalTimes * took, score: f.score}
}

func (f *follower) start(t *Request) {
	if f.awaited && f.number == 0 {
		f.number, f.letInAt = t.number, t.began.Add(f.wait)
	}
}

func (f *follower) end(t Request, s Signal, now time.Time) {
	f.refused = f.refused || t.number == f.number && s == Refused
	switch {
	case !f.awaited:
	case f.number != 0 && now.After(f.letInAt) && f.refused:
		f.awaited, f.score = false, f.score+(-1-f.score)/4
	case f.number != 0 && now.After(f.letInAt):
		f.awaited, f.score = false, f.score+(1-f.score)/4
	case s != Refused:
		f.awaited, f.score = false, f.score*0.9 // a place has come free, so it shows nothing
	}
}

func (f *follower) showsChance() bool { return f.score > 0.1 }
func (f *follower) showsLoad() bool   { return f.score < -0.6 }
