package httpapi

import (
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-chi/chi/v5"
	"golang.org/x/time/rate"
)

const longestLoggedText = 256

func shorten(text string) string { return text[:min(len(text), longestLoggedText)] }

// logActions says who asks for each change to a queue. It does so beforehand, so that an action
// which a crash cuts short is on record too.
func (a *API) logActions(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			queue, _ := url.PathUnescape(chi.URLParam(r, "name")) // the server has refused bad escapes
			action := strings.TrimPrefix(chi.RouteContext(r.Context()).RoutePath, "/")
			a.Log.Info("action requested", "queue", shorten(queue), "action", shorten(action), "by", actor(r),
				"client", r.RemoteAddr, "parameters", shorten(r.URL.RawQuery))
		}
		next.ServeHTTP(w, r)
	})
}

// newRefusalLog returns middleware that logs wrong tokens, a few at a time. Each line counts those since the last.
func (a *API) newRefusalLog() func(http.Handler) http.Handler {
	lines := rate.NewLimiter(rate.Every(time.Minute), 5)
	var refused atomic.Int64
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if _, isGiven := bearerToken(r); isGiven && !a.hasToken(r) {
				refused.Add(1)
				if lines.Allow() {
					a.Log.Warn("admin token refused", "client", r.RemoteAddr, "path", shorten(r.URL.Path), "count", refused.Swap(0))
				}
			}
			next.ServeHTTP(w, r)
		})
	}
}
