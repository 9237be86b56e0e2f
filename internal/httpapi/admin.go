package httpapi

import (
	"net/http"
	"net/url"

	"github.com/go-chi/chi/v5"

	"amqp-supervisor/internal/config"
)

// PauseResult is the body of a pause or resume.
type PauseResult struct {
	Queue  string `json:"queue"`
	Paused bool   `json:"paused"`
	Note   string `json:"note"`
}

type queueHandler func(http.ResponseWriter, *http.Request, *config.Queue)

func (a *API) withQueue(handle queueHandler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		name, _ := url.PathUnescape(chi.URLParam(r, "name")) // the server has refused bad escapes
		q, err := a.Supervisor.Queue(name)
		if err != nil {
			respond(w, http.StatusNotFound, Problem{err.Error()})
			return
		}
		handle(w, r, q)
	}
}

func (a *API) setPaused(paused bool) queueHandler {
	return func(w http.ResponseWriter, _ *http.Request, q *config.Queue) {
		if err := a.Supervisor.SetPaused(q.ID(), paused); err != nil {
			respond(w, http.StatusNotFound, Problem{err.Error()})
			return
		}
		respond(w, http.StatusOK, PauseResult{q.ID(), paused, "in this one process, until it ends; other replicas are not affected"})
	}
}
