package engine

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/limits"
	"amqp-supervisor/internal/limits/descriptors"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/topology"
	"amqp-supervisor/test/acks"
)

func TestWhereAMessageGoes(t *testing.T) {
	timeout := delivery.Result{Reach: delivery.Unanswered, Outcome: delivery.Retry, TimedOut: true}
	for _, c := range []struct {
		keys     string
		answer   delivery.Result
		attempts int64 // that the message arrives with
		copyTo   string
		want     acks.Settlement
	}{
		{"", status(204), 0, "", acks.Acked},
		{"", status(500), 0, "q.retry.2s", acks.Acked},
		{"", timeout, 1, "q.retry.30s", acks.Acked},
		{"", status(408), 8, "q.retry.5m", acks.Acked},
		{"", status(500), 9, "q.dead", acks.Acked},
		{"", status(400), 0, "q.dead", acks.Acked},
		{"", status(503), 9, "", acks.Unsettled},
		{"", refusedConnection, 9, "", acks.Unsettled},
		{"side_prefix: s", status(410), 0, "s.dead", acks.Acked},
		{"dead_letter: reject", status(422), 0, "q.dead", acks.Rejected},
		{"dead_letter: reject, dead_queue: theirs", status(422), 0, "", acks.Acked}, // by BCC, under its empty key
		{"dead_letter: reject, arguments: {x-dead-letter-exchange: x, x-dead-letter-routing-key: k}", status(422), 0, "k", acks.Acked},
		{"dead_letter: discard", status(422), 0, "", acks.Acked},
		{"retry: {mode: memory}", status(500), 0, "", acks.Unsettled},
		{"order_by: queue", status(500), 0, "", acks.Unsettled},
	} {
		withFixture(t, c.keys, always(c.answer), func(f *fixture) {
			f.deliver(amqp.Delivery{Headers: amqp.Table{"x-supervisor-queue": "q", "x-supervisor-attempts": c.attempts}}, "m")
			_, copies := f.after(topology.DurableAfter + time.Second)
			var copyTo []string
			for _, copied := range copies {
				copyTo = append(copyTo, copied.Key)
			}
			if got := f.channel.Of(1); got != c.want || strings.Join(copyTo, " ") != c.copyTo {
				f.t.Errorf("%+v: settled as %q with a copy to %q", c, got, copyTo)
			}
		})
	}
}

