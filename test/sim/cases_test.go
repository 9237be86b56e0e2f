package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/expect"
)

// trickle publishes good messages, ten a second.
func trickle(w *World, d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		w.Send("good " + time.Now().Format("15:04:05.000"))
	}
}

func requireFirstAttemptsOfGoodOnes(t *testing.T, w *World) {
	t.Helper()
	if i := slices.IndexFunc(w.Handler.Tries(), func(try Try) bool { return Kind(try.Body) == "good" && try.Attempt > 1 }); i >= 0 {
		t.Errorf("a good message paid: %+v", w.Handler.Tries()[i])
	}
}

func TestAMessageThatTakesOthersAlongGoesAlone(t *testing.T) {
	for _, kind := range []string{Crash, Crash502, Freeze} {
		t.Run(kind, func(t *testing.T) {
			Run(t, "retry: {max_attempts: 3, delays: [30s]}, handler: {timeout: 1s}", func(t *testing.T, w *World) {
				w.Send("good a", "good b", "good c", kind, "good d")
				trickle(w, 3*time.Minute)
				expect.Equal(t, w.Dead(), []string{kind})
				requireFirstAttemptsOfGoodOnes(t, w)
				tries := w.Handler.TriesOf(kind)
				if last := tries[len(tries)-1]; tries[0].Beside == 0 || last.Beside != 0 || kind == Crash && len(tries) != 3 {
					t.Errorf("%+v", tries)
				}
			})
		})
	}
}

func TestLongJobsThatARestartBrokeGoOnTogether(t *testing.T) {
	Run(t, "handler: {timeout: 1h}", func(t *testing.T, w *World) {
		w.Send(Numbered(Slow, 8)...)
		expect.Equal(t, w.After(SlowTime/2).State, health.Flowing)
		w.Handler.Set(Refusing)
		expect.Equal(t, w.After(5*time.Second).State, health.Holding)
		w.Handler.Set(Working)
		// One job is the probe, and the other seven follow it side by side.
		expect.Equal(t, w.After(2*SlowTime+time.Minute).Totals.Ack, 8)
	})
}

func TestOthersGetTheirTimeBetweenMessagesThatGoAlone(t *testing.T) {
	Run(t, "retry: {delays: [1s]}", func(t *testing.T, w *World) {
		w.Send(Numbered(Hang, 8)...)
		trickle(w, 5*time.Minute)
		var last time.Time
		for _, try := range w.Handler.Tries() {
			if try.Accepted {
				if gap := try.At.Sub(last); !last.IsZero() && gap > 45*time.Second {
					t.Fatalf("nothing was accepted for %s", gap)
				}
				last = try.At
			}
		}
		expect.Equal(t, time.Since(last) < 45*time.Second, true)
	})
}

func TestFailingLastsUntilAMessageIsAccepted(t *testing.T) {
	for _, kind := range []string{"422", Hang} {
		Run(t, "", func(t *testing.T, w *World) {
			var states []string
			for second := range 200 {
				if second%20 == 0 {
					w.Send(fmt.Sprint(kind, " ", second))
				}
				report := w.After(time.Second)
				states = append(states, string(report.Status))
				if strings.Contains(report.Reason, "taking messages") {
					t.Fatalf("%s: %s after %d s", kind, report.Reason, second)
				}
			}
			expect.Equal(t, slices.Compact(states), []string{"ok", "degraded"})
			w.Send("good 1", "good 2")
			w.After(10 * time.Minute)
			expect.Equal(t, len(w.Handler.Accepted()), 2)
		})
	}
}

func TestBadMessagesBesideALongJobStopNobody(t *testing.T) {
	for _, kind := range []string{"500", Break} {
		Run(t, "retry: {delays: [1s]}, handler: {timeout: 1h}", func(t *testing.T, w *World) {
			w.Send(Slow, kind+" 1", kind+" 2")
			w.After(10 * time.Second)
			w.Send(Numbered("good", 100)...)
			expect.Equal(t, w.After(20*time.Second).Totals.Ack, 100)
			w.After(time.Hour)
			expect.Equal(t, len(w.Dead()), 2)
		})
	}
}

func TestTwoBadKeysEndThoughTheirFollowersFillThePrefetch(t *testing.T) {
	for _, kind := range []string{Hang, Break, Crash} {
		t.Run(kind, func(t *testing.T) {
			Run(t, "order_by: 'header:key', prefetch: 8, retry: {max_attempts: 3}", func(t *testing.T, w *World) {
				for i, body := range slices.Concat(Numbered(kind, 2), Numbered("follower", 10)) {
					w.Publish(amqp.Publishing{Body: []byte(body), Headers: amqp.Table{"key": int64(i % 2)}})
				}
				for _, body := range Numbered("good", 10) {
					w.Send(body)
					w.After(2 * time.Minute)
				}
				report := w.After(time.Hour)
				expect.Equal(t, []uint64{report.Totals.Ack, report.Totals.Dead}, []uint64{20, 2})
			})
		})
	}
}

func TestAProbeThatCannotMakeWayBlocksNobody(t *testing.T) {
	Run(t, "arguments: {x-max-length: 20}", func(t *testing.T, w *World) {
		w.Send("404")
		expect.Equal(t, w.After(45*time.Second).Unacked, 1)
		w.Send(Numbered("good", 20)...)
		expect.Equal(t, w.After(time.Minute).Totals.Ack, 20)
	})
}

func TestIdenticalMessagesKeepTheirPlaces(t *testing.T) {
	const keys = "type: quorum, order_by: queue, prefetch: "
	Run(t, keys+"8", func(t *testing.T, w *World) {
		bodies := strings.Fields("first on off a b c d on")
		w.Send(bodies...)
		w.Reload(keys + "4")
		w.After(time.Minute)
		expect.Equal(t, w.Handler.Accepted(), bodies)
	})
}

func TestCutsBesideLongJobsNeverFailLiveness(t *testing.T) {
	Run(t, "handler: {timeout: 1h}", func(t *testing.T, w *World) {
		w.Send(Numbered(Slow, 4)...)
		for second := range 500 {
			if second == 90 || second == 180 || second == 270 {
				w.Broker.Cut()
			}
			if report := w.After(time.Second); report.Status == health.Failed {
				t.Fatalf("after %d s: %s", second, report.Reason)
			}
		}
		expect.Equal(t, w.After(0).State, health.Flowing)
	})
}

func TestFlappingLinkMultipliesNoCopies(t *testing.T) {
	for _, kind := range []string{"422", "500"} {
		Run(t, "retry: {delays: [1s]}", func(t *testing.T, w *World) {
			w.Send(kind + " first") // the wait queue is made
			w.After(time.Minute)
			w.Broker.Cut()
			w.Send(kind + " second")
			for range 10 {
				w.After(2900 * time.Millisecond)
				w.Broker.Cut()
			}
			w.After(time.Minute)
			expect.Equal(t, w.Dead(), []string{kind + " first", kind + " second"})
		})
	}
}
