package dispatch

import (
	"fmt"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/delivery"
	"amqp-supervisor/internal/pool"
)

func TestOutcomes(t *testing.T) {
	for _, c := range []struct {
		keys     string
		answer   delivery.Result
		attempts int64 // that the message arrives with
		copyTo   string
		want     settlement
	}{
		{"", status(204), 0, "", acked},
		{"", status(500), 0, "q.retry.2s", acked},
		{"", brokenConnection, 1, "q.retry.30s", acked},
		{"", status(408), 8, "q.retry.5m", acked},
		{"", status(500), 9, "q.dead", acked},
		{"", status(400), 0, "q.dead", acked},
		{"", status(503), 9, "", unfinished},
		{"", refusedConnection, 9, "", unfinished},
		{"side_prefix: s", status(410), 0, "s.dead", acked},
		{"dead_letter: reject", status(422), 0, "", rejected},
		{"retry: {mode: memory}", status(500), 0, "", unfinished},
		{"order_by: queue", status(500), 0, "", unfinished},
	} {
		withFixture(t, c.keys, always(c.answer), func(f *fixture) {
			f.deliver(amqp.Delivery{Headers: amqp.Table{"x-supervisor-queue": "q", "x-supervisor-attempts": c.attempts}}, "m")
			_, copies := f.after(0)
			var copyTo []string
			for _, copied := range copies {
				copyTo = append(copyTo, copied.Queue)
			}
			if got := f.channel.settled[1]; got != c.want || strings.Join(copyTo, " ") != c.copyTo {
				f.t.Errorf("%+v: settled as %d with a copy to %q", c, got, copyTo)
			}
		})
	}
}

func TestNoAckUntilTheCopyIsConfirmed(t *testing.T) {
	withFixture(t, "", always(status(400)), func(f *fixture) {
		f.failPublishing(pool.ErrNacked)
		f.deliver(fresh, "m")
		f.after(time.Hour)
		if settled, _ := f.channel.counts(); settled != 0 || !f.Flow().Blocked.Holds() {
			f.t.Errorf("%d settled, flow %+v", settled, f.Flow())
		}
		f.failPublishing(nil)
		attempts, _ := f.after(5 * time.Second)
		if settled, _ := f.channel.counts(); settled != 1 || len(attempts) != 1 {
			f.t.Errorf("%d settled after %d attempts", settled, len(attempts))
		}
	})
}

func TestProbesTakeTurnsAtGrowingGaps(t *testing.T) {
	withFixture(t, "concurrency: 1, retry: {mode: memory}", always(refusedConnection), func(f *fixture) {
		f.deliver(fresh, "a", "b", "c")
		attempts, _ := f.after(10 * time.Minute)
		var gap time.Duration
		for i := 2; i < len(attempts); i++ {
			next := attempts[i].at - attempts[i-1].at
			if next < gap || next > 10*time.Second || attempts[i].number != 1 || attempts[i].body == attempts[i-1].body || attempts[i].body == attempts[i-2].body {
				f.t.Fatalf("probe %d of %+v", i, attempts)
			}
			gap = next
		}
		if gap != 10*time.Second {
			f.t.Errorf("the last gap is %s", gap)
		}
	})
}

// A handler in a crash loop refuses connections, breaks them and answers 503 by turns.
func TestCrashLoopCostsNoAttemptAndOneHandBack(t *testing.T) {
	turn := 0
	crashLoop := func(attempt) delivery.Result {
		turn++
		return []delivery.Result{brokenConnection, refusedConnection, status(503)}[turn%3]
	}
	withFixture(t, "concurrency: 1, retry: {mode: memory, max_attempts: 1}", crashLoop, func(f *fixture) {
		f.deliver(fresh, "m")
		handBacks := 0
		for range 600 {
			if f.after(2 * time.Second); f.sub.Outdated() {
				handBacks++
				f.unsubscribe()
				f.subscribe()
				f.deliver(redelivered, "m")
			}
		}
		if _, copies := f.after(0); handBacks != 1 || len(copies) != 0 {
			f.t.Errorf("%d hand-backs, %d copies", handBacks, len(copies))
		}
	})
}

