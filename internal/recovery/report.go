package recovery

import (
	"slices"
	"time"

	"amqp-supervisor/internal/observe/health"
)

// Report judges the process as it is now. It takes no lock that anything else holds for
// long, so it answers even when the loops that it reports on are stuck.
func (s *Supervisor) Report() health.Report {
	now, v, broker := time.Now(), s.view.Load(), s.Broker.Status()
	brokerFacts := health.Broker{Down: health.Condition{Since: broker.DownSince, Reason: broker.DownReason}}
	report := health.Report{
		Status: health.JudgeBroker(now, v.health, brokerFacts),
		Broker: health.BrokerReport{
			Connections: broker.Connections, Reconnects: broker.Reconnects, Reason: broker.DownReason, DownSince: broker.DownSince.UTC(),
			Limits: slices.DeleteFunc([]string{broker.ConnectionLimit, broker.ChannelLimit}, func(limit string) bool { return limit == "" }), Policies: s.policyCheck(),
		},
		Queues: make([]health.QueueReport, len(v.queues)),
	}
	facts := make([]health.Facts, len(v.queues))
	for i, q := range v.queues {
		known := q.snapshot.Load()
		facts[i] = q.facts(known)
		verdict := health.Judge(now, v.health, facts[i])
		report.Status = report.Status.Worse(verdict.Status)
		report.Queues[i] = q.report(known, &facts[i], verdict)
	}
	report.Ready = !v.stopping && v.exchanges.tried.Load() && health.Ready(brokerFacts, facts)
	return report
}

func (s *Supervisor) policyCheck() health.PolicyCheck {
	status, inUse := s.Management.Summary()
	check := health.PolicyCheck{Configured: inUse}
	if status.Latest != nil {
		check.CheckedAt = status.Latest.At.UTC()
	}
	if status.Err != nil {
		check.Error = status.Err.Error()
	}
	return check
}

func (q *queue) facts(known *snapshot) health.Facts {
	link := known.link
	link.Paused = *q.paused.Load()
	link.ExpectEvery = q.settings.Load().ExpectEvery
	connections := q.VHost.Status()
	link.Moving = health.Condition{Since: connections.MovingSince, Reason: connections.MovingReason}
	if known.depths != nil {
		link.Waiting = known.depths.Waiting
	}
	return health.Facts{Link: link, Flow: q.Engine.Flow()}
}

func (q *queue) report(known *snapshot, facts *health.Facts, verdict health.Verdict) health.QueueReport {
	settings := q.settings.Load()
	report := health.QueueReport{
		QueueHealth: health.QueueHealth{
			Name: q.id, State: verdict.State, Reason: verdict.Reason, Detail: verdict.Detail, Since: verdict.Since.UTC(),
			Backlog: facts.Backlog, InFlight: facts.InFlight,
		},
		Status: verdict.Status, Handler: settings.Handler.URL.String(), Unacked: facts.Unacked, Totals: q.Meter.Totals(), Risks: known.risks,
		Window: facts.Window, Addresses: facts.Addresses, Responses: q.Meter.Responses(), DeadQueue: settings.DeadQueue(),
		LastDelivery: facts.LastDelivery,
	}
	if last := q.Meter.LastSuccess(); !last.IsZero() {
		report.LastSuccess = new(last.UTC())
	}
	if known.depths != nil && len(settings.plan.Waits) > 0 {
		report.Waiting = new(known.depths.Waiting + known.link.Returning)
	}
	if known.depths != nil && settings.plan.Dead != nil {
		report.Dead = &known.depths.Dead
	}
	return report
}

// logState logs a change of the queue's state. A change that the rate limit suppresses is
// logged later, if the state lasts.
func (l *loop) logState(now time.Time) {
	verdict := health.Judge(now, l.health(), l.facts(&l.known))
	was := l.logged
	if verdict.State == was.State && verdict.Status == was.Status {
		return
	}
	routine := verdict.State == health.Connecting || was.State == health.Connecting && verdict.Status == health.OK
	remarkable := verdict.Status != health.OK || was.Status != health.OK || isInactive(verdict.State) || isInactive(was.State)
	if !routine && remarkable && !l.stateLogs.Allow() {
		return
	}
	l.logged = verdict
	write := l.log.Info
	switch {
	case !remarkable, routine && !l.supervisor.routineLogs.Allow():
		write = l.log.Debug
	case verdict.Status == health.Failed:
		write = l.log.Error
	case verdict.Status == health.Degraded && !routine:
		write = l.log.Warn
	}
	write("queue is "+string(verdict.State), "was", string(was.State), "reason", verdict.Reason)
}

func isInactive(state health.State) bool { return state == health.Paused || state == health.Standby }
