package management

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"amqp-supervisor/internal/rabbit/definitions"
	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/memnet"
	"amqp-supervisor/test/rig"
)

func serve(t *testing.T) *fakeAPI {
	api := newFakeAPI()
	memnet.ServeDefault(t, api)
	return api
}

func expectWholeReading(t *testing.T, r *Reading) {
	t.Helper()
	var policies []string
	for _, p := range r.Policies {
		policies = append(policies, p.Name)
	}
	expect.Equal(t, policies, []string{"ttl", "cap"})
	expect.Equal(t, r.Queues, map[string]definitions.Queue{"q": {Name: "q", Type: definitions.Quorum}})
	expect.Equal(t, r.Returning, map[string]int{"q": 2})
	expect.Equal(t, r.DefaultType, definitions.Quorum)
	expect.Equal(t, r.MaxQueues, 50)
	expect.Equal(t, r.Consumers, map[string]bool{"on": true, "standby": false})
}

func TestReadingHasOnlyItsOwnVirtualHostAndOnlyReads(t *testing.T) {
	api := serve(t)
	expectWholeReading(t, rig.Must(readOnce(t, parse(t, configured, "{name: q}")))(t))
	expect.Equal(t, api.requests(), []string{
		"GET rabbit.test/api/policies/%2F", "GET rabbit.test/api/operator-policies/%2F", "GET rabbit.test/api/queues/%2F",
		"GET rabbit.test/api/vhosts", "GET rabbit.test/api/vhost-limits/%2F", "GET rabbit.test/api/consumers/%2F",
	})
}

func TestLongListingIsReadWholeInOneRequest(t *testing.T) {
	api := serve(t)
	var queues strings.Builder
	for i := range 2000 {
		fmt.Fprintf(&queues, `,{"vhost":"/","name":"more%d"}`, i)
	}
	api.listings["queues"] += queues.String()
	expect.Equal(t, len(rig.Must(readOnce(t, parse(t, configured, "{name: q}")))(t).Queues), 2001)
	expect.Equal(t, strings.Count(fmt.Sprint(api.requests()), "/queues"), 1)
}

func TestProxyThatDecodesTheSlashOfAVirtualHost(t *testing.T) {
	for name, respond := range map[string]http.HandlerFunc{"404": status(404), "nothing": body("[]"), "one entry": body(`{"name":"x"}`)} {
		t.Run(name, func(t *testing.T) {
			serve(t).answer("%2F", respond)
			expectWholeReading(t, rig.Must(readOnce(t, parse(t, configured, "{name: q}")))(t))
		})
	}
}

func TestAddressMayHaveAPathPrefix(t *testing.T) {
	for path, want := range map[string]string{
		"/": "/api/", "/api": "/api/", "/api/": "/api/", "/mq/": "/mq/api/", "/mq/api": "/mq/api/", "/team%2Fmq": "/team%2Fmq/api/",
	} {
		api := serve(t)
		rig.Must(readOnce(t, parse(t, "management: {url: 'http://rabbit.test"+path+"'}", "{name: q}")))(t)
		expect.Equal(t, api.requests()[0], "GET rabbit.test"+want+"policies/%2F")
	}
}

func TestRoutesAreReadOnlyWhereThereMayBeADeadLetterExchange(t *testing.T) {
	const arguments = `"arguments":{"x-dead-letter-exchange":"dlx"}}`
	for name, c := range map[string]struct {
		configured, listing, entry string
		want                       bool
	}{
		"nowhere":          {"{name: q}", "queues", `{"vhost":"/","name":"other",` + arguments, false},
		"in the config":    {"{name: q, arguments: {x-dead-letter-exchange: dlx}}", "queues", `{"vhost":"/","name":"other"}`, true},
		"on the broker":    {"{name: found}", "queues", `{"vhost":"/","name":"found",` + arguments, true},
		"on a dead queue":  {"{name: q}", "queues", `{"vhost":"/","name":"q.dead",` + arguments, true},
		"through a policy": {"{name: q}", "policies", `{"vhost":"/","name":"p","pattern":"q","definition":{"dead-letter-exchange":"dlx"}}`, true},
	} {
		t.Run(name, func(t *testing.T) {
			serve(t).listings[c.listing] = newFakeAPI().listings[c.listing] + "," + c.entry
			expect.Equal(t, rig.Must(readOnce(t, parse(t, configured, c.configured)))(t).SurelyRoutes("dlx", "k"), c.want)
		})
	}
}

