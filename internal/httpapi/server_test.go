package httpapi

import (
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pause"
	"amqp-supervisor/test/expect"
)

// adminRoutes come from the router, so that a new route counts as one unless it is listed here as public.
func adminRoutes(f *fixture) (routes []string) {
	public := map[string]bool{
		"GET /healthz": true, "GET /readyz": true, "GET /metrics": true, "GET /api/v1/queues": true,
		"GET /": true, "GET /page/{file}": true, "GET /page/dead/{file}": true, "GET /page/keys/{file}": true,
	}
	err := chi.Walk(f.api.routes().(chi.Routes), func(method, path string, _ http.Handler, _ ...func(http.Handler) http.Handler) error {
		if route := method + " " + path; !public[route] {
			routes = append(routes, strings.ReplaceAll(route, "{name}", "orders"))
		}
		return nil
	})
	if err != nil || len(routes) == 0 {
		f.t.Fatalf("found the routes %q, and the error %v", routes, err)
	}
	return routes
}

func TestEveryAdminRouteNeedsTheToken(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		for _, route := range adminRoutes(f) {
			for _, header := range []string{"", "Bearer", "Bearer wrong", "Bearer " + token + "x", "Basic " + token, token} {
				got := f.callWith(route, "Authorization", header)
				expect.Equal(t, got.status, http.StatusUnauthorized)
				expect.Equal(t, got.header.Get("WWW-Authenticate"), "Bearer")
			}
		}
		expect.Equal(t, f.letters.calls, nil)
		expect.Equal(t, f.queues.paused, nil)
		expect.Equal(t, f.callWith("POST "+orders+"/pause", "Authorization", "bearer "+token).status, http.StatusOK)
	})
}

func TestAdminRoutesAreOffWhileTheConfigHasNoToken(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		f.token = ""
		for _, route := range adminRoutes(f) {
			got := f.callWith(route, "Authorization", "Bearer ")
			expect.Equal(t, got.status, http.StatusForbidden)
			expect.Contains(t, got.body, "set http.admin_token")
		}
		expect.Equal(t, decode[Overview](t, f.call("GET /api/v1/queues").body).Admin, false)
	})
}

func TestUnknownQueueIsNotFound(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		for _, route := range adminRoutes(f) {
			got := f.call(strings.Replace(route, "orders", "other", 1))
			expect.Equal(t, got.status, http.StatusNotFound)
			expect.Equal(t, decode[Problem](t, got.body).Error, "no such queue")
		}
	})
}

func TestValuesFromMessagesShowOnlyWithTheToken(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		const address = "ann@example.com"
		f.queues.changeOrders(func(q *health.QueueReport) {
			q.Reason = "one key waits"
			q.Detail = address
		})
		f.api.Log.Warn("a key is held up", "key", address)
		for _, route := range []string{"GET /healthz", "GET /healthz?queue=orders", "GET /readyz", "GET /api/v1/queues"} {
			expect.Contains(t, f.call(route).body, "one key waits ("+address+")")
			for _, header := range []string{"", "Bearer wrong"} {
				got := f.callWith(route, "Authorization", header)
				expect.Equal(t, got.status, http.StatusOK)
				expect.Contains(t, got.body, "one key waits")
				expect.Lacks(t, got.body, address)
			}
		}
		expect.Contains(t, f.call("GET /api/v1/queues").body, "key: "+address)
		f.token = ""
		expect.Lacks(t, f.callWith("GET /api/v1/queues", "Authorization", "Bearer ").body, address)
	})
}

func TestProbes(t *testing.T) {
	for _, c := range []struct {
		status health.Status
		ready  bool
		path   string
		want   int
	}{
		{health.OK, true, "/healthz?strict", 200},
		{health.Degraded, true, "/healthz", 200},
		{health.Degraded, true, "/healthz?strict", 503},
		{health.Degraded, true, "/healthz?strict=true", 503},
		{health.Degraded, true, "/healthz?strict=false", 200},
		{health.OK, true, "/healthz?strict=maybe", 400},
		{health.Failed, true, "/healthz", 503},
		{health.Failed, true, "/healthz?queue=orders", 200},
		{health.Degraded, true, "/healthz?queue=mail", 503},
		{health.OK, true, "/healthz?queue=other", 404},
		{health.Failed, true, "/readyz", 200},
		{health.OK, false, "/readyz", 503},
	} {
		withServer(t, func(t *testing.T, f *fixture) {
			f.queues.report.Status = c.status
			f.queues.report.Ready = c.ready
			f.queues.add("mail", health.Degraded)
			for _, method := range []string{"GET ", "HEAD "} {
				if got := f.callWithoutToken(method + c.path); got.status != c.want {
					t.Errorf("%s%+v answers %d %s", method, c, got.status, got.body)
				}
			}
			expect.Equal(t, len(f.api.Journal.Events()), 0)
		})
	}
}

