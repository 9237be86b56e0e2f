package window

import "time"

const (
	// A full window that has had no request accepted for this many latencies is full of long jobs.
	latenciesToStall = 3
	leastPatience    = time.Second
	firstPatience    = 5 * time.Second // while no latency is known
	// Refusals are taken for an outage at most this often, since they may have been for load after all.
	outageGap = 30 * time.Second
)

// doubt keeps the window from staying small for what had nothing to do with load: an outage, or a few long jobs.
type doubt struct {
	// Of the refusals since the last request that got in.
	refusedSince time.Time
	sizeThen     float64
	restoredAt   time.Time

	hungBefore bool // since the last full round in which the handler kept up

	movedAt time.Time // when a request last began or was accepted
	stalls  int       // since the last accepted one
}

func (w *Window) noteRefusal(now time.Time) {
	if d := &w.doubt; d.refusedSince.IsZero() {
		if d.refusedSince, d.sizeThen = now, w.size; w.hasJustGrown() {
			d.sizeThen = w.trend.grownFrom
		}
	}
}

// undoOutage restores the window when a request gets in again. If the handler has really shrunk, that costs a few refusals.
func (w *Window) undoOutage(accepted Request, now time.Time) {
	d := &w.doubt
	if d.refusedSince.IsZero() || !accepted.began.After(d.refusedSince) {
		return
	}
	if d.refusedSince = (time.Time{}); w.size < dipBelow*d.sizeThen && now.Sub(d.restoredAt) > outageGap+latenciesToStall*w.latestTook {
		d.restoredAt, w.trend.growAfter, w.trend.growAt = now, 0, time.Time{}
		w.endDip(d.sizeThen, NotLoad, now)
	}
}

// excuseHang forgets timeouts during which nothing was answered. The handler may have hung, or
// have been slowed down by too many requests, and only a second time shows which.
func (w *Window) excuseHang() {
	if f := &w.failures; f.cause == Timeouts && f.exceed() && f.mostServed == 0 && !w.doubt.hungBefore {
		w.doubt.hungBefore = true
		f.restart()
	}
}

// passLongJobs adds a place to a window that long jobs fill. Otherwise it says when it would.
func (w *Window) passLongJobs(inFlight int, now time.Time) (passed bool, at time.Time) {
	if inFlight >= w.bounds.Ceiling {
		return false, time.Time{}
	}
	d, patience := &w.doubt, firstPatience
	if w.accepted > 0 {
		patience = max(leastPatience, latenciesToStall*max(w.latestTook, w.dip.latest.typical()))
	}
	if at = d.movedAt.Add(patience << min(d.stalls, 8)); now.Before(at) {
		return false, at
	}
	d.stalls, w.abandoned = d.stalls+1, 0
	w.endDip(max(w.size, float64(inFlight+1)), LongJobs, now)
	return true, time.Time{}
}