func TestTwinsNeverShareAMadeUpID(t *testing.T) {
	withFixture(t, "concurrency: 1, prefetch: 1", always(status(503)), func(f *fixture) {
		for range 3 {
			f.deliver(redelivered, "twin")
			f.after(10 * time.Second)
		}
		_, copies := f.after(0)
		ids := map[string]bool{}
		for _, copied := range copies {
			ids[fmt.Sprint(copied.Message.Headers["x-supervisor-id"])] = true
		}
		if len(copies) != 3 || len(ids) != 3 {
			f.t.Errorf("%d copies with %d ids", len(copies), len(ids))
		}
	})
}

func TestMessageTooLargeToCopyKeepsItsAttemptsAndID(t *testing.T) {
	withFixture(t, "retry: {delays: [1m]}", always(status(500)), func(f *fixture) {
		f.failPublishing(pool.ErrTooLarge)
		f.deliver(fresh, "m")
		f.unsubscribe()
		f.subscribe()
		f.deliver(redelivered, "m")
		attempts, _ := f.after(time.Minute)
		if want := (attempt{"m", attempts[0].id, 2, time.Minute}); len(attempts) != 2 || attempts[1] != want {
			f.t.Errorf("attempts: %+v", attempts)
		}
	})
}

func TestFailureOnAClosedChannelLetsNoLaterMessagePass(t *testing.T) {
	slowFailure := func(attempt) delivery.Result {
		time.Sleep(time.Second)
		return status(500)
	}
	withFixture(t, "order_by: queue", slowFailure, func(f *fixture) {
		f.deliver(fresh, "first", "second")
		f.channel.closed.Store(true)
		if attempts, _ := f.after(time.Minute); len(attempts) != 1 {
			f.t.Errorf("attempts: %+v", attempts)
		}
	})
}

func TestRenewalNearTheDeliveryLimit(t *testing.T) {
	for keys, renewedFrom := range map[string]int64{
		"": 10, "arguments: {x-delivery-limit: 3}": 2, "arguments: {x-delivery-limit: 100}": 90,
		"arguments: {x-delivery-limit: -1}": 0, "order_by: queue": 0, "retry: {mode: memory}": 0,
	} {
		withFixture(t, keys, always(status(200)), func(f *fixture) {
			for returns := range int64(100) {
				f.deliver(amqp.Delivery{Redelivered: true, Headers: amqp.Table{"x-delivery-count": returns}}, "m")
			}
			if attempts, copies := f.after(0); len(attempts)%100 != int(renewedFrom) || len(attempts)+len(copies) != 100 {
				f.t.Errorf("%q: %d sent, %d renewed", keys, len(attempts), len(copies))
			}
		})
	}
}

func TestBatchWaitsNoLongerThanItsWait(t *testing.T) {
	withFixture(t, "batch: {size: 10, wait: 50ms}", always(status(200)), func(f *fixture) {
		f.deliver(fresh, "a")
		f.after(30 * time.Millisecond)
		f.deliver(fresh, "b")
		attempts, _ := f.after(time.Second)
		if settled, _ := f.channel.counts(); len(attempts) != 1 || attempts[0].at != 50*time.Millisecond || settled != 2 {
			f.t.Errorf("%d settled by %+v", settled, attempts)
		}
	})
}

func TestRedeliveriesRegainTheirFirstOrder(t *testing.T) {
	// Each time "a" was accepted, and "b" and "c" were handed back.
	for burst, want := range map[string]string{
		"d e b c":   "b c d e",
		"d a b c":   "a b c d",
		"a b c d":   "a b c d",
		"b c a":     "b c a", // another a, which had not been seen
		"d b c d":   "d b c d",
		"something": "something",
	} {
		slow := func(attempt) delivery.Result {
			time.Sleep(time.Second)
			return status(200)
		}
		withFixture(t, "order_by: queue", slow, func(f *fixture) {
			f.deliver(fresh, "a", "b", "c")
			f.unsubscribe()
			f.subscribe()
			f.deliver(redelivered, strings.Fields(burst)...)
			attempts, _ := f.after(time.Minute)
			var got []string
			for _, a := range attempts[1:] {
				got = append(got, a.body)
			}
			if strings.Join(got, " ") != want {
				f.t.Errorf("%s: got %v", burst, got)
			}
		})
	}
}
