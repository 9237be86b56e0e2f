package window

import "time"

const (
	// A full window that has had no request accepted for this many latencies is full of long jobs.
	longJobLatencies = 3
	minLongJob       = time.Second
	initialLongJob   = 5 * time.Second // while no latency is known
)

// longJobs finds a window that long jobs fill. No round ends then, so nothing else would let short jobs pass.
type longJobs struct {
	progressAt time.Time // when a request last began or was accepted
	slotsAdded int       // since the last accepted one; each doubles the wait for the next
}

// growPastLongJobs adds a slot to a full window if that is due. Otherwise it says when it will be.
func (w *Window) growPastLongJobs(inFlight int, now time.Time) (grown bool, dueAt time.Time) {
	if inFlight >= w.bounds.Ceiling {
		return false, time.Time{}
	}
	wait := initialLongJob
	if w.accepted > 0 {
		wait = max(minLongJob, longJobLatencies*w.usualLatency())
	}
	dueAt = w.longJobs.progressAt.Add(wait << min(w.longJobs.slotsAdded, 8))
	if now.Before(dueAt) {
		return false, dueAt
	}
	w.longJobs.slotsAdded++
	w.abandoned = 0
	w.restartAt(max(w.size, float64(inFlight+1)), LongJobs, now)
	return true, time.Time{}
}

// usualLatency errs on the long side.
func (w *Window) usualLatency() time.Duration { return max(w.lastLatency, w.fullLatency.typical()) }
