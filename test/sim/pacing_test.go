package sim

import (
	"slices"
	"testing"
	"time"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/expect"
)

// sendBacklog pauses the queue meanwhile, since publishing takes time.
func sendBacklog(w *World, count int) {
	_ = w.SetPaused(Queue, true)
	w.After(time.Second) // or the first messages are returned, and start slowly
	w.Send(Numbered("good", count)...)
	_ = w.SetPaused(Queue, false)
}

// The controller is tried on many more shapes in package window. These are about all that lies around it.
func TestAPacedQueueIsOKAndNobodyPays(t *testing.T) {
	const job, oneAttempt = 200 * time.Millisecond, ", retry: {max_attempts: 1}, handler: {timeout: 2s}"
	for name, c := range map[string]struct {
		keys           string
		workers, batch int
		refuses        bool
	}{
		"timeouts":                {"concurrency: 64", 4, 1, false},
		"timeouts, quorum":        {"concurrency: 64, type: quorum", 4, 1, false},
		"timeouts, by key":        {"concurrency: 64, order_by: 'header:key'", 4, 1, false},
		"refusals":                {"concurrency: 64", 16, 1, true},
		"refusals, by key":        {"concurrency: 64, order_by: 'header:key'", 16, 1, true},
		"refusals, in batches":    {"concurrency: 32, batch: {size: 3}", 4, 3, true},
		"auto":                    {"concurrency: auto", 40, 1, false},
		"auto, quorum":            {"concurrency: auto, type: quorum", 40, 1, false},
		"auto, by key":            {"concurrency: auto, order_by: 'header:key'", 40, 1, false},
		"auto, in batches":        {"concurrency: auto, batch: {size: 3}", 12, 3, false},
		"auto, single active":     {"concurrency: auto, single_active_consumer: true", 40, 1, false},
		"auto, prefetch is given": {"concurrency: auto, prefetch: 100", 40, 1, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			Run(t, c.keys+oneAttempt, func(t *testing.T, w *World) {
				perSecond := c.workers * c.batch * int(time.Second/job)
				w.Handler.SetWorkers(c.workers, job, c.refuses)
				sendBacklog(w, 36*perSecond)
				warm := w.After(15 * time.Second)
				report := warm
				for range 200 {
					if report = w.After(100 * time.Millisecond); report.State != health.Flowing {
						t.Fatalf("%s: %s", report.State, report.Reason)
					}
				}
				accepted, wasted := int(report.Totals.Ack-warm.Totals.Ack), int(report.Totals.Hold-warm.Totals.Hold)
				if accepted < 18*perSecond || wasted > accepted/10 {
					t.Errorf("%d of %d accepted and %d wasted; %+v", accepted, 20*perSecond, wasted, report.Window)
				}
				report = w.After(time.Minute)
				expect.Equal(t, []uint64{report.Totals.Ack, report.Totals.Retry, report.Totals.Dead}, []uint64{uint64(36 * perSecond), 0, 0})
				expect.Equal(t, report.Totals.Subscriptions <= 5, true)
			})
		})
	}
}

func TestRefusalsWithinABatchLowerTheWindow(t *testing.T) {
	Run(t, "concurrency: auto, batch: {size: 3}", func(t *testing.T, w *World) {
		w.Handler.SetWorkers(4, 200*time.Millisecond, true)
		w.Handler.SetScript(func(r delivery.Request, now time.Time) (delivery.Result, time.Duration) {
			each, takes := w.Handler.work(now)
			whole := answer(207)
			whole.Each = slices.Repeat([]delivery.Result{each}, len(r.Messages))
			return whole, takes
		})
		sendBacklog(w, 2400)
		totals := w.After(time.Minute).Totals
		expect.Equal(t, totals.Ack, 2400)
		expect.Equal(t, totals.Hold < 240, true)
	})
}

func TestSlowerJobsAloneLeaveANumberAsItIs(t *testing.T) {
	Run(t, "concurrency: 16", func(t *testing.T, w *World) {
		sendBacklog(w, 2000)
		for _, seconds := range []int{1, 8, 2, 12} {
			w.Handler.SetWorkers(16, time.Duration(seconds)*time.Second, false)
			expect.Equal(t, w.After(time.Minute).Window.Cause, "config")
		}
	})
}

func TestPrefetchFollowsTheWindowAndReturnsNothing(t *testing.T) {
	Run(t, "concurrency: auto, type: quorum", func(t *testing.T, w *World) {
		w.Handler.SetWorkers(100, time.Second, false)
		go w.Send(Numbered("good", 8000)...)
		expect.Equal(t, w.After(500*time.Millisecond).Unacked <= 32, true)
		expect.Equal(t, w.After(30*time.Second).Unacked > 128, true)
		w.Handler.SetWorkers(2, time.Second, true)
		report := w.After(10 * time.Minute)
		expect.Equal(t, report.Unacked <= 32, true)
		expect.Equal(t, report.Totals.Subscriptions <= 5, true)
		if i := slices.IndexFunc(w.Handler.Tries(), func(try Try) bool { return try.Returned }); i >= 0 {
			t.Errorf("handed back: %+v", w.Handler.Tries()[i])
		}
	})
}

func TestLaterWaitsAsLongAsItIsAsked(t *testing.T) {
	const body = NotDue + " 3600"
	for name, keys := range map[string]string{"broker": "type: quorum", "by key": "order_by: 'header:key'", "batches": "batch: {size: 5}"} {
		t.Run(name, func(t *testing.T) {
			Run(t, keys+", retry: {max_attempts: 1, delays: [2s, 30s, 7m]}", func(t *testing.T, w *World) {
				w.Send(body)
				report := w.After(10 * time.Minute)
				expect.Equal(t, report.Status, health.OK)
				w.Broker.Cut()
				w.Send("good")
				expect.Equal(t, w.After(time.Minute).Totals.Ack, 1)
				report = w.After(time.Hour)
				expect.Equal(t, []uint64{report.Totals.Ack, report.Totals.Later, report.Totals.Retry, report.Totals.Dead}, []uint64{2, 1, 0, 0})
				tries := w.Handler.TriesOf(body)
				if waited := tries[1].At.Sub(tries[0].At); len(tries) != 2 || waited < time.Hour || waited > 67*time.Minute || tries[1].Attempt != 1 {
					t.Errorf("%+v", tries)
				}
			})
		})
	}
}

func TestLaterIsGivenUpAfterOneMoreTry(t *testing.T) {
	const body = NotDue + " 3600000"
	for _, mode := range []string{"broker", "memory"} {
		Run(t, "retry: {give_up_after: 20m, mode: "+mode+"}", func(t *testing.T, w *World) {
			w.Send(body)
			w.After(19 * time.Minute)
			w.Broker.Cut()
			expect.Equal(t, len(w.Dead()), 0)
			w.After(7 * time.Minute)
			expect.Equal(t, w.Dead(), []string{body})
			if tries := w.Handler.Tries(); len(tries) != 2 {
				t.Errorf("%s: %+v", mode, tries)
			}
		})
	}
}

func TestLaterThatHoldsOthersUpShows(t *testing.T) {
	Run(t, "order_by: queue", func(t *testing.T, w *World) {
		w.Send(NotDue+" 240", "good")
		expect.Equal(t, w.After(time.Minute).State, health.Failing)
		w.After(5 * time.Minute)
		expect.Equal(t, w.Handler.Accepted(), []string{NotDue + " 240", "good"})
	})
}
