//go:build long && linux

package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

// Both count from a handler's first request.
const (
	warmUp   = 15 * time.Second
	measured = 20 * time.Second
)

type period struct{ from, to time.Time }

func (p period) holds(t time.Time) bool { return !t.Before(p.from) && t.Before(p.to) }

// clip is the part of a visit's work that falls in the period.
func (p period) clip(v visit) time.Duration {
	return max(0, min(v.ended.Sub(p.from), p.to.Sub(p.from))-max(v.began.Sub(p.from), 0))
}

// score turns what a handler saw into the cells of a table.
type score struct {
	workers        int
	visits, useful []visit // useful: accepted for the first time, while the client still waited
	start          time.Time
	window         period
}

func newScore(b *testing.B, workers int, visits []visit) score {
	start := slices.MinFunc(visits, func(x, y visit) int { return x.arrived.Compare(y.arrived) }).arrived
	s := score{workers: workers, visits: visits, start: start, window: period{start.Add(warmUp), start.Add(warmUp + measured)}}
	done := map[string]bool{}
	for _, v := range visits {
		if v.fate != accepted {
			continue
		}
		id, found := jobID(v.body)
		if !found {
			b.Fatalf("cannot tell which message this is: %.300q", v.body)
		}
		if !done[id] {
			done[id] = true
			s.useful = append(s.useful, v)
		}
	}
	return s
}

// share is the part of the workers' time that went into useful jobs. That is the useful rate
// over the capacity at what jobs really took, so a sleep that overshoots costs nobody.
func (s score) share(p period) float64 {
	var spent time.Duration
	for _, v := range s.useful {
		spent += p.clip(v)
	}
	return spent.Seconds() / p.to.Sub(p.from).Seconds() / float64(s.workers)
}

// endedAs picks the visits that met one of the fates in the window.
func (s score) endedAs(visits []visit, fates ...fate) []visit {
	return slices.DeleteFunc(slices.Clone(visits), func(v visit) bool { return !s.window.holds(v.ended) || !slices.Contains(fates, v.fate) })
}

// waste is the requests that were refused for load or timed out, for 100 useful ones.
func (s score) waste() string {
	return ratio(100*float64(len(s.endedAs(s.visits, refused, abandoned))), float64(len(s.endedAs(s.useful, accepted))), 1)
}

// slowdown is the time from arrival to the end of the work, over the work alone. Refusals have neither.
func (s score) slowdown() string {
	var stay, work time.Duration
	for _, v := range s.endedAs(s.visits, accepted, abandoned) {
		stay += v.ended.Sub(v.arrived)
		work += v.ended.Sub(v.began)
	}
	return ratio(stay.Seconds(), work.Seconds(), 2)
}

// rampUp is the number of the first second with a share of 85%.
func (s score) rampUp() string {
	for end := time.Second; end <= warmUp+measured; end += time.Second {
		if s.share(period{s.start.Add(end - time.Second), s.start.Add(end)}) >= 0.85 {
			return fmt.Sprint(end.Seconds())
		}
	}
	return "never"
}

func ratio(part, whole float64, decimals int) string {
	switch {
	case whole > 0:
		return fmt.Sprintf("%.*f", decimals, part/whole)
	case part > 0:
		return "∞"
	default:
		return "–"
	}
}
