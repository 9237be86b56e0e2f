package sim

import (
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/backlog"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/expect"
)

func limitOf(report *health.QueueReport) backlog.Limit {
	if report.LimitedBy == nil {
		return backlog.None
	}
	return *report.LimitedBy
}

// The model has no memory_limit and no slow link, so test/e2e provokes those.
func TestTheLimitOfABacklogIsNamedAndSteady(t *testing.T) {
	for name, c := range map[string]struct {
		keys    string
		workers int
		refuses bool
		want    backlog.Limit
	}{
		"refusals":                {"concurrency: 64", 8, true, backlog.Handler},
		"refusals near the top":   {"concurrency: 10", 8, true, backlog.Handler},
		"timeouts":                {"concurrency: 64, handler: {timeout: 2s}", 4, false, backlog.Handler},
		"auto":                    {"concurrency: auto", 8, false, backlog.Handler},
		"auto, in batches":        {"concurrency: auto, batch: {size: 2}", 4, false, backlog.Handler},
		"auto at its ceiling":     {"concurrency: auto, max_concurrency: 8", 99, false, backlog.Concurrency},
		"concurrency":             {"concurrency: 4", 99, false, backlog.Concurrency},
		"concurrency, by key":     {"concurrency: 4, order_by: 'header:key'", 99, false, backlog.Concurrency},
		"concurrency, in batches": {"concurrency: 2, batch: {size: 4}", 99, false, backlog.Concurrency},
		"per_key.concurrency":     {"fair_by: routing_key, per_key: {concurrency: 2}", 99, false, backlog.Concurrency},
		"rate_limit":              {"rate_limit: 10", 99, false, backlog.RateLimit},
		"rate_limit, in order":    {"rate_limit: 1, order_by: queue", 99, false, backlog.RateLimit},
		"per_key.rate_limit":      {"fair_by: routing_key, per_key: {rate_limit: 5}", 99, false, backlog.RateLimit},
		"prefetch":                {"concurrency: 16, prefetch: 2", 99, false, backlog.Prefetch},
		"one key":                 {"order_by: routing_key", 99, false, backlog.Order},
		"the queue's order":       {"order_by: queue", 99, false, backlog.Order},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			Run(t, c.keys, func(t *testing.T, w *World) {
				w.Handler.SetWorkers(c.workers, 200*time.Millisecond, c.refuses)
				if strings.Contains(c.keys, "per_key") {
					sendBacklog(w, 600) // setting more aside only takes time
				} else {
					sendBacklog(w, 2200)
				}
				w.After(15 * time.Second)
				for second := range 35 {
					if report := w.After(time.Second); limitOf(&report) != c.want {
						t.Fatalf("after %d s: %s %+v", 15+second, report.Summary, report.Window)
					}
				}
			})
		})
	}
}

// traffic publishes messages, and knows when each was sent.
type traffic struct {
	*World
	stamp  func(now time.Time) time.Time // nil for no timestamp
	random *rand.Rand
	sent   []time.Time
}

func newTraffic(w *World, stamp func(time.Time) time.Time) *traffic {
	return &traffic{World: w, stamp: stamp, random: rand.New(rand.NewPCG(1, 2))}
}

func offBy(d time.Duration) func(time.Time) time.Time {
	return func(now time.Time) time.Time { return now.Add(d).Truncate(time.Second) }
}

func (tr *traffic) burst(kind string, count int) {
	for range count {
		m := amqp.Publishing{Body: []byte(kind + " " + strconv.Itoa(len(tr.sent))), Headers: amqp.Table{"key": kind}}
		if tr.stamp != nil {
			m.Timestamp = tr.stamp(time.Now())
		}
		tr.sent = append(tr.sent, time.Now())
		tr.Publish(m)
	}
}

// flow publishes at random moments, and returns the report at the end.
func (tr *traffic) flow(perSecond float64, d time.Duration) health.QueueReport {
	for due, end := time.Now(), time.Now().Add(d); due.Before(end); {
		tr.burst("good", 1)
		due = due.Add(time.Duration(tr.random.ExpFloat64() / perSecond * float64(time.Second)))
		time.Sleep(time.Until(due))
	}
	return tr.After(0)
}

// oldestUntried is the true age.
func (tr *traffic) oldestUntried() float64 {
	tried := make([]bool, len(tr.sent))
	for _, try := range tr.Handler.Tries() {
		_, number, _ := strings.Cut(try.Body, " ")
		if i, err := strconv.Atoi(number); err == nil && !try.Held {
			tried[i] = true
		}
	}
	for i, at := range tr.sent {
		if !tried[i] {
			return time.Since(at).Seconds()
		}
	}
	return 0
}

func requireNear(t *testing.T, report *health.QueueReport, what string, got *int, want float64) {
	t.Helper()
	if got == nil || math.Abs(float64(*got)-want) > want/4 {
		t.Fatalf("%s should be %.0f s: %q", what, want, report.Summary)
	}
}

