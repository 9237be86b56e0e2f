package recovery_test

import (
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
	"weak"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/sim"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func events(w *sim.World) string { return strings.Join(w.Broker.TakeEvents(), " ") }

func TestEveryLossEndsInANewSubscription(t *testing.T) {
	for name, c := range map[string]struct {
		fault  func(*sim.Broker)
		within time.Duration
	}{
		"a closed channel": {(*sim.Broker).CloseChannels, 100 * time.Millisecond},
		"a cut":            {(*sim.Broker).Cut, 100 * time.Millisecond},
		"a lost consumer":  {func(b *sim.Broker) { b.LoseConsumers(sim.Queue, false) }, 3 * time.Second},
		"a hidden loss":    {func(b *sim.Broker) { b.LoseConsumers(sim.Queue, true) }, 93 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			sim.Run(t, "", func(t *testing.T, w *sim.World) {
				w.After(time.Second)
				c.fault(w.Broker)
				expect.Equal(t, w.After(c.within).Totals.Subscriptions, 2)
				w.Send("m")
				expect.Equal(t, w.After(time.Second).Totals.Ack, 1)
			})
		})
	}
}

func TestRefusalIsReportedAndNewSettingsAreTriedAtOnce(t *testing.T) {
	sim.Run(t, "", func(t *testing.T, w *sim.World) {
		w.Broker.Refuse(&amqp.Error{Code: amqp.AccessRefused, Reason: "not for you", Server: true, Recover: true})
		if report := w.After(35 * time.Second); report.State != health.Refused || !strings.Contains(report.Reason, "still consuming") {
			t.Errorf("during a session: %s, %s", report.State, report.Reason)
		}
		w.Broker.Cut()
		if report := w.After(time.Minute); report.State != health.Refused || !strings.Contains(report.Reason, "403 not for you") {
			t.Errorf("at set-up: %s, %s", report.State, report.Reason)
		}
		w.Broker.Refuse(nil)
		w.Reload("declare: true, concurrency: 1")
		expect.Equal(t, w.After(time.Second).State, health.Idle)
	})
}

func TestRepairEscalatesAndTheQueueReturnsToASharedConnection(t *testing.T) {
	sim.Run(t, "", func(t *testing.T, w *sim.World) {
		for w.After(100*time.Millisecond).Totals.ConnectionRepairs == 0 {
			w.Broker.LoseConsumers(sim.Queue, false)
		}
		expect.Equal(t, w.After(0).Totals.ChannelRepairs, 1)
		expect.Equal(t, slices.Contains(w.Broker.TakeEvents(), "isolate"), true)
		expect.Equal(t, w.After(65*time.Second).Status, health.OK)
		expect.Equal(t, strings.HasPrefix(events(w), "rejoin"), true)
	})
}

func TestRefreshReturnsNothingAndKeepsAConsumer(t *testing.T) {
	const waits = ", retry: {mode: memory, delays: [1h]}"
	for keys, want := range map[string]string{
		"type: quorum" + waits:                   "consume cancel",
		"type: classic, order_by: queue" + waits: "consume cancel",
		"type: quorum, order_by: queue" + waits:  "",
		"single_active_consumer: true" + waits:   "",
	} {
		sim.Run(t, keys, func(t *testing.T, w *sim.World) {
			w.Send("500")
			events(w)
			w.After(95 * time.Second)
			if got := events(w); got != want {
				t.Errorf("%s: %q, want %q", keys, got, want)
			}
		})
	}
	sim.Run(t, "single_active_consumer: true, order_by: queue", func(t *testing.T, w *sim.World) {
		events(w)
		w.After(95 * time.Second)
		expect.Equal(t, events(w), "consume close")
	})
}

func TestPauseReturnsMessagesOnceItsRequestsEnd(t *testing.T) {
	sim.Run(t, "concurrency: 1, handler: {timeout: 1h}", func(t *testing.T, w *sim.World) {
		w.Send(sim.Slow, "next")
		events(w)
		expect.Equal(t, w.SetPaused(sim.Queue, true), nil)
		expect.Equal(t, w.After(time.Minute).State, health.Paused)
		expect.Equal(t, events(w), "cancel")
		w.Reload("concurrency: 2, handler: {timeout: 1h}")
		expect.Equal(t, w.After(sim.SlowTime).State, health.Paused)
		// The connection is released last: closing it earlier would lose the ack.
		expect.Equal(t, events(w), "close return release")
		expect.Equal(t, w.Broker.Remaining(), []string{"next"})
	})
}

