package recovery

import (
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/health"
)

// Report judges the process as it is now. It takes no lock that anything else holds for
// long, so it answers even when the loops that it reports on are stuck.
func (s *Supervisor) Report() health.Report {
	now := time.Now()
	v := s.view.Load()
	broker, brokerIsReady := s.Broker.Report()
	brokerFacts := health.Broker{Down: health.Condition{Since: broker.DownSince, Reason: broker.Reason}}
	broker.DownSince = broker.DownSince.UTC()
	report := health.Report{
		Status: health.JudgeBroker(now, v.health, brokerFacts),
		Broker: broker,
		Queues: make([]health.QueueReport, len(v.loops)),
	}
	facts := make([]health.Facts, len(v.loops))
	for i, l := range v.loops {
		state := l.state.Load()
		facts[i] = l.facts(state)
		verdict := health.Judge(now, v.health, facts[i])
		report.Status = report.Status.Worse(verdict.Status)
		report.Queues[i] = l.report(state, &facts[i], verdict)
		report.Queues[i].Figures = state.outlook.Figures(haltOf(verdict, now))
	}
	report.Ready = !v.stopping && brokerIsReady && health.Ready(brokerFacts, facts)
	return report
}

// mostKeys is how many failing keys Keys lists, and how many others.
const mostKeys = 20

// Keys describes the busiest and the failing keys of a queue's fair_by.
func (s *Supervisor) Keys(id string) (health.KeysReport, error) {
	l := s.view.Load().byID[id]
	if l == nil {
		return health.KeysReport{}, config.ErrNoSuchQueue
	}
	report := health.KeysReport{FairBy: l.Settings().FairBy, Keys: l.Engine.Keys(mostKeys)}
	if link := l.state.Load().Link; link.Backlog != nil {
		report.SetAside = &link.SetAside
	}
	return report, nil
}

// facts puts together what the connector, the engine and the supervisor know.
func (l *Loop) facts(state *State) health.Facts {
	facts := health.Facts{Link: state.Link, Flow: l.Engine.Flow()}
	pauses := l.pauses.State()
	facts.Paused = pauses.Condition
	facts.PausedKeys = l.pausedKeys()
	facts.Unshared = pauses.Remark
	facts.ExpectEvery = l.Settings().ExpectEvery
	obstacles := l.connector.Obstacles()
	facts.Moving = obstacles.Moving
	// The older block counts, since health ignores one that has only just begun.
	if obstacles.Blocked.Active() && (!facts.Blocked.Active() || obstacles.Blocked.Since.Before(facts.Blocked.Since)) {
		facts.Blocked = obstacles.Blocked
	}
	return facts
}

func (l *Loop) report(state *State, facts *health.Facts, verdict health.Verdict) health.QueueReport {
	settings := l.Settings()
	report := health.QueueReport{
		QueueHealth: health.QueueHealth{
			Name: l.id, State: verdict.State, Reason: verdict.Reason, Detail: verdict.Detail, Since: verdict.Since.UTC(),
			Backlog: facts.Backlog, InFlight: facts.InFlight,
		},
		Status: verdict.Status, Handler: settings.Handler.URL.String(), DeadQueue: settings.DeadQueue(),
		Unacked: facts.Unacked, Window: facts.Window, RateShare: facts.RateShare, Addresses: facts.Addresses, LastDelivery: facts.LastDelivery,
		Totals: l.Meter.Totals(), Responses: l.Meter.Responses(),
		FairBy: settings.FairBy, SetAside: facts.SetAside, HeldKeys: facts.HeldKeys,
		Pause: l.pauses.State().Queue, PausedKeys: facts.PausedKeys, Stream: state.Stream,
		Risks: state.Risks, Waiting: state.Waiting, WaitingByDelay: state.WaitingByDelay, Dead: state.Dead,
	}
	if last := l.Meter.LastSuccess(); !last.IsZero() {
		report.LastSuccess = new(last.UTC())
	}
	return report
}

// logState logs a change of the queue's state. A change that the rate limit suppresses is
// logged later, if the state lasts.
func (l *Loop) logState(now time.Time) {
	verdict := health.Judge(now, l.Health(), l.facts(l.state.Load()))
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
	write := l.Log.Info
	switch {
	case !remarkable, routine && !l.supervisor.routineLogs.Allow():
		write = l.Log.Debug
	case verdict.Status == health.Failed:
		write = l.Log.Error
	case verdict.Status == health.Degraded && !routine:
		write = l.Log.Warn
	}
	write("queue is "+string(verdict.State), "was", string(was.State), "reason", verdict.Reason)
}

func isInactive(state health.State) bool { return state == health.Paused || state == health.Standby }
