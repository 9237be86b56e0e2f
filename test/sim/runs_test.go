package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/expect"
)

// These have a handler of 20 workers, which take WorkTime for any answer.
const twentyWorkers = "concurrency: 20, handler: {timeout: 1s}"

// untilAccepted lets time pass until so many messages are, and returns how long that took.
func untilAccepted(t *testing.T, w *World, count int) time.Duration {
	t.Helper()
	began := time.Now()
	for w.After(10*time.Millisecond).Totals.Ack < uint64(count) {
		if time.Since(began) > 10*time.Minute {
			t.Fatalf("%d of %d are accepted: %+v", len(w.Handler.Accepted()), count, w.After(0))
		}
	}
	return time.Since(began)
}

func expectWithin(t *testing.T, what string, took, limit time.Duration) {
	t.Helper()
	if took > limit {
		t.Errorf("%s took %s, which is more than %s", what, took, limit)
	}
}

// longestWait trickles good messages, and returns the longest that one has waited for its first try.
func longestWait(w *World, d time.Duration) (longest time.Duration) {
	sent := map[string]time.Time{}
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(250 * time.Millisecond) {
		body := "good at " + time.Now().Format("15:04:05.000")
		sent[body] = time.Now()
		w.Send(body)
	}
	w.After(time.Minute)
	for _, try := range w.Handler.Tries() {
		if at, found := sent[try.Body]; found {
			longest = max(longest, try.At.Sub(at))
			delete(sent, try.Body)
		}
	}
	if len(sent) > 0 {
		return time.Hour
	}
	return longest
}

func TestARunOfBadMessagesCostsOneTryEachAndEnds(t *testing.T) {
	for kind, limit := range map[string]time.Duration{
		"500": time.Second, "404": time.Second, "403": time.Second, "504": time.Second,
		Hang: 23 * time.Second, // 15 windows, and six requests alone
	} {
		t.Run(kind, func(t *testing.T) {
			Run(t, twentyWorkers+", retry: {max_attempts: 3, delays: [2s, 5s]}", func(t *testing.T, w *World) {
				for _, body := range slices.Concat(Numbered(kind, 300), Numbered("good", 100)) {
					w.Broker.Store(Queue, amqp.Publishing{Body: []byte(body)})
				}
				expectWithin(t, "the run", untilAccepted(t, w, 100), limit)
				expectWithin(t, "a good message as the run came round", longestWait(w, 8*time.Minute), 5*time.Second)
				expect.Equal(t, len(w.Dead()), 300)
				requireFirstAttemptsOfGoodOnes(t, w)
			})
		})
	}
}

func TestMessagesThatHangTogetherEndThoughNothingPassesThem(t *testing.T) {
	Run(t, twentyWorkers+", retry: {max_attempts: 3, delays: [2s]}", func(t *testing.T, w *World) {
		w.Send(Numbered(Hang, 50)...)
		for _, body := range Numbered("good", 300) {
			w.After(5 * time.Second)
			w.Send(body)
		}
		expect.Equal(t, len(w.Dead()), 50)
		requireFirstAttemptsOfGoodOnes(t, w)
	})
}

func TestBadMessagesEndOnAQuietQueueOnceAnotherWasAccepted(t *testing.T) {
	for _, kind := range []string{"500", "404", "504"} {
		Run(t, twentyWorkers, func(t *testing.T, w *World) {
			w.Send(Numbered(kind, 300)...)
			report := w.After(10 * time.Minute)
			expect.Equal(t, []any{kind, report.Status, report.Totals.Dead}, []any{kind, health.Degraded, uint64(0)})
			w.Send("good")
			expectWithin(t, kind+": the good message", untilAccepted(t, w, 1), 3*time.Second)
			expect.Equal(t, w.After(time.Hour).Totals.Dead, 300)
		})
	}
}

func TestAnOutageByAnyStatusSeesEachMessageOnce(t *testing.T) {
	const messages = 500
	for _, failure := range []delivery.Result{answer(500), answer(404), answer(302), answer(503), gatewayTimeout, broken} {
		t.Run(failure.Reason, func(t *testing.T) {
			Run(t, twentyWorkers+", retry: {max_attempts: 2}", func(t *testing.T, w *World) {
				w.Handler.SetScript(func(delivery.Request, time.Time) (delivery.Result, time.Duration) { return failure, WorkTime })
				w.Send(Numbered("good", messages)...)
				for range 300 {
					expect.Equal(t, w.After(2*time.Second).Status, health.Degraded)
				}
				if tries := len(w.Handler.Tries()); tries > messages+75 {
					t.Errorf("%d tries in ten minutes", tries)
				}
				if copies := w.Broker.Published() - messages; copies > 15*messages {
					t.Errorf("%d copies in ten minutes", copies)
				}
				w.Handler.SetScript(nil)
				expectWithin(t, "the backlog", untilAccepted(t, w, messages), 15*time.Second)
				if failure.Status != 500 {
					requireFirstAttemptsOfGoodOnes(t, w)
				}
			})
		})
	}
}

func TestBadMessagesAmongGoodOnesGetOneTryWhileOthersWait(t *testing.T) {
	Run(t, twentyWorkers, func(t *testing.T, w *World) {
		var bodies []string
		for i := range 1000 {
			bodies = append(bodies, fmt.Sprint("404 ", i))
			bodies = append(bodies, Numbered(fmt.Sprint("good ", i), 4)...)
		}
		w.Send(bodies...)
		possible := time.Duration(len(bodies)) * WorkTime / 20
		expectWithin(t, "the good ones", untilAccepted(t, w, 4000), possible*100/95)
	})
}

func TestAGoodMessageWithBadLuckDoesNotWaitForEveryHeldOne(t *testing.T) {
	Run(t, twentyWorkers, func(t *testing.T, w *World) {
		w.Send(Numbered("404", 60)...)
		w.After(2 * time.Minute)
		w.Handler.Set(Erring)
		w.Send("good")
		w.After(time.Second)
		w.Handler.Set(Working)
		expectWithin(t, "the good message", untilAccepted(t, w, 1), 15*time.Second)
	})
}

func TestAnOrderedQueueGetsPastALongRunOfRetryAnswers(t *testing.T) {
	Run(t, "order_by: queue, retry: {max_attempts: 2}", func(t *testing.T, w *World) {
		w.Send(append(Numbered("500", 30), "good")...)
		untilAccepted(t, w, 1)
		expect.Equal(t, len(w.Dead()), 30)
	})
}

func TestAMessageThatAloneIsRefusedIsGivenUp(t *testing.T) {
	Run(t, "retry: {give_up_after: 2m, delays: [5s]}", func(t *testing.T, w *World) {
		w.Send("429")
		trickle(w, 110*time.Second)
		expect.Equal(t, len(w.Dead()), 0)
		trickle(w, 30*time.Second)
		expect.Equal(t, w.Dead(), []string{"429"})
	})
}

func TestARunOfPriorityMessagesLetsOthersPass(t *testing.T) {
	Run(t, twentyWorkers+", type: classic, arguments: {x-max-priority: 9}", func(t *testing.T, w *World) {
		for _, body := range Numbered("404", 300) {
			w.SendWithPriority(body, 9)
		}
		w.Send("good")
		expectWithin(t, "the good message", untilAccepted(t, w, 1), 3*time.Second)
	})
}
