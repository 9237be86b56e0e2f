package queue

import (
	"fmt"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/topology"
	"amqp-supervisor/test/acks"
	"amqp-supervisor/test/fake"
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
		{"", fake.Status(204), 0, "", acks.Acked},
		{"", fake.Status(500), 0, "q.retry.2s", acks.Acked},
		{"", timeout, 1, "q.retry.30s", acks.Acked},
		{"", fake.Status(408), 8, "q.retry.5m", acks.Acked},
		{"", fake.Status(500), 9, "q.dead", acks.Acked},
		{"", fake.Status(400), 0, "q.dead", acks.Acked},
		{"", fake.Status(503), 9, "", acks.Unsettled},
		{"", fake.RefusedConnection, 9, "", acks.Unsettled},
		{"side_prefix: s", fake.Status(410), 0, "s.dead", acks.Acked},
		{"dead_letter: reject", fake.Status(422), 0, "q.dead", acks.Rejected},
		{"dead_letter: reject, dead_queue: theirs", fake.Status(422), 0, "", acks.Acked}, // by BCC, under its empty key
		{"dead_letter: reject, arguments: {x-dead-letter-exchange: x, x-dead-letter-routing-key: k}", fake.Status(422), 0, "k", acks.Acked},
		{"dead_letter: discard", fake.Status(422), 0, "", acks.Acked},
		{"retry: {mode: memory}", fake.Status(500), 0, "", acks.Unsettled},
		{"order_by: queue", fake.Status(500), 0, "", acks.Unsettled},
	} {
		withFixture(t, c.keys, fake.Always(c.answer), func(f *fixture) {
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

// A handler in a crash loop refuses connections, breaks them and answers 503 by turns.
func TestCrashLoopCostsNoAttemptAndReturnsItsMessageOnce(t *testing.T) {
	turn := 0
	crashLoop := func(fake.Attempt) delivery.Result {
		turn++
		return []delivery.Result{fake.Crash, fake.RefusedConnection, fake.Status(503)}[turn%3]
	}
	withFixture(t, "concurrency: 1, retry: {mode: memory, max_attempts: 1}", crashLoop, func(f *fixture) {
		f.deliver(fresh, "m")
		handBacks := 0
		for range 600 {
			if f.after(2 * time.Second); f.sub.prepareRenewal(true) == returnFirst {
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
	withFixture(t, "concurrency: 1, prefetch: 1", fake.Always(fake.Status(503)), func(f *fixture) {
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
	withFixture(t, "retry: {delays: [1m]}", fake.Always(fake.Status(500)), func(f *fixture) {
		f.failPublishing(pool.ErrTooLarge)
		f.deliver(fresh, "m")
		f.unsubscribe()
		f.subscribe()
		f.deliver(redelivered, "m")
		attempts, _ := f.after(time.Minute)
		if want := (fake.Attempt{Body: "m", ID: attempts[0].ID, Number: 2, At: time.Minute}); len(attempts) != 2 || attempts[1] != want {
			f.t.Errorf("attempts: %+v", attempts)
		}
	})
}

func TestAFailuresRetryAfterIsHeeded(t *testing.T) {
	gateway := delivery.Result{Reach: delivery.Unanswered, Outcome: delivery.Retry, Status: 504, RetryAfter: time.Minute}
	failure := delivery.Result{Outcome: delivery.Retry, Status: 500, RetryAfter: time.Minute}
	for _, answer := range []delivery.Result{gateway, failure} {
		for _, bodies := range [][]string{{"a"}, {"a", "b", "c"}} {
			withFixture(t, "retry: {mode: memory, delays: [2s]}", fake.Always(answer), func(f *fixture) {
				f.deliver(fresh, bodies...)
				attempts, _ := f.after(5 * time.Minute)
				last := map[string]time.Duration{}
				for _, a := range attempts {
					if before, tried := last[a.Body]; tried && a.At-before < time.Minute {
						f.t.Fatalf("%d for %v: %+v", answer.Status, bodies, attempts)
					}
					last[a.Body] = a.At
				}
				if len(attempts) < len(bodies)+3 {
					f.t.Errorf("%d for %v: only %+v", answer.Status, bodies, attempts)
				}
			})
		}
		withFixture(t, "", fake.Always(answer), func(f *fixture) {
			f.deliver(fresh, "a")
			if _, copies := f.after(time.Second); len(copies) != 1 || copies[0].Key != "q.retry.5m" {
				f.t.Errorf("%d: copied to %+v", answer.Status, copies)
			}
		})
	}
}

func TestAGatewaysRetryAfterTakesUpNoPrefetch(t *testing.T) {
	withFixture(t, "prefetch: 4, concurrency: 4", func(a fake.Attempt) delivery.Result {
		if a.Body != "good" {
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
		if f.engine.UpdateFlow(); f.engine.Flow().Unacked != 0 || len(copies) != 2 || copies[0].Key != "q.retry.5m" {
			f.t.Errorf("%d are kept, and these copied: %+v", f.engine.Flow().Unacked, copies)
		}
	})
}
