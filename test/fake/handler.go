// Package fake has a handler that answers from a script, for tests on synctest's clock.
package fake

import (
	"context"
	"io"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/handler/webhook"
)

// Attempt is one request, by its first message.
type Attempt struct {
	Body, ID string
	Number   int
	At       time.Duration // since the handler was made
}

// Script gives the result of each attempt.
type Script func(Attempt) delivery.Result

// Results that have no status.
var (
	RefusedConnection = delivery.Result{Reach: delivery.NotSent, Outcome: delivery.Hold, Reason: "refused"}
	Crash             = delivery.Result{Reach: delivery.Unanswered, Outcome: delivery.Retry, HandlerDown: true, Reason: "broken"}
)

// Status is the result of an answer, at default settings.
func Status(code int) delivery.Result {
	return delivery.Result{Outcome: webhook.Classify(code, nil), Status: code, Reason: "a reason"}
}

// Always gives one result.
func Always(result delivery.Result) Script {
	return func(Attempt) delivery.Result { return result }
}

// Slowly gives one result, after a time.
func Slowly(took time.Duration, result delivery.Result) Script {
	return func(Attempt) delivery.Result {
		time.Sleep(took)
		return result
	}
}

// Handler is an engine's sender and meter.
type Handler struct {
	script Script
	began  time.Time

	mu       sync.Mutex
	attempts []Attempt
	outcomes []delivery.Outcome
}

// NewHandler returns a handler that has seen nothing.
func NewHandler(script Script) *Handler { return &Handler{script: script, began: time.Now()} }

// Parts are those of an engine that posts to the handler, and logs everything.
func (h *Handler) Parts(log *slog.Logger) engine.Parts {
	return engine.Parts{
		NewSender:   func(*config.Queue) delivery.Sender { return sender{h} },
		Meter:       meter{h},
		Log:         log,
		LogMessages: func() string { return config.LogAll },
	}
}

// Attempts lists the requests so far.
func (h *Handler) Attempts() []Attempt {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.attempts)
}

// Outcomes lists what has been counted so far.
func (h *Handler) Outcomes() []delivery.Outcome {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.outcomes)
}

// Queue reads the config of a queue named q. keys are in YAML's flow style.
func Queue(t testing.TB, keys string) *config.Queue {
	t.Helper()
	cfg, err := config.Parse([]byte("queues: [{name: q, handler: {url: 'http://h'}, "+keys+"}]"), nil)
	if err != nil {
		t.Fatal(err)
	}
	return &cfg.Queues[0]
}

type sender struct{ *Handler }

func (s sender) Send(_ context.Context, r delivery.Request) delivery.Result {
	first := r.Messages[0]
	a := Attempt{Body: string(first.Body), ID: first.ID(""), Number: first.Attempts + 1, At: time.Since(s.began)}
	s.mu.Lock()
	s.attempts = append(s.attempts, a)
	s.mu.Unlock()
	return s.script(a)
}

func (sender) Scratch(*delivery.Message, int, func() io.Reader) int { return 0 }
func (sender) BatchSize(*delivery.Message) int                      { return 1 }
func (sender) Addresses() []delivery.Address                        { return nil }
func (sender) Close()                                               {}

type meter struct{ *Handler }

func (meter) Request(time.Duration, *delivery.Result) {}

func (m meter) Outcome(outcome delivery.Outcome) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.outcomes = append(m.outcomes, outcome)
}
