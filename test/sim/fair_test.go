package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/expect"
)

// With WorkTime, this handler takes 1,000 messages a second.
const fairQueue = "fair_by: 'header:tenant', " + twentyWorkers

// sendAs publishes all at once. Each body has the tenant for its second word.
func sendAs(w *World, kind, tenant string, count int) {
	for _, body := range Numbered(kind+" "+tenant+" "+time.Now().Format("04:05.000"), count) {
		w.Broker.Store(Queue, amqp.Publishing{Body: []byte(body), Headers: amqp.Table{"tenant": tenant}})
	}
}

func tenantOf(body string) string { return strings.Fields(body)[1] }

func acceptedOf(w *World, tenant string) int {
	return len(slices.DeleteFunc(w.Handler.Accepted(), func(body string) bool { return tenantOf(body) != tenant }))
}

func triesOf(w *World, tenant string) []Try {
	return slices.DeleteFunc(w.Handler.Tries(), func(try Try) bool { return tenantOf(try.Body) != tenant })
}

// serve sends a tenant's messages, and returns how long it takes until they are accepted.
func serve(t *testing.T, w *World, tenant string, count int) time.Duration {
	t.Helper()
	began := time.Now()
	want := acceptedOf(w, tenant) + count
	sendAs(w, "good", tenant, count)
	for acceptedOf(w, tenant) < want {
		if report := w.After(20 * time.Millisecond); time.Since(began) > time.Minute {
			t.Fatalf("%s has %d of %d: %+v", tenant, acceptedOf(w, tenant), want, report)
		}
	}
	return time.Since(began)
}

// answerByTenant has the handler give some tenants a status, and accept the others.
func answerByTenant(w *World, statuses map[string]int) {
	w.Handler.SetScript(func(r delivery.Request, _ time.Time) (delivery.Result, time.Duration) {
		for _, m := range r.Messages {
			if status, fails := statuses[tenantOf(string(m.Body))]; fails {
				return answer(status), WorkTime
			}
		}
		return answer(200), WorkTime
	})
}

func TestAQuietTenantPassesAFlood(t *testing.T) {
	for _, kind := range []string{"classic", "quorum"} {
		Run(t, fairQueue+", type: "+kind, func(t *testing.T, w *World) {
			sendAs(w, "good", "flood", 12_000)
			expectWithin(t, kind+": a tenant behind the flood", serve(t, w, "first", 10), time.Second)
			report := w.After(6 * time.Second)
			expectWithin(t, kind+": a later tenant", serve(t, w, "second", 10), 100*time.Millisecond)
			if report.SetAside < 4000 || *report.Backlog < report.SetAside {
				t.Errorf("%d are set aside, and the backlog is %d", report.SetAside, *report.Backlog)
			}
			keys, _ := w.Keys(Queue)
			expect.Equal(t, []any{keys.Keys[0].Key, keys.Keys[0].State}, []any{"flood", health.KeyFlooding})
			// The handler has been busy all the while.
			expectWithin(t, kind+": the rest", untilAccepted(t, w, 12_020), 6500*time.Millisecond)
			expect.Equal(t, *w.After(5 * time.Second).Backlog, 0)
			expect.Equal(t, len(w.Handler.Accepted()), 12_020)
		})
	}
}

func TestAQuietTenantPassesManyFloods(t *testing.T) {
	Run(t, fairQueue+", type: classic", func(t *testing.T, w *World) {
		for range 200 {
			for tenant := range 50 {
				sendAs(w, "good", fmt.Sprint("flood", tenant), 1)
			}
		}
		expectWithin(t, "a tenant behind the floods", serve(t, w, "first", 10), time.Second)
		expectWithin(t, "a later tenant", serve(t, w, "second", 10), time.Second)
	})
}

func TestNothingIsMovedWhileNobodyWaits(t *testing.T) {
	Run(t, fairQueue, func(t *testing.T, w *World) {
		for round := range 100 {
			sendAs(w, "good", fmt.Sprint("t", round%3), 150)
			w.After(200 * time.Millisecond)
		}
		expect.Equal(t, w.Broker.Published(), 15_000)
		expect.Equal(t, w.Broker.Has(Queue+".set-aside.1"), false)
	})
}

func TestAFailingTenantIsHeldAlone(t *testing.T) {
	for _, status := range []int{503, 429, 502, 401} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			Run(t, fairQueue+", type: classic", func(t *testing.T, w *World) {
				answerByTenant(w, map[string]int{"down": status})
				sendAs(w, "good", "down", 2000)
				expectWithin(t, "another tenant", serve(t, w, "up", 200), time.Second)
				report := w.After(10 * time.Minute)
				expect.Equal(t, []any{report.State, report.HeldKeys}, []any{health.Holding, 1})
				expectWithin(t, "that tenant, later", serve(t, w, "up", 200), 300*time.Millisecond)
				if tries := len(triesOf(w, "down")); tries > 100 {
					t.Errorf("the failing tenant had %d tries", tries)
				}
				if copies := w.Broker.Published() - 2400; copies > 5*2000 {
					t.Errorf("%d copies", copies)
				}
				answerByTenant(w, nil)
				expectWithin(t, "its backlog", untilAccepted(t, w, 2400), 15*time.Second)
				requireFirstAttemptsOfGoodOnes(t, w)
			})
		})
	}
}

