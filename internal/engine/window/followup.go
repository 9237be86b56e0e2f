package window

import "time"

const (
	// A request that has run for this many times as long as a refusal took has been admitted.
	admittedAfter = 3
	// A handler that refuses at random hardly does so this often in a row.
	maxRandomRun = 5
)

// followUp watches the request that is sent right after a refused one. A handler that is full
// refuses it too, and one that refuses at random admits it. That tells the two apart far sooner
// than a failure rate does, which matters where few requests pass: with slow jobs or a low quota.
type followUp struct {
	awaited    bool
	wait       time.Duration // for which it must run to count as admitted
	number     uint64        // 0 until it has started
	admittedAt time.Time
	refused    bool
	// score is a moving average: 1 for each follow-up that was admitted, -1 for each that was refused.
	score float64
}

// await makes the next request the follow-up.
func (f *followUp) await(refusalTook time.Duration) {
	*f = followUp{awaited: true, wait: admittedAfter * refusalTook, score: f.score}
}

func (f *followUp) start(r Request) {
	if f.awaited && f.number == 0 {
		f.number = r.number
		f.admittedAt = r.began.Add(f.wait)
	}
}

// end is called at the end of every request, not only of the follow-up.
func (f *followUp) end(r Request, signal Signal, now time.Time) {
	if !f.awaited {
		return
	}
	if r.number == f.number && signal == Refused {
		f.refused = true
	}
	decided := f.number != 0 && now.After(f.admittedAt)
	switch {
	case decided && f.refused:
		f.score += (-1 - f.score) / 4
	case decided:
		f.score += (1 - f.score) / 4
	case signal != Refused:
		f.score *= 0.9 // a worker has come free meanwhile, so the follow-up shows nothing
	default:
		return
	}
	f.awaited = false
}

func (f *followUp) suggestsRandom() bool   { return f.score > 0.1 }
func (f *followUp) suggestsOverload() bool { return f.score < -0.6 }
