package httpapi

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/url"
	"strings"

	"github.com/go-chi/chi/v5"

	"amqp-supervisor/internal/config"
)

// PauseResult is the body of a pause or resume.
type PauseResult struct {
	Queue  string `json:"queue"`
	Paused bool   `json:"paused"`
	Note   string `json:"note"`
}

const adminRoutesOff = "the admin routes are off; to turn them on, set http.admin_token or http.admin_token_file in the daemon's config"

// hasToken reports whether a request carries the admin token.
func (a *API) hasToken(r *http.Request) bool {
	token := a.AdminToken().Reveal()
	scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	// Hashes are compared, so that the time taken does not give away the token's length either.
	want := sha256.Sum256([]byte(token))
	got := sha256.Sum256([]byte(given))
	return token != "" && strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(want[:], got[:]) == 1
}

func (a *API) requireToken(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case a.AdminToken() == "":
			respond(w, http.StatusForbidden, Problem{adminRoutesOff})
		case !a.hasToken(r):
			w.Header().Set("WWW-Authenticate", "Bearer")
			respond(w, http.StatusUnauthorized, Problem{"the admin token is missing or wrong; send Authorization: Bearer TOKEN"})
		default:
			next.ServeHTTP(w, r)
		}
	})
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