func TestHeldKeysThatShareLanesLetEachOtherPass(t *testing.T) {
	Run(t, fairQueue+", type: classic", func(t *testing.T, w *World) {
		down := map[string]int{}
		for tenant := range 12 {
			down[fmt.Sprint("down", tenant)] = 503
		}
		answerByTenant(w, down)
		for tenant := range 12 {
			sendAs(w, "good", fmt.Sprint("down", tenant), 500)
		}
		w.After(time.Minute)
		expectWithin(t, "a flood behind them", serve(t, w, "up", 2000), 15*time.Second)
		delete(down, "down11")
		answerByTenant(w, down)
		expectWithin(t, "one that recovers", untilAccepted(t, w, 2500), 20*time.Second)
	})
}

func TestATenantThatHangsLeavesTheWindowToOthers(t *testing.T) {
	Run(t, fairQueue, func(t *testing.T, w *World) {
		sendAs(w, Hang, "slow", 300)
		w.After(5 * time.Second)
		for range 10 {
			expectWithin(t, "another tenant", serve(t, w, "up", 20), 1100*time.Millisecond)
			w.After(3 * time.Second)
		}
	})
}

func TestKeysShareTheHandlersTime(t *testing.T) {
	for _, concurrency := range []int{1, 8} {
		Run(t, fmt.Sprint("fair_by: 'header:tenant', type: classic, concurrency: ", concurrency), func(t *testing.T, w *World) {
			takes := map[string]time.Duration{"slow": 500 * time.Millisecond, "quick": 50 * time.Millisecond}
			w.Handler.SetScript(func(r delivery.Request, _ time.Time) (delivery.Result, time.Duration) {
				return answer(200), takes[tenantOf(string(r.Messages[0].Body))]
			})
			sendAs(w, "good", "slow", 1000)
			sendAs(w, "good", "quick", 3000)
			w.After(30 * time.Second)
			if ratio := float64(acceptedOf(w, "quick")) / float64(acceptedOf(w, "slow")); ratio < 8 || ratio > 12 {
				t.Errorf("at concurrency %d, the quick tenant had %.1f times as many messages", concurrency, ratio)
			}
		})
	}
}

func TestPerKeyLimitsHold(t *testing.T) {
	Run(t, fairQueue+", type: classic, per_key: {concurrency: 3}", func(t *testing.T, w *World) {
		sendAs(w, "good", "a", 1500)
		untilAccepted(t, w, 1500)
		expect.Equal(t, slices.MaxFunc(w.Handler.Tries(), func(a, b Try) int { return a.Beside - b.Beside }).Beside, 2)

		w.Reload(fairQueue + ", type: classic, per_key: {rate_limit: 10}")
		sendAs(w, "good", "b", 1000)
		sendAs(w, "good", "c", 1000)
		w.After(20 * time.Second)
		for _, tenant := range []string{"b", "c"} {
			if accepted := acceptedOf(w, tenant); accepted < 190 || accepted > 202 {
				t.Errorf("%s had %d in 20 s", tenant, accepted)
			}
		}
	})
}

func TestWhatIsSetAsideDrainsWithoutFairBy(t *testing.T) {
	Run(t, fairQueue+", type: classic", func(t *testing.T, w *World) {
		sendAs(w, "good", "flood", 6000)
		expect.Equal(t, w.After(3*time.Second).SetAside > 0, true)
		w.Reload(twentyWorkers + ", type: classic")
		untilAccepted(t, w, 6000)
		w.After(time.Minute)
		for lane := range 8 {
			expect.Equal(t, w.Broker.Counts(fmt.Sprint(Queue, ".set-aside.", lane+1)).Consumers, 0)
		}
	})
}

func TestALaneWhoseConsumerIsLostGetsAnother(t *testing.T) {
	Run(t, fairQueue+", type: classic", func(t *testing.T, w *World) {
		sendAs(w, "good", "flood", 6000)
		w.After(2 * time.Second)
		for lane := range 8 {
			w.Broker.LoseConsumers(fmt.Sprint(Queue, ".set-aside.", lane+1), false)
		}
		expectWithin(t, "the flood", untilAccepted(t, w, 6000), 30*time.Second)
		expect.Equal(t, w.After(10*time.Second).Status, health.OK)
	})
}

func TestAnOutageOfAllTenantsIsAHold(t *testing.T) {
	for _, condition := range []Condition{Busy, Refusing} {
		Run(t, fairQueue+", type: classic", func(t *testing.T, w *World) {
			w.Handler.Set(condition)
			for tenant := range 3000 {
				sendAs(w, "good", fmt.Sprint("t", tenant), 1)
			}
			expect.Equal(t, w.After(5*time.Minute).State, health.Holding)
			if tries := len(w.Handler.Tries()); tries > 100 {
				t.Errorf("%d tries", tries)
			}
			w.Handler.Set(Working)
			expectWithin(t, "the backlog", untilAccepted(t, w, 3000), 15*time.Second)
		})
	}
}
