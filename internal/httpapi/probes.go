package httpapi

import (
	"net/http"
	"strconv"
	"time"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/observe/journal"
	"amqp-supervisor/internal/ops/deadletter"
	"amqp-supervisor/internal/ops/risk"
)

// Probe is the body of /healthz and /readyz.
type Probe struct {
	Status health.Status        `json:"status"`
	Queues []health.QueueHealth `json:"queues"`

	Publish []health.TargetReport `json:"publish,omitempty"`
}

// Overview is the body of /api/v1/queues.
type Overview struct {
	health.Report
	Version string          `json:"version"`
	Admin   bool            `json:"admin"` // the admin routes are on
	Config  ConfigStatus    `json:"config"`
	Events  []journal.Event `json:"events"`

	StartedAt      time.Time                    `json:"started_at"`   // totals count from then
	DeadChanges    map[string]deadletter.Change `json:"dead_changes"` // by queue
	PolicyRemedies []risk.PolicyRemedy          `json:"policy_remedies,omitempty"`
}

// reportFor adds values from messages to the reasons, if the request has the admin token.
// A wrong token counts as none, so that it cannot fail a probe.
func (a *API) reportFor(r *http.Request) health.Report {
	report := a.Supervisor.Report()
	if !a.hasToken(r) {
		return report
	}
	for i := range report.Queues {
		if q := &report.Queues[i]; q.Detail != "" {
			q.Reason += " (" + q.Detail + ")"
		}
	}
	return report
}

// Neither probe logs, since they must answer also while the log's reader has stopped and writes to it block.
func (a *API) healthz(w http.ResponseWriter, r *http.Request) {
	report := a.reportFor(r)
	query := r.URL.Query()
	strict := query.Has("strict")
	if value := query.Get("strict"); value != "" {
		var err error
		if strict, err = strconv.ParseBool(value); err != nil {
			respond(w, http.StatusBadRequest, Problem{"strict must be true or false"})
			return
		}
	}
	if query.Has("queue") {
		i, _, err := a.findQueue(report.Queues, query.Get("queue"))
		if err != nil {
			respond(w, http.StatusNotFound, Problem{err.Error()})
			return
		}
		report.Status = report.Queues[i].Status
		report.Queues = report.Queues[i : i+1]
		report.Publish = nil
		strict = true
	}
	respondProbe(w, &report, report.Status == health.OK || report.Status == health.Degraded && !strict)
}

func (a *API) readyz(w http.ResponseWriter, r *http.Request) {
	report := a.reportFor(r)
	respondProbe(w, &report, report.Ready)
}

func respondProbe(w http.ResponseWriter, report *health.Report, pass bool) {
	body := Probe{Status: report.Status, Publish: report.Publish, Queues: make([]health.QueueHealth, len(report.Queues))}
	for i := range report.Queues {
		body.Queues[i] = report.Queues[i].QueueHealth
	}
	status := http.StatusServiceUnavailable
	if pass {
		status = http.StatusOK
	}
	respond(w, status, body)
}

func (a *API) overview(w http.ResponseWriter, r *http.Request) {
	events := a.Journal.PublicEvents
	if a.hasToken(r) {
		events = a.Journal.Events
	}
	report := a.reportFor(r)
	if query := r.URL.Query(); query.Has("queue") {
		i, _, err := a.findQueue(report.Queues, query.Get("queue"))
		if err != nil {
			respond(w, http.StatusNotFound, Problem{err.Error()})
			return
		}
		report.Queues = report.Queues[i : i+1]
	}
	respond(w, http.StatusOK, Overview{
		Report: report, Version: a.Version, Admin: a.isAdminOn(), Config: a.Config(), Events: events(),
		StartedAt: a.StartedAt, DeadChanges: a.DeadLetters.Changes(), PolicyRemedies: risk.RemediesByPolicy(risksIn(&report)),
	})
}

func risksIn(report *health.Report) (risks []health.Risk) {
	for i := range report.Queues {
		risks = append(risks, report.Queues[i].Risks...)
	}
	for i := range report.Publish {
		risks = append(risks, report.Publish[i].Delayed.Risks...)
	}
	return risks
}
