package memlimit

import (
	"maps"
	"math"
	"slices"
)

// demands is what each busy queue would hold at its full prefetch.
type demands struct {
	byShare map[*Share]int
	total   int
	level   int // the allowance, where not all demands can be met; 0 until it is worked out
}

// Allowance says how many bytes of messages a queue should take, if it would like to take demand.
// Queues that ask for little get all of it, and the others share the rest equally. An idle queue asks for 0.
func (s *Share) Allowance(demand int) int {
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	d := &b.demands
	// An average wavers all the time, which is not worth a new level.
	if was := d.byShare[s]; demand < was-was/8 || demand > was+was/8 {
		d.byShare[s], d.total, d.level = demand, d.total+demand-was, 0
	}
	if demand == 0 {
		delete(d.byShare, s)
	}
	// As much as keep grants to one share, so that what is taken has no need to be parked.
	room := b.toKeep() / 3 * 2
	if d.total <= room {
		return math.MaxInt
	}
	if d.level == 0 {
		d.level = fairLevel(slices.Sorted(maps.Values(d.byShare)), room)
	}
	return d.level
}

// fairLevel is the largest cap on ascending demands under which they fit in room.
func fairLevel(demands []int, room int) int {
	for i, demand := range demands {
		if level := room / (len(demands) - i); level < demand {
			return max(level, 1)
		}
		room -= demand
	}
	return math.MaxInt
}
