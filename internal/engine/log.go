package engine

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/blame"
	"amqp-supervisor/internal/engine/delivery"
)

// messageLog has the lines that say what became of single messages. They are made under the
// engine's lock and written after it, since a write can block.
type messageLog struct {
	pending            []slog.Record
	failureSamples     *rate.Limiter
	deadLetterSamples  *rate.Limiter
	errorOutputSamples *rate.Limiter
	shortageLoggedAt   time.Time
}

func newMessageLog() messageLog {
	return messageLog{
		failureSamples:     rate.NewLimiter(rate.Every(30*time.Second), 3),
		deadLetterSamples:  rate.NewLimiter(rate.Every(10*time.Second), 5),
		errorOutputSamples: rate.NewLimiter(rate.Every(time.Second), 10),
	}
}

// lastTry is what a line says of a message's latest request. It is zero before the first in this process.
type lastTry struct {
	attempt int
	took    time.Duration
}

// logTry records a try, once the policy has decided what follows from it.
func (d *Engine) logTry(e *entry, result *delivery.Result, action blame.Action, now time.Time) {
	switch d.parts.LogMessages() {
	case config.LogSampled:
		// A hold is logged as a change of state, and a dead letter when it is stored.
		failed := result.Outcome == delivery.Retry || isChargedHold(result, action)
		if !failed || d.aborted.Err() != nil || !d.log.failureSamples.AllowN(now, 1) {
			return
		}
	case config.LogFailures:
		if action == blame.Ack {
			return
		}
	}
	level, text := slog.LevelWarn, "attempt failed"
	switch {
	case action == blame.Ack:
		level, text = slog.LevelInfo, "message accepted"
	case action == blame.Postpone:
		level, text = slog.LevelInfo, "message postponed"
	case result.Outcome == delivery.Ack:
		text = "message accepted but not acked"
	}
	d.addLine(slog.NewRecord(now, level, text, 0), e, result, action.Outcome(), slog.String("action", string(action)))
}

// logDeadLetter records a dead letter that the broker has taken.
func (d *Engine) logDeadLetter(e *entry, result *delivery.Result, now time.Time) {
	if d.parts.LogMessages() != config.LogSampled || d.log.deadLetterSamples.AllowN(now, 1) {
		d.addLine(slog.NewRecord(now, slog.LevelWarn, "message dead-lettered", 0), e, result, delivery.Dead, slog.Int("attempts", e.Attempts))
	}
}

// logErrorOutput records what a script has written to its error stream. FastCGI leaves the logging of that to the client.
func (d *Engine) logErrorOutput(e *entry, result *delivery.Result, now time.Time) {
	if result.ErrorOutput != "" && (d.parts.LogMessages() != config.LogSampled || d.log.errorOutputSamples.AllowN(now, 1)) {
		line := slog.NewRecord(now, slog.LevelWarn, "handler's error output", 0)
		line.AddAttrs(d.idOf(e), slog.Int("status", result.Status), slog.String("output", result.ErrorOutput))
		d.log.pending = append(d.log.pending, line)
	}
}

func (d *Engine) logShortOfDescriptors(now time.Time) {
	if now.Sub(d.log.shortageLoggedAt) >= 10*time.Minute {
		line := slog.NewRecord(now, slog.LevelWarn, "too few file descriptors, so fewer requests run at once; raise the limit of open files", 0)
		line.AddAttrs(slog.Int("in_flight", d.breaker.InFlight()))
		d.log.shortageLoggedAt, d.log.pending = now, append(d.log.pending, line)
	}
}

// idOf has the key by which the journal knows a line that it must not keep.
func (d *Engine) idOf(e *entry) slog.Attr {
	return slog.String("message_id", cmp.Or(e.PublishersID(d.queue().IDHeader()), e.MadeUpID))
}

// addLine leaves out the result's Excerpt, in which a handler may echo the body.
func (d *Engine) addLine(line slog.Record, e *entry, result *delivery.Result, outcome delivery.Outcome, detail slog.Attr) {
	line.AddAttrs(
		d.idOf(e),
		slog.String("routing_key", e.RoutingKey),
		slog.Int("attempt", cmp.Or(e.lastTry.attempt, e.Attempts)),
		slog.Int("status", result.Status),
		slog.Float64("duration_ms", float64(e.lastTry.took.Microseconds())/1000),
		slog.String("outcome", string(outcome)),
		detail,
	)
	if result.Reason != "" {
		line.AddAttrs(slog.String("error", result.Reason))
	}
	d.log.pending = append(d.log.pending, line)
}

// unlockAndLog ends a change that may have made lines.
func (d *Engine) unlockAndLog() {
	lines := d.log.pending
	d.log.pending = nil
	d.mu.Unlock()
	for i := range lines {
		if ctx, out := context.Background(), d.parts.Log.Handler(); out.Enabled(ctx, lines[i].Level) {
			_ = out.Handle(ctx, lines[i]) // as in slog.Logger: there is nowhere to report it
		}
	}
}