func TestEstimatesHoldUnderSteadyLoadWithTwoReplicas(t *testing.T) {
	for name, c := range map[string]struct {
		keys      string
		job       time.Duration
		perSecond float64 // that both replicas take
		stamp     func(time.Time) time.Time
		estimated bool
	}{
		"by counts":      {"concurrency: 2", 200 * time.Millisecond, 20, nil, true},
		"by timestamps":  {"concurrency: 2", 200 * time.Millisecond, 20, offBy(0), false},
		"a slow clock":   {"concurrency: 2", 200 * time.Millisecond, 20, offBy(-time.Hour), true},
		"a fast clock":   {"concurrency: 2", 200 * time.Millisecond, 20, offBy(40 * time.Second), true},
		"set aside":      {"concurrency: 2, fair_by: 'header:key'", 200 * time.Millisecond, 20, nil, true},
		"aside, stamped": {"concurrency: 2, fair_by: 'header:key'", 200 * time.Millisecond, 20, offBy(0), false},
		"long jobs":      {"concurrency: 2", 20 * time.Second, 0.2, nil, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			Run(t, c.keys, func(t *testing.T, w *World) {
				second := w.AddReplica(c.keys)
				defer second.Stop()
				w.Handler.SetWorkers(99, c.job, false)
				w.After(5 * time.Second)
				timeFor := func(messages float64) time.Duration {
					return time.Duration(messages / c.perSecond * float64(time.Second))
				}
				tr := newTraffic(w, c.stamp)
				report := tr.flow(3*c.perSecond, timeFor(1200))
				expect.Equal(t, report.EmptyInSeconds, nil)
				tr.flow(c.perSecond/4, timeFor(600))
				for range 4 {
					tr.flow(c.perSecond/4, timeFor(400))
					left := float64(len(tr.sent) - len(w.Handler.Tries()))
					for _, replica := range []*World{w, second} {
						report = replica.After(0)
						requireNear(t, &report, "the age", report.AgeSeconds, tr.oldestUntried())
						requireNear(t, &report, "the time left", report.EmptyInSeconds, left/(0.75*c.perSecond))
						expect.Equal(t, report.AgeEstimated, c.estimated)
					}
				}
				expect.Equal(t, w.After(timeFor(3000)).Figures, backlog.Figures{})
			})
		})
	}
}

func TestTheAgeGrowsWithAPauseOrAHoldAndNoSooner(t *testing.T) {
	for name, c := range map[string]struct {
		halt    func(*World)
		summary string
	}{
		"pause": {func(w *World) { _ = w.SetPaused(Queue, true) }, "The queue is paused. The oldest has waited "},
		"hold":  {func(w *World) { w.Handler.Set(Busy) }, "The handler accepts nothing. The oldest has waited "},
	} {
		for clock, stamp := range map[string]func(time.Time) time.Time{"none": nil, "right": offBy(0), "slow": offBy(-time.Hour)} {
			t.Run(name+", timestamps: "+clock, func(t *testing.T) {
				t.Parallel()
				Run(t, "type: quorum", func(t *testing.T, w *World) {
					tr := newTraffic(w, stamp)
					tr.flow(1, time.Minute)
					w.After(time.Second)
					c.halt(w)
					expect.Equal(t, w.After(30*time.Minute).Figures, backlog.Figures{})
					for range 3 {
						report := tr.flow(1, 4*time.Minute)
						requireNear(t, &report, "the age", report.AgeSeconds, tr.oldestUntried())
						expect.Equal(t, report.EmptyInSeconds, nil)
						expect.Equal(t, report.Summary[:min(len(report.Summary), len(c.summary))], c.summary)
					}
				})
			})
		}
	}
}

func TestARetrysDelayIsNoPartOfTheAge(t *testing.T) {
	for name, keys := range map[string]string{"from a wait queue": "", "in place": ", order_by: 'header:key'"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			Run(t, "rate_limit: 1, retry: {delays: [10m]}"+keys, func(t *testing.T, w *World) {
				tr := newTraffic(w, offBy(0))
				tr.burst(Flaky, 1)
				expect.Equal(t, w.After(9*time.Minute+50*time.Second).Figures, backlog.Figures{})
				tr.burst("good", 40)
				report := w.After(25 * time.Second)
				requireNear(t, &report, "the age", report.AgeSeconds, 25)
				expect.Equal(t, report.AgeEstimated, false) // the retry's timestamp has cast no doubt on the others
			})
		})
	}
}

func TestAKeyThatIsSetAsideAgesWhileOthersFlow(t *testing.T) {
	Run(t, "fair_by: 'header:key'", func(t *testing.T, w *World) {
		tr := newTraffic(w, nil)
		w.After(5 * time.Second)
		tr.burst("503", 300)
		report := tr.flow(10, 5*time.Minute)
		expect.Equal(t, report.SetAside > 0, true)
		expect.Equal(t, limitOf(&report), backlog.Handler)
		expect.Equal(t, report.Summary, "The handler refuses the messages of some keys. The oldest has waited about 5 min.")
	})
}

func TestAPausedKeyAgesAndIsNoLimit(t *testing.T) {
	Run(t, "fair_by: 'header:key'", func(t *testing.T, w *World) {
		tr := newTraffic(w, nil)
		w.After(5 * time.Second)
		setKeyPaused(t, w, "resting", true)
		tr.burst("resting", 200)
		report := tr.flow(2, 3*time.Minute)
		expect.Equal(t, report.LimitedBy, nil)
		expect.Equal(t, report.Summary, "What waits belongs to paused keys. The oldest has waited about 3 min.")
	})
}

func TestAReplicaThatIsPausedAloneKnowsNoAge(t *testing.T) {
	Run(t, "rate_limit: 5", func(t *testing.T, w *World) {
		second := w.AddReplica("rate_limit: 5, paused: true")
		defer second.Stop()
		tr := newTraffic(w, nil)
		w.After(5 * time.Second)
		tr.burst("good", 300)
		report := tr.flow(5, 10*time.Minute)
		requireNear(t, &report, "the age", report.AgeSeconds, tr.oldestUntried())
		expect.Equal(t, second.After(0).Figures, backlog.Figures{Summary: "The queue is paused."})
	})
}