func TestReloadKeepsTheSubscriptionWhereItCan(t *testing.T) {
	for keys, want := range map[string]string{
		"rate_limit: 5":                     "",
		"handler: {url: 'http://other'}":    "",
		"bindings: [{exchange: amq.topic}]": "bind",
		"prefetch: 64":                      "consume cancel close",
		"order_by: queue":                   "close release consume",
	} {
		sim.Run(t, "", func(t *testing.T, w *sim.World) {
			events(w)
			w.Reload(keys)
			w.After(time.Second)
			expect.Equal(t, events(w), want)
		})
	}
}

func TestALongJobDoesNotHoldUpANewConcurrency(t *testing.T) {
	for _, order := range []string{"", ", order_by: 'header:key'"} {
		sim.Run(t, "concurrency: 1, handler: {timeout: 1h}"+order, func(t *testing.T, w *sim.World) {
			w.Send(append([]string{sim.Slow}, sim.Numbered("good", 100)...)...)
			w.Reload("concurrency: 3, handler: {timeout: 1h}" + order)
			expect.Equal(t, w.After(5*time.Second).Totals.Ack, 100)
			for _, try := range w.Handler.Tries() {
				if try.Beside > 2 {
					t.Fatalf("%+v", try)
				}
			}
			report := w.After(sim.SlowTime)
			expect.Equal(t, []int{len(w.Handler.Tries()), report.Unacked}, []int{101, 0})
		})
	}
}

func TestARemovedQueueFinishesBeforeItsSuccessorStarts(t *testing.T) {
	const keys = "order_by: queue, handler: {timeout: 1h}"
	sim.Run(t, keys, func(t *testing.T, w *sim.World) {
		w.Send(sim.Slow, "next")
		w.Apply(sim.Parse(t, "queues: [{name: other}]"))
		w.Reload(keys)
		expect.Equal(t, w.After(time.Minute).State, health.Connecting)
		w.After(sim.SlowTime)
		expect.Equal(t, w.Handler.Accepted(), []string{sim.Slow, "next"})
	})
}

func TestReloadsKeepNoOldConfigInMemory(t *testing.T) {
	sim.Run(t, "", func(t *testing.T, w *sim.World) {
		var lists []weak.Pointer[config.Queue]
		names := sim.Numbered("queue", 20)
		for i := range names {
			cfg := sim.Parse(t, "queues: [{name: "+strings.Join(names[:i+1], "}, {name: ")+"}]")
			w.Apply(cfg)
			lists = append(lists, weak.Make(&cfg.Queues[0]))
		}
		w.After(time.Second)
		runtime.GC()
		expect.Equal(t, slices.IndexFunc(lists, func(list weak.Pointer[config.Queue]) bool { return list.Value() != nil }), -1)
	})
}

func TestRefreshesTakeOnNoMoreThanTwiceThePrefetch(t *testing.T) {
	sim.Run(t, "concurrency: 1, prefetch: 2, handler: {timeout: 1h}", func(t *testing.T, w *sim.World) {
		for _, body := range sim.Numbered(sim.Slow, 30) {
			w.Send(body)
			if unacked := w.After(110 * time.Second).Unacked; unacked > 4 {
				t.Fatalf("%d unacked", unacked)
			}
		}
	})
}

func TestALongJobHoldsUpNobodyAfterAPauseOrALongHold(t *testing.T) {
	for name, interrupt := range map[string]func(*sim.World){
		"pause": func(w *sim.World) { _ = w.SetPaused(sim.Queue, true) },
		"hold":  func(w *sim.World) { w.Handler.Set(sim.Busy) },
	} {
		for _, order := range []string{"", ", order_by: 'header:key'"} {
			t.Run(name+order, func(t *testing.T) {
				sim.Run(t, "concurrency: 2, handler: {timeout: 1h}"+order, func(t *testing.T, w *sim.World) {
					w.Send(append([]string{sim.Slow}, sim.Numbered("good", 50)...)...)
					interrupt(w)
					w.After(45 * time.Second)
					w.Handler.Set(sim.Working)
					_ = w.SetPaused(sim.Queue, false)
					expect.Equal(t, w.After(20*time.Second).Totals.Ack, 50)
				})
			})
		}
	}
}
