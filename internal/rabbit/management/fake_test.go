package management

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/test/rig"
)

// fakeAPI answers each listing with all its entries, whichever virtual host is asked for.
type fakeAPI struct {
	mu       sync.Mutex
	listings map[string]string
	// intercept may answer in its place, and then returns true.
	intercept func(http.ResponseWriter, *http.Request) bool
	paths     []string
	logins    []string
}

func newFakeAPI() *fakeAPI {
	return &fakeAPI{listings: map[string]string{
		"policies": `{"vhost":"/","name":"ttl","pattern":".*","apply-to":"queues","definition":{"message-ttl":5}},
			{"vhost":"shop","name":"theirs","pattern":".*","definition":{"dead-letter-exchange":"x"}}`,
		"operator-policies": `{"vhost":"/","name":"cap","pattern":".*","apply-to":"queues","definition":{"max-length":9}}`,
		"queues":            `{"vhost":"/","name":"q","type":"quorum","messages_dlx":2}, {"vhost":"shop","name":"r","type":"classic"}`,
		"exchanges":         `{"vhost":"/","name":"dlx","type":"direct"}, {"vhost":"empty","name":"amq.direct","type":"direct"}`,
		"bindings":          `{"vhost":"/","source":"dlx","destination":"q","destination_type":"queue","routing_key":"k"}`,
		"vhosts":            `{"name":"/","default_queue_type":"quorum"}, {"name":"shop","default_queue_type":"stream"}`,
		"vhost-limits":      `{"vhost":"/","value":{"max-queues":50}}, {"vhost":"shop","value":{"max-queues":1}}`,
		"consumers": `{"queue":{"vhost":"/"},"consumer_tag":"on","active":true}, {"queue":{"vhost":"/"},"consumer_tag":"standby"},
			{"queue":{"vhost":"shop"},"consumer_tag":"theirs","active":true}`,
	}}
}

func (f *fakeAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f.mu.Lock()
	f.paths = append(f.paths, r.Method+" "+r.Host+r.URL.EscapedPath())
	f.logins = append(f.logins, r.Header.Get("Authorization"))
	intercept := f.intercept
	f.mu.Unlock()
	if intercept == nil || !intercept(w, r) {
		fmt.Fprintf(w, "[%s]", f.listings[listingOf(r.URL)])
	}
}

func listingOf(u *url.URL) string {
	_, rest, _ := strings.Cut(u.Path, "/api/")
	name, _, _ := strings.Cut(rest, "/")
	return name
}

// answer has respond answer the requests whose escaped URL contains part.
func (f *fakeAPI) answer(part string, respond http.HandlerFunc) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		matches := strings.Contains(r.Host+r.URL.EscapedPath(), part)
		if matches {
			respond(w, r)
		}
		return matches
	}
}

func (f *fakeAPI) mend() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.intercept = nil
}

func (f *fakeAPI) requests() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.paths)
}

// takeLogins gives the Authorization headers since its last call, without repeats.
func (f *fakeAPI) takeLogins() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	logins := slices.Compact(f.logins)
	f.logins = nil
	return logins
}

func status(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
}

func body(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, text) }
}

func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

const configured = "management: {url: 'http://rabbit.test'}"

// parse takes the keys of the broker section, and the entries of queues.
func parse(t *testing.T, broker, queues string) *config.Config {
	t.Helper()
	text := fmt.Sprintf("broker: {%s}\ndefaults: {handler: {url: 'http://h'}}\nqueues: [%s]", broker, queues)
	return rig.Must(config.Parse([]byte(text), nil))(t)
}

func readOnce(t *testing.T, cfg *config.Config) (*Reading, error) {
	vhost := cfg.Queues[0].VHost
	return New(&cfg.Broker).Read(t.Context(), vhost, cfg.QueuesByVHost()[vhost])
}