func TestProbesTakeTurnsAtGrowingGaps(t *testing.T) {
	withFixture(t, "concurrency: 1, retry: {mode: memory}", always(status(503)), func(f *fixture) {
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
func TestCrashLoopCostsNoAttemptAndReturnsItsMessageOnce(t *testing.T) {
	turn := 0
	crashLoop := func(attempt) delivery.Result {
		turn++
		return []delivery.Result{crash, refusedConnection, status(503)}[turn%3]
	}
	withFixture(t, "concurrency: 1, retry: {mode: memory, max_attempts: 1}", crashLoop, func(f *fixture) {
		f.deliver(fresh, "m")
		handBacks := 0
		for range 600 {
			if f.after(2 * time.Second); f.sub.PrepareRenewal(true) == ReturnFirst {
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
		f.channel.Closed.Store(true)
		if attempts, _ := f.after(time.Minute); len(attempts) != 1 {
			f.t.Errorf("attempts: %+v", attempts)
		}
	})
}

func TestRescueNearTheDeliveryLimit(t *testing.T) {
	// Where a message goes that has been returned 0 to 99 times. With no copy, it stays for the handler.
	for _, c := range []struct {
		keys         string
		whileWorking map[string]int
		whileDown    map[string]int
	}{
		{"", map[string]int{"q": 3}, map[string]int{"q": 98}}, // a policy may set a limit as low as 3
		{"arguments: {x-delivery-limit: 20}", map[string]int{"q": 3}, map[string]int{"q": 90}},
		{"arguments: {x-delivery-limit: 3}", map[string]int{"q": 1}, map[string]int{"q": 98}},
		{"arguments: {x-delivery-limit: 100}", map[string]int{"q": 2}, map[string]int{"q": 10}},
		{"arguments: {x-delivery-limit: -1}", map[string]int{}, map[string]int{}},
		{"order_by: queue", map[string]int{"q.dead": 1}, map[string]int{"q.dead": 3}}, // 18 to 20; any more proves a higher limit
		{"order_by: queue, dead_letter: reject", map[string]int{"q.dead": 1}, map[string]int{"q.dead": 3}},
		{"order_by: queue, dead_letter: discard", map[string]int{"q": 1}, map[string]int{"q": 3}},
	} {
		for answer, want := range map[*delivery.Result]map[string]int{new(status(200)): c.whileWorking, &refusedConnection: c.whileDown} {
			got := map[string]int{}
			for returns := range int64(100) {
				withFixture(t, c.keys, always(*answer), func(f *fixture) {
					f.deliver(returned(returns), "m")
					_, copies := f.after(5 * time.Second)
					for _, copied := range copies {
						got[copied.Key]++
					}
				})
			}
			if !maps.Equal(got, want) {
				t.Errorf("%q, %s: got %v, want %v", c.keys, answer.Outcome, got, want)
			}
		}
	}
}

func returned(times int64) amqp.Delivery {
	return amqp.Delivery{RoutingKey: "q", Redelivered: true, Headers: amqp.Table{"x-delivery-count": times}}
}

func TestMessageNearTheLimitIsCopiedOnceItHasToWait(t *testing.T) {
	slow := func(attempt) delivery.Result {
		time.Sleep(time.Minute)
		return status(500)
	}
	withFixture(t, "concurrency: 1", slow, func(f *fixture) {
		f.deliver(returned(12), "posted")
		f.deliver(returned(12), "waits")
		_, copies := f.after(rescueAfter)
		if len(copies) != 1 || string(copies[0].Message.Body) != "waits" {
			f.t.Fatalf("copies: %+v", copies)
		}
		f.Stop()
		if _, copies = f.after(time.Minute); len(copies) != 2 || copies[1].Key != "q" {
			f.t.Errorf("after a failure during a shutdown: %+v", copies)
		}
	})
}

func TestMessageThatAnUnseenLimitMayDropIsCopiedBeforeALongJob(t *testing.T) {
	for name, makeLikely := range map[string]func(*fixture){
		"a long timeout": func(f *fixture) {
			long := *f.queue()
			long.Handler.Timeout = time.Hour
			f.Configure(&long)
		},
		"a fruitless subscription": func(f *fixture) { f.NoteInterruption(Interruption{NothingSettled: true}) },
	} {
		withFixture(t, "", always(status(200)), func(f *fixture) {
			makeLikely(f)
			f.deliver(returned(3), "m")
			if attempts, copies := f.after(time.Second); len(attempts) != 0 || len(copies) != 1 {
				f.t.Errorf("%s: %d requests and %d copies", name, len(attempts), len(copies))
			}
		})
	}
}

func TestCopyOfADelayedMessageKeepsItsDelay(t *testing.T) {
	withFixture(t, "retry: {mode: memory, delays: [5m]}", always(status(500)), func(f *fixture) {
		f.deliver(returned(12), "m")
		_, copies := f.after(rescueAfter)
		f.deliver(amqp.Delivery{RoutingKey: "q", Headers: copies[0].Message.Headers}, "m")
		if attempts, _ := f.after(6 * time.Minute); len(attempts) != 2 || attempts[1].at != 5*time.Minute {
			f.t.Errorf("attempts: %+v", attempts)
		}
	})
}

func TestBatchWaitsNoLongerThanItsWait(t *testing.T) {
	withFixture(t, "batch: {size: 10, wait: 50ms}", always(status(200)), func(f *fixture) {
		f.deliver(fresh, "a")
		f.after(30 * time.Millisecond)
		f.deliver(fresh, "b")
		attempts, _ := f.after(time.Second)
		settled, _ := f.channel.Counts()
		if unacked := f.Flow().Unacked; len(attempts) != 1 || attempts[0].at != 50*time.Millisecond || settled != 2 || unacked != 0 {
			f.t.Errorf("%d settled and %d unacked after %+v", settled, unacked, attempts)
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

func TestAttemptsInPlaceOutliveAChannelThatIsLostDuringARequest(t *testing.T) {
	slowFailure := func(attempt) delivery.Result {
		time.Sleep(time.Second)
		return status(500)
	}
	withFixture(t, "retry: {mode: memory, delays: [1s]}", slowFailure, func(f *fixture) {
		f.deliver(fresh, "m")
		f.after(2500 * time.Millisecond)
		f.channel.Closed.Store(true)
		close(f.deliveries)
		defer f.sub.Drain()
		synctest.Wait()
		f.subscribe()
		f.deliver(redelivered, "m")
		attempts, _ := f.after(0)
		if want := (attempt{"m", attempts[0].id, 2, 2500 * time.Millisecond}); len(attempts) != 3 || attempts[2] != want {
			f.t.Errorf("attempts: %+v", attempts)
		}
	})
}

func TestARedeliveryThatOutrunsTheEndOfItsChannelKeepsItsDelay(t *testing.T) {
	withFixture(t, "retry: {mode: memory, delays: [1m]}", always(status(500)), func(f *fixture) {
		f.deliver(fresh, "m")
		f.channel.Closed.Store(true)
		defer f.sub.Drain()
		defer close(f.deliveries)
		f.subscribe()
		f.deliver(redelivered, "m")
		attempts, _ := f.after(time.Minute)
		if len(attempts) != 2 || attempts[1].number != 2 || attempts[1].at != time.Minute {
			f.t.Errorf("attempts: %+v", attempts)
		}
	})
}

var unsendable = delivery.Result{Reach: delivery.NotSent, Outcome: delivery.Dead, Reason: "unfit"}

func TestAnUnsendableMessageSaysNothingOfTheHandler(t *testing.T) {
	withFixture(t, "concurrency: 4, retry: {mode: memory}", func(a attempt) delivery.Result {
		if a.body == "unfit" {
			return unsendable
		}
		return refusedConnection
	}, func(f *fixture) {
		f.deliver(fresh, "a")
		f.after(time.Minute)
		f.UpdateFlow()
		since := f.Flow().Holding.Since
		f.deliver(fresh, "unfit", "b", "unfit")
		_, copies := f.after(time.Minute)
		if f.UpdateFlow(); len(copies) != 2 || copies[0].Key != "q.dead" || since.IsZero() || f.Flow().Holding.Since != since {
			f.t.Errorf("%d dead letters; holding since %v, and before since %v", len(copies), f.Flow().Holding.Since, since)
		}
	})
}

func TestAFailuresRetryAfterIsHeeded(t *testing.T) {
	gateway := delivery.Result{Reach: delivery.Unanswered, Outcome: delivery.Retry, Status: 504, RetryAfter: time.Minute}
	failure := delivery.Result{Outcome: delivery.Retry, Status: 500, RetryAfter: time.Minute}
	for _, answer := range []delivery.Result{gateway, failure} {
		for _, bodies := range [][]string{{"a"}, {"a", "b", "c"}} {
			withFixture(t, "retry: {mode: memory, delays: [2s]}", always(answer), func(f *fixture) {
				f.deliver(fresh, bodies...)
				attempts, _ := f.after(5 * time.Minute)
				last := map[string]time.Duration{}
				for _, a := range attempts {
					if before, tried := last[a.body]; tried && a.at-before < time.Minute {
						f.t.Fatalf("%d for %v: %+v", answer.Status, bodies, attempts)
					}
					last[a.body] = a.at
				}
				if len(attempts) < len(bodies)+3 {
					f.t.Errorf("%d for %v: only %+v", answer.Status, bodies, attempts)
				}
			})
		}
		withFixture(t, "", always(answer), func(f *fixture) {
			f.deliver(fresh, "a")
			if _, copies := f.after(time.Second); len(copies) != 1 || copies[0].Key != "q.retry.5m" {
				f.t.Errorf("%d: copied to %+v", answer.Status, copies)
			}
		})
	}
}

func TestAGatewaysRetryAfterTakesUpNoPrefetch(t *testing.T) {
	withFixture(t, "prefetch: 4, concurrency: 4", func(a attempt) delivery.Result {
		if a.body != "good" {
			time.Sleep(time.Second)
			return delivery.Result{Reach: delivery.Unanswered, Outcome: delivery.Retry, Status: 504, RetryAfter: 5 * time.Minute}
		}
		return delivery.Result{Outcome: delivery.Ack, Status: 200}
	}, func(f *fixture) {
		f.deliver(fresh, "good", "slow", "slower")
		for range 20 {
			f.deliver(fresh, "good")
			f.after(500 * time.Millisecond)
		}
		_, copies := f.after(0)
		if f.UpdateFlow(); f.Flow().Unacked != 0 || len(copies) != 2 || copies[0].Key != "q.retry.5m" {
			f.t.Errorf("%d are kept, and these copied: %+v", f.Flow().Unacked, copies)
		}
	})
}

func TestWaitingOutAFailureIsNoRequestForMoreTime(t *testing.T) {
	failure := delivery.Result{Outcome: delivery.Retry, Status: 500, RetryAfter: time.Minute}
	withFixture(t, "retry: {mode: memory, delays: [2s]}", always(failure), func(f *fixture) {
		f.deliver(fresh, "a")
		f.after(30 * time.Second)
		if f.UpdateFlow(); f.Flow().NotDue || !f.Flow().Delayed.Active() {
			f.t.Errorf("got %+v", f.Flow())
		}
	})
}

func TestAQueueWithNoFileDescriptorIsBlocked(t *testing.T) {
	withFixture(t, "", always(delivery.Result{Outcome: delivery.Ack, Status: 200}), func(f *fixture) {
		budget := descriptors.New(1)
		other := budget.NewShare(nil)
		other.Take()
		f.gate = limits.NewGate(nil, budget, func() { f.update(func(time.Time) {}) })
		f.deliver(fresh, "a")
		f.after(time.Minute)
		if f.UpdateFlow(); !strings.Contains(f.Flow().Blocked.Reason, "file descriptor") || !f.Flow().Blocked.Since.Equal(f.began) {
			f.t.Errorf("got %+v", f.Flow().Blocked)
		}
		other.Release()
		attempts, _ := f.after(time.Second)
		if f.UpdateFlow(); len(attempts) != 1 || f.Flow().Blocked.Active() {
			f.t.Errorf("got %+v after %+v", f.Flow().Blocked, attempts)
		}
	})
}

func TestErrorOutputIsLoggedWithinARate(t *testing.T) {
	withFixture(t, "", always(delivery.Result{Outcome: delivery.Ack, Status: 200, ErrorOutput: "PHP message: a warning"}), func(f *fixture) {
		f.logMessages = config.LogSampled
		f.deliver(fresh, make([]string, 30)...)
		if lines := f.linesAfter(0); len(lines) != 10 || !strings.HasPrefix(lines[0], "handler's error output") {
			f.t.Errorf("got %q", lines)
		}
	})
}
