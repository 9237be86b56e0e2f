package daemon

import (
	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/ops/deadletter"
	"amqp-supervisor/internal/publish"
	"amqp-supervisor/internal/rabbit/topology"
)

// withDueQueues lets the dead commands serve the delayed messages of publish targets too.
type withDueQueues struct {
	deadletter.Queues
	targets *publish.Service
}

func (w withDueQueues) Traits(id string) topology.Traits {
	if line := w.targets.Line(id); line != nil {
		return line.Traits()
	}
	return w.Queues.Traits(id)
}

func (d *daemon) dueQueue(id string) *config.Queue {
	if line := d.publishing.Line(id); line != nil {
		return line.Due
	}
	return nil
}
