package main

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/handler/webhook"
	"amqp-supervisor/internal/message"
)

// sendReport is what send prints.
type sendReport struct {
	URL         string           `json:"url"`    // without the query; empty if no request was made
	Status      int              `json:"status"` // 0 where there was no answer
	Headers     http.Header      `json:"headers"`
	Body        string           `json:"body"`
	BodyError   string           `json:"body_error,omitempty"`
	ErrorOutput string           `json:"error_output,omitempty"`
	DurationMS  float64          `json:"duration_ms"`
	Outcome     delivery.Outcome `json:"outcome"`
	Consequence string           `json:"consequence"`
	Reason      string           `json:"reason,omitempty"`
}

func newSendReport(q *config.Queue, m *message.Message, seen *webhook.Inspection, took time.Duration) sendReport {
	result := &seen.Result
	if result.Each != nil {
		result = &result.Each[0]
	}
	report := sendReport{
		Status: seen.Answer.Status, Headers: seen.Answer.Header, Body: string(seen.Answer.Body), ErrorOutput: seen.Result.ErrorOutput,
		DurationMS: float64(took.Microseconds()) / 1000,
		Outcome:    result.Outcome, Consequence: consequence(q, m, result), Reason: result.Reason,
	}
	if seen.Path != "" {
		target := q.Handler.URL.Reveal()
		report.URL = target.Scheme + "://" + target.Host + seen.Path
	}
	if seen.Answer.BodyErr != nil {
		report.BodyError = seen.Answer.BodyErr.Error()
	}
	return report
}

var consequences = map[delivery.Outcome]string{
	delivery.Ack:      "the message would leave the queue",
	delivery.Retry:    "the message would be tried again after a delay, and dead-lettered when its attempts end",
	delivery.Hold:     "the message would go again at no cost, and the queue would hold if no other were accepted",
	delivery.Dead:     "the message would be dead-lettered",
	delivery.Later:    "the message would wait, and be posted again at no cost",
	delivery.Filtered: "the message would leave the queue with no request",
}

func consequence(q *config.Queue, m *message.Message, result *delivery.Result) string {
	text := consequenceWithDeadQueue(&q.Retry, m, result)
	if q.DeadLetter == config.DeadLetterDiscard {
		return strings.ReplaceAll(text, "dead-lettered", "thrown away")
	}
	return text
}

func consequenceWithDeadQueue(retry *config.Retry, m *message.Message, result *delivery.Result) string {
	switch {
	case result.Outcome == delivery.Retry && m.Attempts+1 >= retry.MaxAttempts:
		return "the message would be dead-lettered, since this was its last attempt"
	case result.Outcome == delivery.Later && result.RetryAfter > retry.GiveUpAfter:
		return fmt.Sprintf("Retry-After is beyond give_up_after (%s), so the message would be posted once more then, "+
			"and given up if the answer were the same", retry.GiveUpAfter)
	default:
		return consequences[result.Outcome]
	}
}

func (r *sendReport) print(out terminal) {
	section := func(heading, text string) {
		if text != "" {
			out.line("%s:", heading)
		}
		for line := range strings.Lines(text) {
			out.line("  %s", strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    "))
		}
	}
	if r.URL != "" {
		out.line("POST %s", r.URL)
	}
	if r.Status != 0 {
		took := time.Duration(r.DurationMS * float64(time.Millisecond))
		out.line("%d %s, after %s", r.Status, http.StatusText(r.Status), took.Round(100*time.Microsecond))
	}
	for _, name := range slices.Sorted(maps.Keys(r.Headers)) {
		out.line("  %s: %s", name, strings.Join(r.Headers[name], ", "))
	}
	section("Body", r.Body)
	if r.BodyError != "" {
		out.line("The rest of the body was not read: %s", r.BodyError)
	}
	section("Error output", r.ErrorOutput)
	out.line("Outcome: %s; %s", r.Outcome, r.Consequence)
}
