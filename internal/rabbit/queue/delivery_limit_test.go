package queue

import (
	"maps"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/test/fake"
)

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
		for answer, want := range map[*delivery.Result]map[string]int{new(fake.Status(200)): c.whileWorking, &fake.RefusedConnection: c.whileDown} {
			got := map[string]int{}
			for returns := range int64(100) {
				withFixture(t, c.keys, fake.Always(*answer), func(f *fixture) {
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
	slow := fake.Slowly(time.Minute, fake.Status(500))
	withFixture(t, "concurrency: 1", slow, func(f *fixture) {
		f.deliver(returned(12), "posted")
		f.deliver(returned(12), "waits")
		_, copies := f.after(time.Second)
		if len(copies) != 1 || string(copies[0].Message.Body) != "waits" {
			f.t.Fatalf("copies: %+v", copies)
		}
		f.engine.Stop()
		if _, copies = f.after(time.Minute); len(copies) != 2 || copies[1].Key != "q" {
			f.t.Errorf("after a failure during a shutdown: %+v", copies)
		}
	})
}

func TestMessageThatAnUnseenLimitMayDropIsCopiedBeforeALongJob(t *testing.T) {
	for name, makeLikely := range map[string]func(*fixture){
		"a long timeout": func(f *fixture) {
			long := *f.engine.Queue()
			long.Handler.Timeout = time.Hour
			f.engine.Configure(&long)
		},
		"a fruitless subscription": func(f *fixture) { f.noteInterruption(interruption{nothingSettled: true}) },
	} {
		withFixture(t, "", fake.Always(fake.Status(200)), func(f *fixture) {
			makeLikely(f)
			f.deliver(returned(3), "m")
			if attempts, copies := f.after(time.Second); len(attempts) != 0 || len(copies) != 1 {
				f.t.Errorf("%s: %d requests and %d copies", name, len(attempts), len(copies))
			}
		})
	}
}

func TestCopyOfADelayedMessageKeepsItsDelay(t *testing.T) {
	withFixture(t, "retry: {mode: memory, delays: [5m]}", fake.Always(fake.Status(500)), func(f *fixture) {
		f.deliver(returned(12), "m")
		_, copies := f.after(time.Second)
		f.deliver(amqp.Delivery{RoutingKey: "q", Headers: copies[0].Message.Headers}, "m")
		if attempts, _ := f.after(6 * time.Minute); len(attempts) != 2 || attempts[1].At != 5*time.Minute {
			f.t.Errorf("attempts: %+v", attempts)
		}
	})
}
