package engine_test

import (
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/limits"
	"amqp-supervisor/test/fake"
)

func TestProbesTakeTurnsAtGrowingGaps(t *testing.T) {
	withFixture(t, "concurrency: 1, retry: {mode: memory}", fake.Always(fake.Status(503)), func(f *fixture) {
		f.deliver(fresh, "a", "b", "c")
		attempts := f.after(10 * time.Minute)
		var gap time.Duration
		for i := 2; i < len(attempts); i++ {
			next := attempts[i].At - attempts[i-1].At
			if next < gap || next > 10*time.Second || attempts[i].Number != 1 || attempts[i].Body == attempts[i-1].Body || attempts[i].Body == attempts[i-2].Body {
				f.t.Fatalf("probe %d of %+v", i, attempts)
			}
			gap = next
		}
		if gap != 10*time.Second {
			f.t.Errorf("the last gap is %s", gap)
		}
	})
}

func TestFailureOnAClosedChannelLetsNoLaterMessagePass(t *testing.T) {
	slowFailure := fake.Slowly(time.Second, fake.Status(500))
	withFixture(t, "order_by: queue", slowFailure, func(f *fixture) {
		f.deliver(fresh, "first", "second")
		f.source.closed.Store(true)
		if attempts := f.after(time.Minute); len(attempts) != 1 {
			f.t.Errorf("attempts: %+v", attempts)
		}
	})
}

func TestBatchWaitsNoLongerThanItsWait(t *testing.T) {
	withFixture(t, "batch: {size: 10, wait: 50ms}", fake.Always(fake.Status(200)), func(f *fixture) {
		f.deliver(fresh, "a")
		f.after(30 * time.Millisecond)
		f.deliver(fresh, "b")
		attempts := f.after(time.Second)
		settled := int(f.source.acks.Load())
		if unacked := f.Flow().Unacked; len(attempts) != 1 || attempts[0].At != 50*time.Millisecond || settled != 2 || unacked != 0 {
			f.t.Errorf("%d settled and %d unacked after %+v", settled, unacked, attempts)
		}
	})
}

func TestAttemptsInPlaceOutliveAChannelThatIsLostDuringARequest(t *testing.T) {
	slowFailure := fake.Slowly(time.Second, fake.Status(500))
	withFixture(t, "retry: {mode: memory, delays: [1s]}", slowFailure, func(f *fixture) {
		f.deliver(fresh, "m")
		f.after(2500 * time.Millisecond)
		f.source.closed.Store(true)
		f.sub.Release()
		defer f.sub.Drain()
		synctest.Wait()
		f.subscribe()
		f.deliver(redelivered, "m")
		attempts := f.after(0)
		if want := (fake.Attempt{Body: "m", ID: attempts[0].ID, Number: 2, At: 2500 * time.Millisecond}); len(attempts) != 3 || attempts[2] != want {
			f.t.Errorf("attempts: %+v", attempts)
		}
	})
}

func TestARedeliveryThatOutrunsTheEndOfItsChannelKeepsItsDelay(t *testing.T) {
	withFixture(t, "retry: {mode: memory, delays: [1m]}", fake.Always(fake.Status(500)), func(f *fixture) {
		f.deliver(fresh, "m")
		f.source.closed.Store(true)
		defer f.sub.Drain()
		f.subscribe()
		f.deliver(redelivered, "m")
		attempts := f.after(time.Minute)
		if len(attempts) != 2 || attempts[1].Number != 2 || attempts[1].At != time.Minute {
			f.t.Errorf("attempts: %+v", attempts)
		}
	})
}

var unsendable = delivery.Result{Reach: delivery.NotSent, Outcome: delivery.Dead, Reason: "unfit"}

func TestAnUnsendableMessageSaysNothingOfTheHandler(t *testing.T) {
	withFixture(t, "concurrency: 4, retry: {mode: memory}", func(a fake.Attempt) delivery.Result {
		if a.Body == "unfit" {
			return unsendable
		}
		return fake.RefusedConnection
	}, func(f *fixture) {
		f.deliver(fresh, "a")
		f.after(time.Minute)
		f.UpdateFlow()
		since := f.Flow().Holding.Since
		f.deliver(fresh, "unfit", "b", "unfit")
		f.after(time.Minute)
		letters := f.source.deadLetters.Load()
		if f.UpdateFlow(); letters != 2 || since.IsZero() || f.Flow().Holding.Since != since {
			f.t.Errorf("%d dead letters; holding since %v, and before since %v", letters, f.Flow().Holding.Since, since)
		}
	})
}

func TestWaitingOutAFailureIsNoRequestForMoreTime(t *testing.T) {
	failure := delivery.Result{Outcome: delivery.Retry, Status: 500, RetryAfter: time.Minute}
	withFixture(t, "retry: {mode: memory, delays: [2s]}", fake.Always(failure), func(f *fixture) {
		f.deliver(fresh, "a")
		f.after(30 * time.Second)
		if f.UpdateFlow(); f.Flow().NotDue || !f.Flow().Delayed.Active() {
			f.t.Errorf("got %+v", f.Flow())
		}
	})
}

func TestAQueueWithNoFileDescriptorIsBlocked(t *testing.T) {
	withFixture(t, "", fake.Always(delivery.Result{Outcome: delivery.Ack, Status: 200}), func(f *fixture) {
		began := time.Now()
		budget := limits.NewBudget(1)
		other, _ := limits.NewGate(budget, nil).TryAcquire(0)
		f.restart(func(parts *engine.Parts) { parts.Budget = budget })
		f.deliver(fresh, "a")
		f.after(time.Minute)
		if f.UpdateFlow(); !strings.Contains(f.Flow().Blocked.Reason, "file descriptor") || !f.Flow().Blocked.Since.Equal(began) {
			f.t.Errorf("got %+v", f.Flow().Blocked)
		}
		other.Release()
		attempts := f.after(time.Second)
		if f.UpdateFlow(); len(attempts) != 1 || f.Flow().Blocked.Active() {
			f.t.Errorf("got %+v after %+v", f.Flow().Blocked, attempts)
		}
	})
}

func TestErrorOutputIsLoggedWithinARate(t *testing.T) {
	withFixture(t, "", fake.Always(delivery.Result{Outcome: delivery.Ack, Status: 200, ErrorOutput: "PHP message: a warning"}), func(f *fixture) {
		f.logMessages = config.LogSampled
		f.deliver(fresh, make([]string, 30)...)
		if lines := f.linesAfter(0); len(lines) != 10 || !strings.HasPrefix(lines[0], "handler's error output") {
			f.t.Errorf("got %q", lines)
		}
	})
}

// The time for each message must not grow with the prefetch.
func BenchmarkFillingThePrefetchDuringAHold(b *testing.B) {
	defer time.Sleep(2 * time.Second) // for the idle workers to end
	for _, prefetch := range []int{2_000, 20_000} {
		b.Run(strconv.Itoa(prefetch), func(b *testing.B) {
			q := fake.Queue(b, "prefetch: "+strconv.Itoa(prefetch))
			for b.Loop() {
				e := engine.New(q, fake.NewHandler(fake.Always(fake.RefusedConnection)).Parts(slog.New(slog.DiscardHandler)))
				sub := e.Attach(new(source), prefetch)
				sub.Receive(&engine.Delivery{})
				<-e.Changed() // the hold has begun
				for range prefetch - 1 {
					sub.Receive(&engine.Delivery{})
				}
				sub.Release()
				sub.Drain()
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*prefetch), "ns/message")
		})
	}
}
