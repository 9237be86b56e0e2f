package httpapi

import (
	"fmt"
	"net/http"
	"net/url"

	"github.com/go-chi/chi/v5"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/health"
)

type queueHandler func(http.ResponseWriter, *http.Request, *config.Queue)

func (a *API) withQueue(handle queueHandler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		name, _ := url.PathUnescape(chi.URLParam(r, "name")) // the server has refused bad escapes
		q, err := a.Supervisor.Queue(name)
		if err != nil {
			_, q, err = a.findQueue(a.Supervisor.Report().Queues, name)
		}
		if err != nil {
			respond(w, http.StatusNotFound, Problem{err.Error()})
			return
		}
		handle(w, r, q)
	}
}

// needingGroup is for routes that use wait and dead queues, which a stream has only with a group.
func needingGroup(handle queueHandler) queueHandler {
	return func(w http.ResponseWriter, r *http.Request, q *config.Queue) {
		if q.LacksGroup() {
			respond(w, http.StatusConflict, Problem{fmt.Sprintf("stream %q has no stream.group yet, and so no retries or dead letters", q.ID())})
			return
		}
		handle(w, r, q)
	}
}

// findQueue gives the index and the settings of the queue that a user means by name.
func (a *API) findQueue(reports []health.QueueReport, name string) (int, *config.Queue, error) {
	var queues []*config.Queue
	var indexes []int
	for i := range reports {
		// A reload may have removed it since the report.
		if q, err := a.Supervisor.Queue(reports[i].Name); err == nil {
			queues = append(queues, q)
			indexes = append(indexes, i)
		}
	}
	found, err := config.FindQueue(queues, name)
	if err != nil {
		return 0, nil, err
	}
	return indexes[found], queues[found], nil
}
