package daemon

import (
	"context"
	"time"
)

// shutdown returns within the timeout even if something is stuck, such as a write to the log. Unacked messages are safe
// with the broker however the process ends.
func (d *daemon) shutdown(flushSpans func(context.Context)) {
	timeout := d.current.Load().ShutdownTimeout
	margin := min(timeout/5, time.Second)
	before := func(left time.Duration) (context.Context, context.CancelFunc) {
		return context.WithTimeout(context.Background(), timeout-left)
	}
	drain, cancelDrain := before(margin)
	defer cancelDrain()
	flush, cancelFlush := before(margin / 2)
	defer cancelFlush()
	exit, done := before(margin / 5)
	go func() {
		defer done()
		d.log.Info("shutting down", "timeout", timeout.String())
		d.supervisor.StopIntake()
		d.publishing.StopReleasing(min(timeout/4, 5*time.Second))
		// Dead commands need the connections that Shutdown closes. Requests in flight finish meanwhile.
		d.deadLetters.Close(min(timeout/4, 5*time.Second))
		d.supervisor.Shutdown(drain, flush)
		// Not earlier, since the handlers of the last requests may publish.
		d.publishing.Close(flush, exit)
		spans, cancel := context.WithTimeout(exit, 3*time.Second)
		defer cancel()
		flushSpans(spans)
		d.log.Info("stopped")
	}()
	<-exit.Done()
}
