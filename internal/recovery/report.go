package recovery

import (
	"time"

	"amqp-supervisor/internal/health"
)

// Report judges the process as it is now. It takes no lock that anything else holds for
// long, so it answers even when the loops that it reports on are stuck.
func (s *Supervisor) Report() health.Report {
	now, v, broker := time.Now(), s.view.Load(), s.pool.Status()
	brokerFacts := health.Broker{Down: health.Condition{Since: broker.DownSince, Reason: broker.DownReason}}
	report := health.Report{
		Status: health.JudgeBroker(now, v.health, brokerFacts),
		Broker: health.BrokerReport{Connections: broker.Connections, Reconnects: broker.Reconnects, Reason: broker.DownReason, DownSince: broker.DownSince.UTC()},
		Queues: make([]health.QueueReport, len(v.queues)),
	}
	facts := make([]health.Facts, len(v.queues))
	for i, q := range v.queues {
		known := q.known.Load()
		facts[i] = q.facts(known.link)
		verdict := health.Judge(now, v.health, facts[i])
		report.Status = report.Status.Worse(verdict.Status)
		report.Queues[i] = q.report(known, &facts[i], verdict)
	}
	report.Ready = !v.stopping && v.exchanges.tried.Load() && health.Ready(brokerFacts, facts)
	return report
}

func (q *queue) facts(link health.Link) health.Facts {
	link.Paused = *q.paused.Load()
	return health.Facts{Link: link, Flow: q.dispatcher.Flow()}
}

func (q *queue) report(known *knowledge, facts *health.Facts, verdict health.Verdict) health.QueueReport {
	report := health.QueueReport{
		QueueHealth: health.QueueHealth{
			Name: q.cfg.Name, State: verdict.State, Reason: verdict.Reason, Since: verdict.Since.UTC(),
			Backlog: facts.Backlog, InFlight: facts.InFlight,
		},
		Status: verdict.Status, Handler: q.cfg.Handler.URL.String(), Unacked: facts.Held, Totals: q.meter.Totals(),
	}
	if last := q.meter.LastSuccess(); !last.IsZero() {
		report.LastSuccess = new(last.UTC())
	}
	if known.depths != nil && len(q.plan.Waits) > 0 {
		report.Waiting = &known.depths.Waiting
	}
	if known.depths != nil && q.plan.Dead != nil {
		report.Dead = &known.depths.Dead
	}
	return report
}

// logState says when a queue's state changes. One that the limiter holds back is logged
// later if it lasts.
func (q *queue) logState(now time.Time) {
	verdict := health.Judge(now, q.settings(), q.facts(q.link))
	was := q.logged
	if verdict.State == was.State && verdict.Status == was.Status {
		return
	}
	routine := verdict.State == health.Connecting || was.State == health.Connecting && verdict.Status == health.OK
	remarkable := verdict.Status != health.OK || was.Status != health.OK || isApart(verdict.State) || isApart(was.State)
	if !routine && remarkable && !q.stateLogs.Allow() {
		return
	}
	q.logged = verdict
	write := q.log.Info
	switch {
	case !remarkable, routine && !q.supervisor.routineLogs.Allow():
		write = q.log.Debug
	case verdict.Status == health.Failed:
		write = q.log.Error
	case verdict.Status == health.Degraded && !routine:
		write = q.log.Warn
	}
	write("queue is "+string(verdict.State), "was", string(was.State), "reason", verdict.Reason)
}

func isApart(state health.State) bool { return state == health.Paused || state == health.Standby }
