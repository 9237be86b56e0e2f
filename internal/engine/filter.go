package engine

import (
	"log/slog"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/message/selector"
)

// FilterResult stands in for the answer to a message that the filter keeps from the handler.
func FilterResult(verdict selector.Verdict) delivery.Result {
	if verdict == selector.NotJSON {
		return delivery.Result{Reach: delivery.NotSent, Outcome: delivery.Dead, Reason: "the filter needs a value of the body, which is not JSON"}
	}
	return delivery.Result{Reach: delivery.NotSent, Outcome: delivery.Filtered, Reason: "the message does not match the queue's filter"}
}

func (e *Engine) settleFiltered(m *entry, now time.Time) {
	if result := FilterResult(m.verdict); result.Outcome == delivery.Dead {
		e.deadLetter(m, &result, lastFailure(&result, now))
		return
	}
	m.sub.source.Ack(m.tag)
	e.log.filtered(m, now)
	e.finish(m, delivery.Filtered, now)
}

func (l *messageLog) filtered(m *entry, now time.Time) {
	if l.mode() == config.LogAll {
		line := slog.NewRecord(now, slog.LevelInfo, "message filtered", 0)
		line.AddAttrs(l.idOf(m), slog.String("routing_key", m.RoutingKey), slog.String("outcome", string(delivery.Filtered)))
		l.pending = append(l.pending, line)
	}
}