func TestEmptyVirtualHostIsToldFromOneThatIsHidden(t *testing.T) {
	serve(t)
	expect.Equal(t, len(rig.Must(readOnce(t, parse(t, configured, "{name: q, vhost: empty}")))(t).Queues), 0)
	_, err := readOnce(t, parse(t, configured, "{name: q, vhost: hidden}"))
	expect.Contains(t, fmt.Sprint(err), `it lists nothing in the virtual host "hidden"`)
}

func TestReadingFailsWithoutAListingThatItNeeds(t *testing.T) {
	for _, c := range []struct {
		respond   http.HandlerFunc
		want      string
		isRefusal bool
	}{
		{status(401), "answers 401; check the login", true},
		{status(404), "%2F answers 404; check broker.management.url", true},
		{status(503), "answers 503", true},
		{body("<html>Log in</html>"), "does not answer as the management API would", false},
		{body(""), "does not answer as the management API would", false},
		{body(`{"items":[],"page":1,"page_count":3}`), "it is not a list", false},
		{body(`[{"name":"a"}`), "does not answer as the management API would", false},
		{body(`[{"name":"a"},`), "does not answer as the management API would", false},
		{body(`[{"vhost":5}]`), "does not answer as the management API would", false},
		{func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, "EOF", false},
	} {
		for _, listing := range []string{"policies", "operator-policies", "queues", "exchanges", "bindings"} {
			serve(t).answer("/api/"+listing, c.respond)
			cfg := parse(t, "management: {url: 'http://ann:hunter2@rabbit.test'}", "{name: q, arguments: {x-dead-letter-exchange: dlx}}")
			reading, err := readOnce(t, cfg)
			expect.Equal(t, reading, nil)
			expect.Contains(t, fmt.Sprint(err), "http://rabbit.test: ", c.want)
			expect.Lacks(t, fmt.Sprint(err), "hunter2")
			expect.Equal(t, IsRefusal(err), c.isRefusal)
		}
	}
}

func TestConsumersAreUnknownUnlessTheirListingIsWhole(t *testing.T) {
	for _, respond := range []http.HandlerFunc{status(400), body(`[{"consumer_tag":"on","active":true}`)} {
		serve(t).answer("/consumers", respond)
		reading := rig.Must(readOnce(t, parse(t, configured, "{name: q}")))(t)
		expect.Equal(t, reading.Consumers, nil)
		expect.Equal(t, len(reading.Policies), 2)
	}
}

func TestReadingGivesUpOnAnAPIThatHangs(t *testing.T) {
	halfway := func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, `[{"name":"a"},`)
		w.(http.Flusher).Flush()
		hang(w, r)
	}
	for _, respond := range []http.HandlerFunc{hang, halfway} {
		synctest.Test(t, func(t *testing.T) {
			serve(t).answer("/queues", respond)
			began := time.Now()
			_, err := readOnce(t, parse(t, configured, "{name: q}"))
			expect.Equal(t, fmt.Sprint(err), "http://rabbit.test: no answer within 20s")
			expect.Equal(t, time.Since(began), readTimeout)
		})
	}
}

func basic(login string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(login)) }

var jwt = base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + ".e30.signature"

