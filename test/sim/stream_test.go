package sim

import (
	"slices"
	"testing"
	"time"

	"amqp-supervisor/internal/observe/health"
)

// The worst moment for a crash is when the position has not been saved for long.
func TestACrashOnAStreamRepeatsNoMoreThanTheBound(t *testing.T) {
	t.Parallel()
	const (
		keys         = StreamKeys + ", concurrency: 32, prefetch: 32"
		mostRepeated = 32 + 1000
	)
	Run(t, keys, func(t *testing.T, w *World) {
		bodies := Numbered("good", 1300)
		w.After(streamSetUp)
		w.Send(bodies[:100]...)
		w.After(time.Second)
		w.Broker.RefusePositions(true)
		w.Send(bodies[100:]...)
		if report := w.After(10 * time.Second); report.State != health.Blocked {
			t.Errorf("with no position saved the queue is %s: %s", report.State, report.Reason)
		}

		w.Crash(keys)
		w.Broker.RefusePositions(false)
		w.After(10 * time.Second)
		accepted := w.Handler.Accepted()
		if repeated := len(accepted) - len(bodies); repeated <= 0 || repeated > mostRepeated {
			t.Errorf("%d messages are repeated, want 1 to %d", repeated, mostRepeated)
		}
		slices.Sort(accepted)
		if missed := len(bodies) - len(slices.Compact(accepted)); missed != 0 {
			t.Errorf("%d messages are missed", missed)
		}
	})
}

func TestAStreamThatIsSlowToOpenIsRead(t *testing.T) {
	t.Parallel()
	Run(t, StreamKeys, func(t *testing.T, w *World) {
		w.After(streamSetUp)
		w.Send("before")
		w.After(streamSetUp)
		w.Broker.OpenStreamsSlowly(3 * time.Second)
		w.Crash(StreamKeys)
		w.Send("after")
		report := w.After(30 * time.Second)
		if accepted := w.Handler.Accepted(); !slices.Equal(accepted, []string{"before", "after"}) || report.Status != health.OK {
			t.Errorf("%q are accepted, and the queue is %s: %s", accepted, report.State, report.Reason)
		}
	})
}

// After this a replica leads its group, and has declared the stream.
const streamSetUp = 5 * time.Second

// checkNotRepeated allows a crash to repeat only what the saved position has not passed.
func (c *checker) checkNotRepeated(try Try) {
	if _, isDone := c.done.Load(try.Body); isDone && c.isStream() {
		c.violated("a message comes again after the position has passed it", try.Body)
	}
}

func (c *checker) checkStream() {
	if !c.isStream() {
		return
	}
	if missed := c.After(0).Stream.Missed; missed != (health.Missed{}) {
		c.Errorf("holes are reported as missed messages: %+v", missed)
	}
	accepted := c.Handler.Accepted()
	slices.Sort(accepted)
	if repeated := len(accepted) - len(slices.Compact(accepted)); repeated > 0 && len(c.losses) == 0 {
		c.Errorf("%d messages are accepted twice, with no crash or cut", repeated)
	}
}
