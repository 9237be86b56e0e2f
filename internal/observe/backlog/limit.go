package backlog

import (
	"math"
	"slices"
	"time"
)

// Limit is what keeps a queue from going faster.
type Limit string

// The limits.
const (
	None        Limit = ""
	Handler     Limit = "handler"
	Concurrency Limit = "concurrency"
	RateLimit   Limit = "rate_limit"
	Prefetch    Limit = "prefetch"
	Order       Limit = "order"
	Memory      Limit = "memory"
	Broker      Limit = "broker"
)

// These have words of their own in the summary, and no name in limited_by.
const (
	HeldKeys   Limit = "held_keys"
	PausedKeys Limit = "paused_keys"
)

var limits = [...]Limit{Handler, Concurrency, RateLimit, Prefetch, Order, Memory, Broker, HeldKeys, PausedKeys}

// name is nil for a pause of keys, which like that of the queue is no limit on its speed.
func (l Limit) name() *Limit {
	switch l {
	case None, PausedKeys:
		return nil
	case HeldKeys:
		return new(Handler)
	default:
		return &l
	}
}

// Stopwatch adds up how long each limit has kept the next request from starting. The zero value is ready to use.
type Stopwatch struct {
	current Limit
	since   time.Time
	totals  [len(limits)]time.Duration
}

// Switch says which limit is in the way from now on.
func (s *Stopwatch) Switch(to Limit, now time.Time) {
	if to != s.current {
		s.totals = s.read(now)
		s.current = to
		s.since = now
	}
}

func (s *Stopwatch) read(now time.Time) [len(limits)]time.Duration {
	totals := s.totals
	if i := slices.Index(limits[:], s.current); i >= 0 {
		totals[i] += now.Sub(s.since)
	}
	return totals
}

const (
	// Time spent on a limit counts for about this long.
	limitMemory = 10 * time.Second
	// Another limit is named once it has been in the way this many times as long.
	limitMargin = 1.5
)

// bottleneck is the limit that has been in the way for most of the recent past.
type bottleneck struct {
	limit   Limit
	weights [len(limits)]float64
}

// begin is for a new backlog, of which only the present moment is known.
func (b *bottleneck) begin(s *Sample) { *b = bottleneck{limit: s.Waits.current} }

func (b *bottleneck) observe(last, s *Sample) {
	decay := math.Exp(-s.At.Sub(last.At).Seconds() / limitMemory.Seconds())
	before := last.Waits.read(last.At)
	for i, total := range s.Waits.read(s.At) {
		b.weights[i] = decay*b.weights[i] + (total - before[i]).Seconds()
	}
	var toBeat float64
	if named := slices.Index(limits[:], b.limit); named >= 0 {
		toBeat = limitMargin * b.weights[named]
	}
	if most := slices.Max(b.weights[:]); most > toBeat {
		b.limit = limits[slices.Index(b.weights[:], most)]
	}
}
