package httpapi

import (
	"fmt"
	"net/http"

	"amqp-supervisor/internal/config"
)

func (a *API) listKeys(w http.ResponseWriter, _ *http.Request, q *config.Queue) {
	if !q.IsFair() {
		respondNoKeys(w, q)
		return
	}
	report, err := a.Supervisor.Keys(q.ID())
	if err != nil {
		respond(w, http.StatusNotFound, Problem{err.Error()})
		return
	}
	respond(w, http.StatusOK, report)
}

func respondNoKeys(w http.ResponseWriter, q *config.Queue) {
	respond(w, http.StatusConflict, Problem{fmt.Sprintf("queue %q has no keys, since its config has no fair_by", q.ID())})
}