func TestPublicRoutes(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		overview := decode[Overview](t, f.callWithoutToken("GET /api/v1/queues").body)
		expect.Equal(t, overview.Version, "1.2.3")
		expect.Equal(t, overview.Admin, true)
		expect.Equal(t, overview.Config.NeedsRestart, []string{"http.listen"})
		expect.Equal(t, overview.Queues[0].Name, "orders")
		expect.Equal(t, f.callWithoutToken("GET /metrics").body, "supervisor_up 1")

		index := f.callWithoutToken("GET /")
		expect.Contains(t, index.header.Get("Content-Security-Policy"), "default-src 'none'; script-src 'self';", "data:; connect-src 'self'")
		expect.Equal(t, index.header.Get("Cache-Control"), "no-store")
		expect.Equal(t, index.header.Get("X-Content-Type-Options"), "nosniff")
	})
}

func TestOverviewOfOneQueueAnswersWhateverItsStatus(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		f.queues.add("mail", health.Failed)
		f.queues.add("orders@home", health.OK)
		for asked, want := range map[string]string{"mail": "mail", "mail@home": "mail", "orders@home": "orders@home"} {
			got := f.callWithoutToken("GET /api/v1/queues?queue=" + url.QueryEscape(asked))
			expect.Equal(t, got.status, http.StatusOK)
			queues := decode[Overview](t, got.body).Queues
			expect.Equal(t, len(queues), 1)
			expect.Equal(t, queues[0].Name, want)
		}
		expect.Equal(t, f.callWithoutToken("GET /api/v1/queues?queue=mail@away").status, http.StatusNotFound)
	})
}

func TestEveryFileOfThePageIsServedAndNoFolderIsListed(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		err := fs.WalkDir(page, "page", func(path string, entry fs.DirEntry, err error) error {
			switch {
			case entry.IsDir():
				expect.Equal(t, f.callWithoutToken("GET /"+path+"/").status, http.StatusNotFound)
			case path != "page/index.html":
				text, _ := page.ReadFile(path)
				if f.callWithoutToken("GET /"+path).body != string(text) {
					t.Errorf("%s is not served", path)
				}
			}
			return err
		})
		expect.Equal(t, err, nil)
	})
}

func TestPauseAndResumeReachAQueueOfAnyName(t *testing.T) {
	for _, name := range []string{"mail", "a/b", "100%", "a%2Fb", "a b+c", "q@shop/eu", "what?#", "größe", ".."} {
		withServer(t, func(t *testing.T, f *fixture) {
			f.queues.add(name, health.OK)
			path := "/api/v1/queues/" + url.PathEscape(name)
			expect.Equal(t, f.call("GET "+path+"/pause").status, http.StatusMethodNotAllowed)
			result := decode[PauseResult](t, f.call("POST "+path+"/pause").body)
			expect.Equal(t, result.Queue, name)
			expect.Equal(t, result.Paused, true)
			expect.Equal(t, decode[PauseResult](t, f.call("POST "+path+"/resume").body).Paused, false)
			expect.Equal(t, f.queues.paused, []string{name + " true", name + " false"})
		})
	}
}

func TestPauseTakesAReasonAndAKey(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		const path = "POST /api/v1/queues/orders/pause?"
		expect.Equal(t, f.call(path+"key=acme").status, http.StatusConflict)
		f.queues.changeOrders(func(q *health.QueueReport) { q.FairBy = "routing_key" })
		for _, bad := range []string{"kye=acme", "local=perhaps", "key=%ff", "key=a&key=b", "reason=" + strings.Repeat("x", 501)} {
			expect.Equal(t, f.call(path+bad).status, http.StatusBadRequest)
		}
		expect.Equal(t, len(f.queues.paused), 0)

		f.call(path + "key=&local=true&reason=a+deploy")
		expect.Equal(t, f.queues.lastPause, pause.Command{Paused: true, Key: new(""), By: "admin", Reason: "a deploy", Local: true})
		f.call(path)
		expect.Equal(t, f.queues.lastPause, pause.Command{Paused: true, By: "admin"})
	})
}

func TestClientThatNeverFinishesItsRequestIsCutOff(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		conn, err := f.client.Transport.(*http.Transport).DialContext(t.Context(), "tcp", "daemon:80")
		expect.Equal(t, err, nil)
		defer conn.Close()
		began := time.Now()
		_, err = io.WriteString(conn, "GET /healthz HTTP/1.1\r\n")
		expect.Equal(t, err, nil)
		_, err = io.ReadAll(conn)
		expect.Equal(t, err, nil)
		expect.Equal(t, time.Since(began), readTimeout)
	})
}
