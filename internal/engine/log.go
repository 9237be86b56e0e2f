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

// messageLog makes the lines that say what became of single messages. It is guarded by the engine's lock.
type messageLog struct {
	mode    func() string   // log.messages
	aborted context.Context // requests that are cut short at a shutdown are not worth a sample
	idFrom  string
	pending []slog.Record

	failureSamples     *rate.Limiter
	deadLetterSamples  *rate.Limiter
	errorOutputSamples *rate.Limiter
	shortageLoggedAt   time.Time
}

func newMessageLog(aborted context.Context, mode func() string) messageLog {
	return messageLog{
		mode:               mode,
		aborted:            aborted,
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

// try records a try, with the action that follows from it.
func (l *messageLog) try(m *entry, result *delivery.Result, action blame.Action, now time.Time) {
	switch l.mode() {
	case config.LogSampled:
		// A hold is logged as a change of state, and a dead letter when it is stored.
		failed := result.Outcome == delivery.Retry || isChargedHold(result, action)
		if !failed || l.aborted.Err() != nil || !l.failureSamples.AllowN(now, 1) {
			return
		}
	case config.LogFailures:
		if action == blame.Ack {
			return
		}
	}
	line := slog.NewRecord(now, slog.LevelWarn, "attempt failed", 0)
	switch {
	case action == blame.Ack:
		line = slog.NewRecord(now, slog.LevelInfo, "message accepted", 0)
	case action == blame.Postpone:
		line = slog.NewRecord(now, slog.LevelInfo, "message postponed", 0)
	case result.Outcome == delivery.Ack:
		line.Message = "message accepted but not acked"
	}
	l.add(line, m, result, action.Outcome(), slog.String("action", string(action)))
}

// deadLetter records a dead letter that the broker has taken.
func (l *messageLog) deadLetter(m *entry, result *delivery.Result, now time.Time) {
	if l.mode() != config.LogSampled || l.deadLetterSamples.AllowN(now, 1) {
		l.add(slog.NewRecord(now, slog.LevelWarn, "message dead-lettered", 0), m, result, delivery.Dead, slog.Int("attempts", m.Attempts))
	}
}

// errorOutput records what a script has written to its error stream. FastCGI leaves the logging of that to the client.
func (l *messageLog) errorOutput(m *entry, result *delivery.Result, now time.Time) {
	if result.ErrorOutput != "" && (l.mode() != config.LogSampled || l.errorOutputSamples.AllowN(now, 1)) {
		line := slog.NewRecord(now, slog.LevelWarn, "handler's error output", 0)
		line.AddAttrs(l.idOf(m), slog.Int("status", result.Status), slog.String("output", result.ErrorOutput))
		l.pending = append(l.pending, line)
	}
}

func (l *messageLog) shortOfDescriptors(inFlight int, now time.Time) {
	if now.Sub(l.shortageLoggedAt) < 10*time.Minute {
		return
	}
	l.shortageLoggedAt = now
	line := slog.NewRecord(now, slog.LevelWarn, "too few file descriptors, so fewer requests run at once; raise the limit of open files", 0)
	line.AddAttrs(slog.Int("in_flight", inFlight))
	l.pending = append(l.pending, line)
}

// idOf names the message. The journal, which needs no token, leaves out every line with this key.
func (l *messageLog) idOf(m *entry) slog.Attr {
	return slog.String("message_id", cmp.Or(m.PublishersID(l.idFrom), m.MadeUpID))
}

// add leaves out the result's Excerpt, in which a handler may echo the body.
func (l *messageLog) add(line slog.Record, m *entry, result *delivery.Result, outcome delivery.Outcome, detail slog.Attr) {
	line.AddAttrs(
		l.idOf(m),
		slog.String("routing_key", m.RoutingKey),
		slog.Int("attempt", cmp.Or(m.lastTry.attempt, m.Attempts)),
		slog.Int("status", result.Status),
		slog.Float64("duration_ms", float64(m.lastTry.took.Microseconds())/1000),
		slog.String("outcome", string(outcome)),
		detail,
	)
	if result.Reason != "" {
		line.AddAttrs(slog.String("error", result.Reason))
	}
	l.pending = append(l.pending, line)
}

func (l *messageLog) takeLines() []slog.Record {
	lines := l.pending
	l.pending = nil
	return lines
}

func writeLines(log *slog.Logger, lines []slog.Record) {
	ctx := context.Background()
	for i := range lines {
		if log.Enabled(ctx, lines[i].Level) {
			_ = log.Handler().Handle(ctx, lines[i]) // as in slog.Logger: there is nowhere to report it
		}
	}
}
