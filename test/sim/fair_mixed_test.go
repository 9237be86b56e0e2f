package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/expect"
)

// These have fair_by meet other features, and failures other than a refusal.

const fairClassicQueue = fairQueue + ", type: classic"

func TestOneTenantsLongRunHoldsNoOther(t *testing.T) {
	Run(t, fairClassicQueue, func(t *testing.T, w *World) {
		sendAs(w, "404", "down", 10_500)
		w.After(time.Minute)
		expectWithin(t, "another tenant", serve(t, w, "up", 10), time.Second)
	})
}

func TestAFloodIsNotBuriedInTheLaneOfALimitedKey(t *testing.T) {
	Run(t, fairClassicQueue+", per_key: {rate_limit: 2}", func(t *testing.T, w *World) {
		for tenant := range 8 {
			sendAs(w, "good", fmt.Sprint("big", tenant), 600)
		}
		w.After(10 * time.Second)
		expectWithin(t, "a ninth tenant", serve(t, w, "ninth", 100), time.Minute)
	})
}

func TestATenantsRetriesInPlaceLeaveRoomForOthers(t *testing.T) {
	for _, kind := range []string{"404", "500"} {
		Run(t, fairClassicQueue+", retry: {mode: memory}", func(t *testing.T, w *World) {
			for range 100 {
				sendAs(w, kind, "down", 10)
				w.After(100 * time.Millisecond)
			}
			expectWithin(t, "a tenant behind "+kind, serve(t, w, "up", 10), time.Second)
		})
	}
}

func TestAFailingKeysBatchKeepsNoOtherWaiting(t *testing.T) {
	Run(t, fairClassicQueue+", batch: {size: 10, wait: 5s}", func(t *testing.T, w *World) {
		sendAs(w, "500", "bad", 1)
		w.After(6 * time.Second)
		sendAs(w, "500", "bad", 1)
		expectWithin(t, "another tenant", serve(t, w, "up", 500), time.Second)
	})
}

func TestAnUnansweredMessageDoesNotWaitForAHeldKey(t *testing.T) {
	Run(t, fairClassicQueue, func(t *testing.T, w *World) {
		quota := answer(429)
		quota.RetryAfter = time.Hour
		w.Handler.SetScript(func(r delivery.Request, _ time.Time) (delivery.Result, time.Duration) {
			switch m := r.Messages[0]; {
			case tenantOf(string(m.Body)) == "quota":
				return quota, WorkTime
			case m.Redelivered:
				return answer(200), WorkTime
			default:
				return broken, WorkTime
			}
		})
		sendAs(w, "good", "quota", 2)
		w.After(time.Second)
		expectWithin(t, "another tenant", serve(t, w, "up", 1), 5*time.Second)
	})
}

func TestManyTenantsThatAreDownBehindAProxyPayNothing(t *testing.T) {
	Run(t, fairClassicQueue+", retry: {max_attempts: 3, delays: [5s]}", func(t *testing.T, w *World) {
		for tenant := range 150 {
			sendAs(w, "502", fmt.Sprint("t", tenant), 3)
			sendAs(w, "good", "up", 3)
		}
		for range 200 {
			sendAs(w, "good", "up", 1)
			w.After(500 * time.Millisecond)
		}
		expect.Equal(t, []int{len(w.Dead()), acceptedOf(w, "up")}, []int{0, 650})
	})
}

func TestALongOutageOfManyTenantsLeavesTheMessagesToOtherReplicas(t *testing.T) {
	Run(t, fairClassicQueue, func(t *testing.T, w *World) {
		w.Handler.Set(Busy)
		for tenant := range 300 {
			sendAs(w, "good", fmt.Sprint("t", tenant), 2)
		}
		expect.Equal(t, w.After(5*time.Minute).Unacked <= 1, true)
	})
}

func TestTheLastLaneIsFoundAloneAndUnderAChannelLimit(t *testing.T) {
	Run(t, fairClassicQueue, func(t *testing.T, w *World) {
		w.Apply(Parse(t, "queues: [{name: other}]"))
		w.After(time.Minute)
		const lane = Queue + ".set-aside.8"
		expect.Equal(t, w.Broker.DeclareQueue(t.Context(), lane, amqp.Table{"x-queue-type": "classic"}), nil)
		w.Broker.Store(lane, amqp.Publishing{Body: []byte("good a")})
		w.Broker.LimitChannels(2)
		w.Reload(fairClassicQueue)
		expect.Equal(t, w.After(5*time.Second).Totals.Ack, 1)
	})
}

func TestReplacedConsumersDoNotKeepAHeldKeysMessages(t *testing.T) {
	const keys = "fair_by: 'header:tenant', type: classic, concurrency: "
	Run(t, keys+"20", func(t *testing.T, w *World) {
		answerByTenant(w, map[string]int{"down": 503})
		sendAs(w, "good", "down", 3000)
		for round := range 8 {
			w.After(time.Minute)
			w.Reload(fmt.Sprint(keys, 21+round))
		}
		expect.Equal(t, w.After(time.Minute).Unacked < 150, true)
	})
}

func TestEveryMessageEndsUnderReloadsCutsAndOutages(t *testing.T) {
	configs := []string{
		fairQueue, twentyWorkers, fairQueue + ", per_key: {concurrency: 2, rate_limit: 100}", fairQueue + ", batch: {size: 5}",
		twentyWorkers + ", order_by: 'header:tenant'", fairQueue + ", retry: {mode: memory}", "fair_by: routing_key, concurrency: 2, prefetch: 2",
	}
	for seed := range uint64(8) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 0))
			kind := ", type: " + pick(random, "classic", "quorum")
			Run(t, fairQueue+kind, func(t *testing.T, w *World) {
				sent := 0
				for step := range 25 {
					tenant := fmt.Sprint("t", random.IntN(4))
					switch pick(random, "send", "send", "reload", "reload", "cut", "pause", "tenant", "tenant", "handler") {
					case "send":
						count := random.IntN(700)
						sendAs(w, fmt.Sprint("good", step), tenant, count)
						sent += count
					case "reload":
						w.Reload(pick(random, configs...) + kind)
					case "cut":
						w.Broker.Cut()
					case "pause":
						_ = w.SetPaused(Queue, random.IntN(3) == 0)
					case "tenant":
						answerByTenant(w, map[string]int{tenant: pick(random, 404, 429, 500, 502, 503, 504)})
					case "handler":
						w.Handler.Set(pick(random, Working, Working, Busy, Hanging, Refusing))
					}
					w.After(time.Millisecond << random.IntN(13))
				}
				_ = w.SetPaused(Queue, false)
				w.Handler.Set(Working)
				answerByTenant(w, nil)
				report := w.After(20 * time.Minute)
				ended := slices.Compact(slices.Sorted(slices.Values(append(w.Handler.Accepted(), w.Dead()...))))
				expect.Equal(t, []any{len(ended), w.Broker.Unacked(), report.Status}, []any{sent, 0, health.OK})
			})
		})
	}
}

// Each copy would push the oldest message out of such a queue.
func TestAHeldKeysMessagesAreNotCopiedIntoAFullQueue(t *testing.T) {
	Run(t, fairClassicQueue+", arguments: {x-max-length: 20}", func(t *testing.T, w *World) {
		w.Handler.Set(Busy)
		sendAs(w, "good", "down", 20)
		w.After(10 * time.Second)
		before := w.Broker.Published()
		w.After(2 * time.Minute)
		expect.Equal(t, w.Broker.Published(), before)
	})
}
