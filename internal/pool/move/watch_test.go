package move_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/pool/move"
)

var defaults = config.Health{ProbeInterval: 2 * time.Second, FailAfter: time.Minute, ReconcileInterval: 30 * time.Second}

// world is a pool and its queues, in virtual time.
type world struct {
	mu      sync.Mutex
	answers []error // of the next checks; the last one stays
	queues  []health.QueueReport
	reason  string
	alarms  int
	moves   int
}

func start(t *testing.T, settings config.Health, queues ...health.QueueReport) *world {
	w := &world{answers: []error{nil}, queues: queues}
	watcher := move.Watcher{
		Connections: w, Log: slog.New(slog.DiscardHandler),
		Health: func() config.Health { return settings },
		Queues: func() []health.QueueReport { return w.after(0).queues },
	}
	go watcher.Run(t.Context())
	return w
}

func (w *world) change(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

// after lets time pass, and returns a copy.
func (w *world) after(d time.Duration) (now *world) {
	time.Sleep(d)
	w.change(func() { now = &world{queues: w.queues, reason: w.reason, alarms: w.alarms, moves: w.moves} })
	return now
}

func (w *world) answer(answers ...error) { w.change(func() { w.answers = answers }) }

func (w *world) CheckAddress(context.Context) (err error) {
	w.change(func() {
		err = w.answers[0]
		if len(w.answers) > 1 {
			w.answers = w.answers[1:]
		}
	})
	return err
}

func (w *world) Generation() int { return w.after(0).moves + 1 }

func (w *world) SetMoving(_ time.Time, reason string) {
	w.change(func() {
		if w.reason == "" && reason != "" {
			w.alarms++
		}
		w.reason = reason
	})
}

func (w *world) Reconnect() {
	w.change(func() {
		w.moves++
		w.answers = []error{nil}
	})
}

func TestNoticesWithinAMinuteAndMovesAMinuteLater(t *testing.T) {
	for _, settings := range []config.Health{defaults, {ProbeInterval: time.Hour, FailAfter: time.Hour, ReconcileInterval: time.Hour}} {
		synctest.Test(t, func(t *testing.T) {
			w := start(t, settings, health.QueueReport{Waiting: new(4), Dead: new(2)})
			w.answer(pool.ErrOtherCluster)
			if now := w.after(time.Minute); now.reason == "" || now.moves != 0 {
				t.Fatalf("after a minute: %+v", now)
			}
			if now := w.after(45 * time.Second); now.reason != "" || now.moves != 1 {
				t.Fatalf("after the quiet minute: %+v", now)
			}
		})
	}
}

func TestStaysWhileTheOldClusterHasWork(t *testing.T) {
	for name, busy := range map[string]func(*health.QueueReport){
		"ready":     func(q *health.QueueReport) { q.Backlog = new(1) },
		"unacked":   func(q *health.QueueReport) { q.Unacked = 1 },
		"in flight": func(q *health.QueueReport) { q.InFlight = 1 },
		"delivered": func(q *health.QueueReport) { q.LastDelivery = time.Now().Add(9*time.Minute + 5*time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				queues := make([]health.QueueReport, 2)
				busy(&queues[1])
				w := start(t, defaults, queues...)
				w.answer(pool.ErrOtherCluster)
				if now := w.after(10 * time.Minute); now.reason == "" || now.moves != 0 {
					t.Fatalf("with work: %+v", now)
				}
				w.change(func() { w.queues = queues[:1] })
				if now := w.after(5 * time.Second); now.moves != 1 {
					t.Fatalf("with none: %+v", now)
				}
			})
		})
	}
}

func TestDoesNotMoveOnADoubt(t *testing.T) {
	other, down := pool.ErrOtherCluster, errors.New("connection refused")
	for name, c := range map[string]struct {
		answers []error
		alarms  int
	}{
		"no check can be made":      {[]error{down}, 0},
		"nothing to compare":        {[]error{pool.ErrUnknownCluster}, 0},
		"a stranger once":           {[]error{other, nil}, 0},
		"the address goes back":     {[]error{other, other, other, nil}, 1},
		"the new cluster goes down": {[]error{other, other, down}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := start(t, defaults)
				w.answer(c.answers...)
				if now := w.after(5 * time.Minute); now.reason != "" || now.moves != 0 || now.alarms != c.alarms {
					t.Fatalf("%+v", now)
				}
			})
		})
	}
}

func TestReasonCountsAllQueuesAndNamesAFew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		queues := make([]health.QueueReport, 8)
		for i := range queues {
			queues[i].Name, queues[i].Dead = fmt.Sprint("q", i), new(i)
		}
		w := start(t, defaults, queues...)
		w.answer(pool.ErrOtherCluster)
		const want = "0 ready or unacked, 0 in wait queues, 28 in dead queues (q1 1, q2 2, q3 3, q4 4, q5 5, and 2 more queues)"
		if got := w.after(time.Minute).reason; !strings.HasSuffix(got, want) {
			t.Fatal(got)
		}
	})
}
