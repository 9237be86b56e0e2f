package engine_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/fake"
)

type logLine struct {
	Msg, Outcome    string
	Attempt, Status int
	Duration        float64 `json:"duration_ms"`
}

// Write takes the log, a line at a time.
func (f *fixture) Write(text []byte) (int, error) {
	var line logLine
	err := json.Unmarshal(text, &line)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.logged = append(f.logged, line)
	return len(text), err
}

// linesAfter lets time pass, and returns the log so far, sorted.
func (f *fixture) linesAfter(d time.Duration) (lines []string) {
	f.after(d)
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, l := range f.logged {
		lines = append(lines, fmt.Sprintf("%s: attempt %d, %d in %g ms, %s", l.Msg, l.Attempt, l.Status, l.Duration, l.Outcome))
	}
	slices.Sort(lines)
	return lines
}

// inTurn gives each answer once, after 20 ms.
func inTurn(answers ...delivery.Result) func(fake.Attempt) delivery.Result {
	return func(fake.Attempt) (next delivery.Result) {
		time.Sleep(20 * time.Millisecond)
		next, answers = answers[0], answers[1:]
		return next
	}
}

func TestLinesHaveWhatBecameOfEachTry(t *testing.T) {
	const keys = "retry: {mode: memory, max_attempts: 2, delays: [1s], give_up_after: 1s}"
	later := delivery.Result{Outcome: delivery.Later, Status: 202}
	timeout := delivery.Result{Reach: delivery.Unanswered, Outcome: delivery.Retry, TimedOut: true}
	reply := delivery.Result{Outcome: delivery.Ack, Status: 200, Reply: &delivery.Reply{}}
	for name, c := range map[string]struct {
		answers []delivery.Result
		want    []string
	}{
		"out of attempts": {[]delivery.Result{fake.Status(500), fake.Status(500)}, []string{
			"attempt failed: attempt 1, 500 in 20 ms, retry", "attempt failed: attempt 2, 500 in 20 ms, dead", "message dead-lettered: attempt 2, 500 in 20 ms, dead",
		}},
		"held": {[]delivery.Result{fake.Status(503), fake.Status(200)}, []string{
			"attempt failed: attempt 1, 503 in 20 ms, hold", "message accepted: attempt 1, 200 in 20 ms, ack",
		}},
		"given up": {[]delivery.Result{later, later}, []string{
			"attempt failed: attempt 1, 202 in 20 ms, dead", "message dead-lettered: attempt 1, 202 in 20 ms, dead", "message postponed: attempt 1, 202 in 20 ms, later",
		}},
		"unanswered by its own fault": {[]delivery.Result{timeout, reply}, []string{
			"attempt failed: attempt 1, 0 in 20 ms, retry", "message accepted: attempt 2, 200 in 20 ms, ack",
		}},
		"unanswered by a handler that went down": {[]delivery.Result{fake.Crash, fake.Status(200)}, []string{
			"attempt failed: attempt 1, 0 in 20 ms, hold", "message accepted: attempt 1, 200 in 20 ms, ack",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			withFixture(t, keys, inTurn(c.answers...), func(f *fixture) {
				f.deliver(fresh, "m")
				expect.Equal(t, f.linesAfter(time.Minute), c.want)
			})
		})
	}
}

func TestAckIsNotLoggedWhileItsReplyIsUnconfirmed(t *testing.T) {
	withFixture(t, "", inTurn(delivery.Result{Outcome: delivery.Ack, Status: 200, Reply: &delivery.Reply{}}), func(f *fixture) {
		f.source.unconfirmed.Store(true)
		f.deliver(fresh, "m")
		expect.Equal(t, len(f.linesAfter(time.Second)), 0)
		f.sub.Release()
		expect.Equal(t, f.linesAfter(time.Minute), []string{"message accepted but not acked: attempt 1, 200 in 20 ms, hold"})
	})
}

func TestLogMessagesChoosesTheLines(t *testing.T) {
	answer := func(a fake.Attempt) delivery.Result {
		return fake.Status(map[string]int{"good": 200, "bad": 500}[a.Body])
	}
	for mode, want := range map[string]map[string]int{
		config.LogSampled:  {"attempt failed": 3, "message dead-lettered": 5},
		config.LogFailures: {"attempt failed": 20, "message dead-lettered": 20},
		config.LogAll:      {"attempt failed": 20, "message dead-lettered": 20, "message accepted": 20},
	} {
		withFixture(t, "retry: {max_attempts: 1}", answer, func(f *fixture) {
			f.logMessages = mode
			f.deliver(fresh, slices.Repeat([]string{"good", "bad"}, 20)...)
			got := map[string]int{}
			for _, line := range f.linesAfter(time.Second) {
				text, _, _ := strings.Cut(line, ":")
				got[text]++
			}
			expect.Equal(t, got, want)
		})
	}
}

func TestSampledLogHasTheHoldAnswersThatCostAnAttempt(t *testing.T) {
	for code, want := range map[int][]string{
		404: {"attempt failed: attempt 1, 404 in 0 ms, retry", "attempt failed: attempt 2, 404 in 0 ms, dead", "message dead-lettered: attempt 2, 404 in 0 ms, dead"},
		400: {"message dead-lettered: attempt 1, 400 in 0 ms, dead"},
		503: nil,
	} {
		withFixture(t, "retry: {mode: memory, max_attempts: 2, delays: [1s]}", refusing(code), func(f *fixture) {
			f.logMessages = config.LogSampled
			f.deliverAmidOthers()
			expect.Equal(f.t, f.linesAfter(0), want)
		})
	}
}