func TestLoginForms(t *testing.T) {
	const node = "urls: ['amqp://app:pw@rabbit.test'], "
	for broker, want := range map[string]string{
		configured:        basic("guest:guest"),
		node + configured: basic("app:pw"),
		node + "username: own, password: 'p@ss:w/rd', " + configured:                            basic("own:p@ss:w/rd"),
		node + "management: {url: 'http://ann:hers@rabbit.test'}":                               basic("ann:hers"),
		node + "management: {url: 'http://ann:hers@rabbit.test', username: bob, password: his}": basic("bob:his"),
		node + "password: not.a.token, " + configured:                                           basic("app:not.a.token"),
		node + "password: " + jwt + ", " + configured:                                           "Bearer " + jwt,
		"urls: ['amqp://:opaque@rabbit.test'], " + configured:                                   "Bearer opaque",
	} {
		api := serve(t)
		rig.Must(readOnce(t, parse(t, broker, "{name: q}")))(t)
		expect.Equal(t, api.takeLogins(), []string{want})
	}
}

func TestRefusedTokenIsTriedAsAPasswordOnce(t *testing.T) {
	api := serve(t)
	api.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		_, _, isBasic := r.BasicAuth()
		if !isBasic {
			w.WriteHeader(http.StatusUnauthorized)
		}
		return !isBasic
	}
	cfg := parse(t, "password: "+jwt+", "+configured, "{name: q}")
	expectWholeReading(t, rig.Must(readOnce(t, cfg))(t))
	expect.Equal(t, api.takeLogins(), []string{"Bearer " + jwt, basic("guest:" + jwt)})

	api.answer("", status(http.StatusUnauthorized))
	before := len(api.requests())
	_, err := readOnce(t, cfg)
	expect.Equal(t, statusOf(err), http.StatusUnauthorized)
	expect.Equal(t, len(api.requests())-before, 2)
}

func TestPasswordFileIsReadAnewForEachReading(t *testing.T) {
	fake := serve(t)
	file := filepath.Join(t.TempDir(), "password")
	rig.Check(t, os.WriteFile(file, []byte("first\n"), 0o600))
	api := New(&parse(t, "management: {url: 'http://rabbit.test', password_file: '"+file+"'}", "{name: q}").Broker)
	rig.Must(api.Read(t.Context(), "/", nil))(t)
	rig.Check(t, os.WriteFile(file, []byte("second\n"), 0o600))
	rig.Must(api.Read(t.Context(), "/", nil))(t)
	expect.Equal(t, fake.takeLogins(), []string{basic("guest:first"), basic("guest:second")})

	rig.Check(t, os.Remove(file))
	_, err := api.Read(t.Context(), "/", nil)
	expect.Contains(t, fmt.Sprint(err), "password_file")
}

func TestHTTPSTrustsOnlyTheConfiguredAuthority(t *testing.T) {
	authority := rig.NewCertificate(t, "authority", nil)
	server := httptest.NewUnstartedServer(newFakeAPI())
	server.TLS = &tls.Config{Certificates: []tls.Certificate{rig.NewCertificate(t, "rabbit", authority).Certificate}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	trusting := func(ca *rig.Certificate) (*Reading, error) {
		return readOnce(t, parse(t, fmt.Sprintf("management: {url: %q, tls: {ca_file: %q}}", server.URL, ca.CertFile), "{name: q}"))
	}
	expectWholeReading(t, rig.Must(trusting(authority))(t))
	_, err := trusting(rig.NewCertificate(t, "stranger", nil))
	expect.Contains(t, fmt.Sprint(err), "unknown authority")
}

func TestNextNodeIsTriedAndThenAskedFirst(t *testing.T) {
	fake := newFakeAPI()
	first, second := rig.OwnLoopback(), rig.OwnLoopback()
	for _, host := range []string{first, second} {
		rig.Serve(t, rig.Listen(t, host+":15672"), fake)
	}
	fake.answer(first+":", status(http.StatusServiceUnavailable))
	api := New(&parse(t, fmt.Sprintf("urls: ['amqp://%s', 'amqp://%s']", first, second), "{name: q}").Broker)
	expect.Equal(t, api.IsDefault(), true)
	for range 2 {
		expectWholeReading(t, rig.Must(api.Read(t.Context(), "/", nil))(t))
	}
	expect.Equal(t, strings.Count(fmt.Sprint(fake.requests()), first+":"), 1)
}
