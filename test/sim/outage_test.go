package sim

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/expect"
)

// An outage, or a few long jobs, must not pass for a lack of capacity.

var gatewayTimeout = answer(504)

// interrupt gives new requests the failure for a while, and lets those in flight go on.
func interrupt(w *World, failure delivery.Result, lasts time.Duration, afterwards Script) {
	w.Handler.SetScript(func(delivery.Request, time.Time) (delivery.Result, time.Duration) {
		return failure, 2 * time.Millisecond
	})
	w.After(lasts)
	w.Handler.SetScript(afterwards)
}

func TestShortJobsGoOnBesideLongOnesAfterAnOutage(t *testing.T) {
	for _, failure := range []delivery.Result{answer(503), gatewayTimeout} {
		for _, lasts := range []time.Duration{100 * time.Millisecond, time.Second, time.Minute} {
			t.Run(fmt.Sprint(failure.Status, " ", lasts), func(t *testing.T) {
				Run(t, "handler: {timeout: 1h}", func(t *testing.T, w *World) {
					w.Send(Slow)
					w.After(SlowTime + time.Second)
					w.Send(Numbered(Slow, 3)...)
					go w.Send(Numbered("good", 1000)...)
					w.After(time.Second)
					interrupt(w, failure, lasts, nil)
					expect.Equal(t, w.After(time.Minute).Totals.Ack, 1001)
					w.After(SlowTime)
				})
			})
		}
	}
}

func TestLongJobsDoNotFillAutosFirstWindow(t *testing.T) {
	for _, long := range []int{3, 4, 6} {
		Run(t, "concurrency: auto, handler: {timeout: 1h}", func(t *testing.T, w *World) {
			w.Send(Numbered(Slow, long)...)
			w.Send(Numbered("good", 5000)...)
			expect.Equal(t, w.After(time.Minute).Totals.Ack, 5000)
			w.After(SlowTime)
		})
	}
}

func TestJobsOfAMinuteGetTheirWindowBack(t *testing.T) {
	for _, failure := range []delivery.Result{answer(503), gatewayTimeout} {
		Run(t, "concurrency: 32, handler: {timeout: 10m}", func(t *testing.T, w *World) {
			random := rand.New(rand.NewPCG(1, 2))
			jobs := func(delivery.Request, time.Time) (delivery.Result, time.Duration) {
				return answer(200), time.Duration(30+random.IntN(60)) * time.Second
			}
			w.Handler.SetScript(jobs)
			sendBacklog(w, 600)
			w.After(10 * time.Minute)
			interrupt(w, failure, 45*time.Second, jobs)
			expect.Equal(t, w.After(3*time.Minute).InFlight, 32)
			w.After(time.Hour)
		})
	}
}

func TestRefusalsThatTookMinutesCauseNoLongRest(t *testing.T) {
	Run(t, "handler: {timeout: 1h}", func(t *testing.T, w *World) {
		w.Handler.SetScript(func(delivery.Request, time.Time) (delivery.Result, time.Duration) { return answer(503), SlowTime })
		w.Send("good a", "good b")
		w.After(time.Second)
		w.Handler.SetScript(nil)
		trickle(w, SlowTime+5*time.Second)
		expect.Equal(t, w.After(time.Second).Unacked, 0)
	})
}

func TestOneRetryAfterDoesNotFreezeAuto(t *testing.T) {
	Run(t, "concurrency: auto", func(t *testing.T, w *World) {
		w.Handler.SetWorkers(100, time.Second, false)
		maintenance := answer(503)
		maintenance.RetryAfter = 2 * time.Minute
		go w.Send("good first")
		interrupt(w, maintenance, time.Second, nil)
		w.After(3 * time.Minute)
		sendBacklog(w, 3000)
		expect.Equal(t, w.After(time.Minute).Totals.Ack, 3001)
	})
}

func TestAnOutageOfManyInstancesIsOne(t *testing.T) {
	for _, condition := range []Condition{Busy, Hanging} {
		for _, concurrency := range []string{"1", "8"} {
			t.Run(fmt.Sprint(condition, " ", concurrency), func(t *testing.T) {
				Run(t, "retry: {max_attempts: 3}, concurrency: "+concurrency, func(t *testing.T, w *World) {
					w.Handler.SetInstances(30)
					sendBacklog(w, 1000)
					w.After(time.Second)
					w.Handler.Set(condition)
					expect.Equal(t, w.After(70*time.Second).State, health.Holding)
					report := w.After(20 * time.Minute)
					expect.Equal(t, report.Totals.Retry+report.Totals.Dead, 0)
				})
			})
		}
	}
}
