// Package httpapi serves the probes, the metrics, the status page and the admin routes.
package httpapi

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/fate"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/observe/journal"
	"amqp-supervisor/internal/ops/deadletter"
	"amqp-supervisor/internal/pause"
)

const (
	readTimeout  = 5 * time.Second
	writeTimeout = 10 * time.Second
	idleTimeout  = 2 * time.Minute
)

// Supervisor is what runs the queues.
type Supervisor interface {
	Report() health.Report
	Queue(name string) (*config.Queue, error)
	Pause(name string, command pause.Command) (pause.Result, error)
	Keys(name string) (health.KeysReport, error)
	RetryInPlace(name string, gap time.Duration, isDryRun bool) (released, kept int)
}

// ConfigStatus says how the running config relates to its file.
type ConfigStatus struct {
	LoadedAt     time.Time `json:"loaded_at"`
	Error        string    `json:"error,omitempty"`         // why the file is refused
	NeedsRestart []string  `json:"needs_restart,omitempty"` // changed keys that are not in force
	Warnings     []string  `json:"warnings,omitempty"`
}

// DeadLetters acts on dead queues and wait queues. See deadletter.Service.
type DeadLetters interface {
	List(ctx context.Context, r deadletter.Request, page deadletter.Page, write func(deadletter.Listing)) error
	Summarize(ctx context.Context, r deadletter.Request) (deadletter.Summary, error)
	Export(ctx context.Context, r deadletter.Request, out io.Writer) error

	Count(ctx context.Context, r deadletter.Request) (_ deadletter.Progress, look string, _ error)
	Replay(ctx context.Context, r deadletter.Request, perSecond float64) (deadletter.Progress, error)
	Drop(ctx context.Context, r deadletter.Request) (deadletter.Progress, error)
	Changes() map[string]deadletter.Change
	Retry(ctx context.Context, r deadletter.RetryRequest) (deadletter.Progress, error)

	LargestImport() int
	ReadUpload(in io.Reader, size, firstLine int) (*deadletter.Upload, error)
	Import(ctx context.Context, r deadletter.Request, u *deadletter.Upload) (deadletter.Progress, error)
	ImportDead(ctx context.Context, r deadletter.Request, u *deadletter.Upload, isLastPart bool) (deadletter.Progress, error)
}

// API holds what the routes depend on.
type API struct {
	Version     string
	StartedAt   time.Time
	Supervisor  Supervisor
	DeadLetters DeadLetters
	Fates       *fate.Tracker
	Streams     Streams
	Metrics     http.Handler
	Publish     http.Handler                  // checks tokens of its own
	DueQueue    func(id string) *config.Queue // of a publish target's delayed messages, or nil
	Journal     *journal.Journal
	Config      func() ConfigStatus
	AdminTokens func() map[string]config.Secret // by name; none is empty
	Log         *slog.Logger
}

// Server returns a server with timeouts, so that a slow client cannot hold a connection.
func (a *API) Server() *http.Server {
	return &http.Server{
		Handler: a.routes(), ReadTimeout: readTimeout, WriteTimeout: writeTimeout, IdleTimeout: idleTimeout,
		MaxHeaderBytes: 64 << 10, ErrorLog: slog.NewLogLogger(a.Log.Handler(), slog.LevelDebug),
	}
}

func (a *API) routes() http.Handler {
	r := chi.NewRouter()
	r.Use(routeByEscapedPath, middleware.GetHead,
		middleware.SetHeader("Cache-Control", "no-store"), middleware.SetHeader("X-Content-Type-Options", "nosniff"))
	r.Get("/healthz", a.healthz)
	r.Get("/readyz", a.readyz)
	r.Method(http.MethodGet, "/metrics", a.Metrics)
	r.Method(http.MethodPost, "/publish/*", a.Publish)
	logRefusals := a.newRefusalLog()
	r.With(logRefusals).Get("/api/v1/queues", a.overview)
	r.Route("/api/v1/queues/{name}", func(r chi.Router) {
		r.Use(logRefusals, nameFromQuery, a.requireToken, a.logActions)
		r.Post("/pause", a.withQueue(a.setPaused(true)))
		r.Post("/resume", a.withQueue(a.setPaused(false)))
		r.Get("/keys", a.withQueue(a.listKeys))
		r.Post("/retry", a.withQueue(needingGroup(a.retry)))
		r.Post("/seek", a.withQueue(a.seek))
		r.Get("/dead", a.withDeadQueue(a.listDead))
		r.Get("/dead/summary", a.withDeadQueue(a.summarizeDead))
		r.Get("/dead/export", a.withDeadQueue(a.exportDead))
		r.Post("/dead/export", a.withDeadQueue(a.exportDead))
		r.Post("/dead/replay", a.withDeadQueue(a.replayDead))
		r.Post("/dead/drop", a.withDeadQueue(a.dropDead))
		r.Post("/dead/import", a.withDeadQueue(a.importDead))
	})
	mountPage(r)
	return r
}

// routeByEscapedPath lets a queue's name hold slashes and percent signs. Left alone, chi
// hands some parameters over escaped and others not.
func routeByEscapedPath(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		chi.RouteContext(r.Context()).RoutePath = r.URL.EscapedPath()
		next.ServeHTTP(w, r)
	})
}

// nameFromQuery takes /api/v1/queues/-/…?queue=NAME, for the names . and .., which browsers and proxies remove from a path.
func nameFromQuery(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query, err := url.ParseQuery(r.URL.RawQuery)
		if err == nil && chi.URLParam(r, "name") == "-" && len(query["queue"]) == 1 {
			chi.RouteContext(r.Context()).URLParams.Add("name", url.PathEscape(query.Get("queue")))
			query.Del("queue")
			r.URL.RawQuery = query.Encode()
		}
		next.ServeHTTP(w, r)
	})
}

// Problem is the body of every error.
type Problem struct {
	Error string `json:"error"`
}

func respondBadRequest(w http.ResponseWriter, err error) {
	respond(w, http.StatusBadRequest, Problem{err.Error()})
}

func respond[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has gone
}
