package engine

import "time"

// RetryNow ends the delays of the failed messages that wait in place, one after each gap. Those that wait for
// the outcome "later" are kept. A dry run only counts.
func (e *Engine) RetryNow(gap time.Duration, isDryRun bool) (released, kept int) {
	e.update(func(now time.Time) {
		for m := range e.ledger.in(delayed) {
			if m.WaitsForLater() {
				kept++
				continue
			}
			due := now.Add(time.Duration(released) * gap)
			released++
			if !isDryRun && due.Before(m.failure.due) {
				m.NotBefore = 0
				m.failure.due = due
				m.failure.timer.Reset(due.Sub(now))
			}
		}
	})
	return released, kept
}
