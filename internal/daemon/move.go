package daemon

import (
	"context"
	"slices"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/pool/move"
)

// followAddress moves one virtual host's connections when the broker's address leads to another cluster.
func (d *daemon) followAddress(ctx context.Context, connections *pool.Pool) {
	watcher := move.Watcher{
		Connections: connections,
		Health:      func() config.Health { return d.running().Health },
		Queues:      func() []health.QueueReport { return d.reportsIn(connections.VHost()) },
		Targets:     func() []health.TargetReport { return d.targetsIn(connections.VHost()) },
		Log:         connections.Log(),
	}
	watcher.Run(ctx)
}

func (d *daemon) reportsIn(vhost string) []health.QueueReport {
	queues := d.running().Queues
	isThere := map[string]bool{}
	for i := range queues {
		isThere[queues[i].ID()] = queues[i].VHost == vhost
	}
	return slices.DeleteFunc(d.supervisor.Report().Queues, func(q health.QueueReport) bool { return !isThere[q.Name] })
}

func (d *daemon) targetsIn(vhost string) []health.TargetReport {
	return slices.DeleteFunc(d.publishing.Report(), func(t health.TargetReport) bool { return t.VHost != vhost })
}
