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
	// A demand follows an average that changes all the time, so a change of less than an eighth is ignored.
	if was := d.byShare[s]; demand < was-was/8 || demand > was+was/8 {
		d.byShare[s] = demand
		d.total += demand - was
		d.level = 0
	}
	if demand == 0 {
		delete(d.byShare, s)
	}
	// One queue may hold two thirds of the buffer. Within that, nothing has to be parked.
	room := b.counts.BufferSize() / 3 * 2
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
