package rig

import (
	"slices"
	"time"
)

// WindowCounts gives the fewest and the most of the times, which are sorted, in any window that lies between from and to.
func WindowCounts(times []time.Time, from, to time.Time, window time.Duration) (fewest, most int) {
	before := func(at time.Time) int {
		count, _ := slices.BinarySearchFunc(times, at, time.Time.Compare)
		return count
	}
	// The count is highest where a window starts with one of the times, and lowest where it starts just after one.
	starts := []time.Time{from}
	for _, at := range times[before(from):] {
		starts = append(starts, at, at.Add(1))
	}
	fewest = len(times)
	for _, start := range starts {
		if end := start.Add(window); start.Equal(from) || !end.After(to) {
			count := before(end) - before(start)
			fewest = min(fewest, count)
			most = max(most, count)
		}
	}
	return fewest, most
}

// Times lists when the requests arrived, sorted.
func (h *Handler) Times() (times []time.Time) {
	for _, r := range h.Requests() {
		times = append(times, r.At)
	}
	slices.SortFunc(times, time.Time.Compare)
	return times
}
