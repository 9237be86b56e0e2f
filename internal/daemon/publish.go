package daemon

import (
	"slices"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/publish"
	"amqp-supervisor/internal/rabbit/management"
	"amqp-supervisor/internal/recovery"
)

func (d *daemon) newPublishing(connections *pool.Group, policies *management.Watcher) *publish.Service {
	return publish.New(publish.Parts{
		Connections: connections,
		Memory:      d.memory,
		Fates:       &d.fates,
		Management:  policies,
		Health:      func() config.Health { return d.current.Load().Health },
		IsSettingUp: d.isSettingUp,
		Log:         d.log,
	})
}

func (d *daemon) isSettingUp(vhost string) bool {
	if !d.supervisor.Report().Ready {
		return true
	}
	return slices.ContainsFunc(d.reportsIn(vhost), func(q health.QueueReport) bool { return q.State == health.Connecting })
}

// report is the verdict on the queues and the publish targets.
func (d *daemon) report() health.Report {
	report := d.supervisor.Report()
	report.AddTargets(d.publishing.Report())
	return report
}

// withTargets is a supervisor whose report has the publish targets too.
type withTargets struct {
	*recovery.Supervisor
	report func() health.Report
}

func (w withTargets) Report() health.Report { return w.report() }
