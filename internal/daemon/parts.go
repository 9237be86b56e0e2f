package daemon

import (
	"log/slog"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/handler/webhook"
	"amqp-supervisor/internal/pause"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/pausequeue"
	"amqp-supervisor/internal/rabbit/quota"
	"amqp-supervisor/internal/recovery"
)

// newSupervisor builds the way of a message: from the broker's connections, through an engine for each queue, to a webhook.
func (d *daemon) newSupervisor(broker recovery.Broker, connections *pool.Group, shared *webhook.Shared) *recovery.Supervisor {
	newEngine := func(q *config.Queue, log *slog.Logger) (*engine.Engine, recovery.Meter) {
		meter := d.metrics.NewMeter(q.ID())
		return engine.New(q, engine.Parts{
			NewSender:   func(q *config.Queue) delivery.Sender { return webhook.New(q, shared) },
			Meter:       meter,
			Log:         log,
			LogMessages: d.logMessages,
			Budget:      shared.Descriptors,
			Memory:      d.memory,

			ReplayOutcome: d.fates.Record,
		}), meter
	}
	pauses := pause.NewBoard(func(q *config.Queue) pause.Store { return pausequeue.Open(connections, q) }, d.log)
	return recovery.New(recovery.Parts{Broker: broker, Quota: quota.Service{Connections: connections}, Pauses: pauses, NewEngine: newEngine, Log: d.log})
}
