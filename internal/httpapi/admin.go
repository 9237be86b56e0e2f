package httpapi

import (
	"net/http"
	"net/url"

	"github.com/go-chi/chi/v5"

	"amqp-supervisor/internal/config"
)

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
