package httpapi

import (
	"net/http"
	"net/url"

	"github.com/go-chi/chi/v5"

	"amqp-supervisor/internal/observe/health"
)

// withDeadQueue is withQueue, but also knows the due queues of publish targets, which have dead letters too.
func (a *API) withDeadQueue(handle queueHandler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		name, _ := url.PathUnescape(chi.URLParam(r, "name")) // the server has refused bad escapes
		if due := a.DueQueue(name); due != nil {
			handle(w, r, due)
			return
		}
		a.withQueue(needingGroup(handle))(w, r)
	}
}

// dueQueueReport has as much of a due queue as the fate of a replay needs.
func dueQueueReport(targets []health.TargetReport, id string) (report health.QueueReport) {
	for i := range targets {
		if delayed := &targets[i].Delayed; delayed.Queue == id {
			report.State = delayed.Verdict.State
			report.Reason = delayed.Verdict.Reason
		}
	}
	return report
}
