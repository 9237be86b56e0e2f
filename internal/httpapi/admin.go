package httpapi

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/go-chi/chi/v5"
	"golang.org/x/time/rate"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/deadletter"
)

const (
	defaultListLimit = 20
	maxListLimit     = 1000

	// StreamType in Accept asks a replay for a line of progress now and then.
	StreamType = "application/x-ndjson"
)

// PauseResult is the body of a pause or resume.
type PauseResult struct {
	Queue  string `json:"queue"`
	Paused bool   `json:"paused"`
	Note   string `json:"note"`
}

// ReplayResult is the body of a replay, or one line of its stream.
type ReplayResult struct {
	deadletter.Progress
	Done  bool   `json:"done"`
	Error string `json:"error,omitempty"`
}

func (a *API) requireToken(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token := a.AdminToken().Reveal()
		scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		// Hashing first keeps the token's length out of the timing too.
		want, got := sha256.Sum256([]byte(token)), sha256.Sum256([]byte(given))
		switch {
		case token == "":
			respond(w, http.StatusForbidden, Problem{"the admin routes are off; to turn them on, set http.admin_token or http.admin_token_file in the daemon's config"})
		case subtle.ConstantTimeCompare(want[:], got[:]) != 1 || !strings.EqualFold(scheme, "Bearer"):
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
		if err := a.Supervisor.SetPaused(q.Name, paused); err != nil {
			respond(w, http.StatusNotFound, Problem{err.Error()})
			return
		}
		respond(w, http.StatusOK, PauseResult{q.Name, paused, "in this one process, until it ends; other replicas are not affected"})
	}
}

func limitOf(w http.ResponseWriter, r *http.Request, fallback, most int) (int, bool) {
	if !r.URL.Query().Has("limit") {
		return fallback, true
	}
	limit, err := strconv.Atoi(r.URL.Query().Get("limit"))
	if err != nil || limit < 1 || limit > most {
		respond(w, http.StatusBadRequest, Problem{fmt.Sprintf("limit must be a whole number from 1 to %d", most)})
		return 0, false
	}
	return limit, true
}

// allowWrite restarts the write timeout, for routes that wait for the broker.
func allowWrite(w http.ResponseWriter) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeTimeout))
}

func failureStatus(err error) int {
	if errors.Is(err, deadletter.ErrNoDeadQueue) || errors.Is(err, deadletter.ErrBusy) {
		return http.StatusConflict
	}
	return http.StatusBadGateway
}

func (a *API) listDead(w http.ResponseWriter, r *http.Request, q *config.Queue) {
	limit, ok := limitOf(w, r, defaultListLimit, maxListLimit)
	if !ok {
		return
	}
	listing, err := a.DeadLetters.List(r.Context(), q, limit)
	if allowWrite(w); err != nil {
		respond(w, failureStatus(err), Problem{err.Error()})
		return
	}
	respond(w, http.StatusOK, listing)
}

func (a *API) replayDead(w http.ResponseWriter, r *http.Request, q *config.Queue) {
	limit, ok := limitOf(w, r, math.MaxInt32, math.MaxInt32)
	if !ok {
		return
	}
	streaming := false
	writeLine := func(result ReplayResult) {
		w.Header().Set("Content-Type", StreamType)
		streaming = true
		allowWrite(w)
		_ = json.NewEncoder(w).Encode(result) // a client that has gone ends the request's context
		_ = http.NewResponseController(w).Flush()
	}
	wantsStream, pace := strings.Contains(r.Header.Get("Accept"), StreamType), rate.Sometimes{Interval: 250 * time.Millisecond}
	progress, err := a.DeadLetters.Replay(r.Context(), q, limit, func(p deadletter.Progress) {
		if wantsStream {
			pace.Do(func() { writeLine(ReplayResult{Progress: p}) })
		}
	})
	result, status := ReplayResult{Progress: progress, Done: true}, http.StatusOK
	if err != nil {
		result.Error, status = err.Error(), failureStatus(err)
	}
	log := a.Log.With("queue", q.Name, "replayed", progress.Replayed, "of", progress.Total)
	switch {
	case err == nil:
		log.Info("dead letters replayed")
	case r.Context().Err() != nil:
		log.Info("replay interrupted")
	default:
		log.Warn("replay failed", "error", result.Error)
	}
	if streaming {
		writeLine(result)
		return
	}
	allowWrite(w)
	respond(w, status, result)
}
