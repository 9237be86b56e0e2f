package window

import "time"

// Refusals are taken for an outage at most this often, since they may have been overload after all.
const minRestoreInterval = 30 * time.Second

// outage keeps the window from staying small after the handler was down or hung, which says nothing of its capacity.
type outage struct {
	refusedSince time.Time // zero once a request that began later has been accepted
	sizeBefore   float64   // of the window, at refusedSince
	restoredAt   time.Time
	hangForgiven bool // since the last full round in which the handler kept up
}

func (w *Window) notePossibleOutage(now time.Time) {
	o := &w.outage
	if !o.refusedSince.IsZero() {
		return
	}
	o.refusedSince = now
	o.sizeBefore = w.size
	if w.hasJustGrown() {
		o.sizeBefore = w.trend.grownFrom
	}
}

// restoreAfterOutage gives the window its size back when a new request is accepted again. Jobs
// from before an outage are still accepted during it, and each of them shrinks the window. With
// jobs of a minute, growing back would take many minutes. If the handler has really lost
// capacity, restoring costs a few refusals.
func (w *Window) restoreAfterOutage(accepted Request, now time.Time) {
	o := &w.outage
	if o.refusedSince.IsZero() || !accepted.began.After(o.refusedSince) {
		return
	}
	o.refusedSince = time.Time{}
	if w.size < deepCut*o.sizeBefore && now.Sub(o.restoredAt) > minRestoreInterval+longJobLatencies*w.lastLatency {
		o.restoredAt = now
		w.trend.growAfter = 0
		w.trend.growAt = time.Time{}
		w.restartAt(o.sizeBefore, NotLoad, now)
	}
}

// forgiveFirstHang forgets timeouts during which nothing was accepted. The handler may have hung,
// or have been slowed down by too many requests, and only a second time shows which.
func (w *Window) forgiveFirstHang() {
	f := &w.failures
	if f.cause == Timeouts && f.areExcessive() && f.maxServed == 0 && !w.outage.hangForgiven {
		w.outage.hangForgiven = true
		f.reset()
	}
}

// ForgetTimeouts is for when they have turned out not to come from load. The whole window can be used again.
func (w *Window) ForgetTimeouts() {
	w.abandoned = 0
	w.failures.reset()
}
