package main

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/httpapi"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/rig"
)

var adminCommands = []string{
	"pause q", "resume q", "keys q", "dead list q", "dead summary q", "dead export q", "dead replay q", "dead drop q --all --yes", "dead import q -",
}

func TestRefusalExitsWith1AndSaysWhy(t *testing.T) {
	for want, respond := range map[string]http.HandlerFunc{
		"set SUPERVISOR_ADMIN_TOKEN": answer(401, `{"error":"the admin token is missing or wrong"}`),
		`no queue \x1b[2J`:           answer(404, `{"error":"no queue \u001b[2J"}`),
		"the daemon answers 502":     answer(502, "<html>Bad Gateway</html>"),
		"cannot reach the daemon":    breakOff(),
	} {
		startDaemon(t, respond)
		for _, line := range adminCommands {
			got := supervisorReading(strings.NewReader(letterLine), line)
			got.expectFailure(t, exitFailed, want)
			expect.Equal(t, got.out, "")
		}
	}
}

func TestAnotherServerAtTheAddressIsNoSuccess(t *testing.T) {
	startDaemon(t, ok("<html>Welcome</html>"))
	for _, line := range append([]string{"status", "status --json"}, adminCommands...) {
		t.Run(line, func(t *testing.T) {
			got := supervisorReading(strings.NewReader(letterLine), line)
			got.expectFailure(t, exitFailed, "the answer is not the daemon's")
			expect.Equal(t, got.out, "")
		})
	}
}

func TestTokenComesFromTheEnvironment(t *testing.T) {
	daemon := startDaemon(t, ok(`{"queue":"a/b@c","paused":true,"note":"for now"}`))
	t.Setenv("SUPERVISOR_ADMIN_TOKEN", "s3cret\n")
	expect.Equal(t, supervisor("pause a/b@c --addr daemon:8080/"), outcome{out: "a/b@c is paused for now.\n"})
	expect.Equal(t, daemon.seen().header.Get("Authorization"), "Bearer s3cret")
	t.Setenv("SUPERVISOR_ADMIN_TOKEN", "")
	supervisor("resume a/b@c --key a&b --reason mended --local").expectSuccess(t, "a/b@c is")
	expect.Equal(t, daemon.seen().header.Values("Authorization"), nil)
	expect.Equal(t, daemon.seen().requests, []string{"POST /a%2Fb@c/pause", "POST /a%2Fb@c/resume?key=a%26b&local=true&reason=mended"})
}

func TestHealthcheck(t *testing.T) {
	daemon := startDaemon(t, ok(`{"status":"degraded"}`), answer(503, `{"status":"failed"}`))
	expect.Equal(t, supervisor("healthcheck"), outcome{out: "degraded\n"})
	supervisor("healthcheck").expectFailure(t, exitFailed, "/healthz answers 503 failed")
	expect.Equal(t, daemon.seen().requests[0], "GET /healthz")
}

func TestCommandsGiveUpOnADaemonThatHangs(t *testing.T) {
	for line, want := range map[string]time.Duration{
		"healthcheck": shortTimeout, "status": shortTimeout, "pause q --addr a --addr b": shortTimeout, "dead list q": longestSilence,
	} {
		synctest.Test(t, func(t *testing.T) {
			startDaemon(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
			began := time.Now()
			supervisor(line).expectFailure(t, exitFailed, "cannot reach the daemon")
			expect.Equal(t, time.Since(began), want)
		})
	}
}

func TestStatusPutsTheWorstQueueFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		minuteAgo := time.Now().Add(-time.Minute)
		risk := health.Risk{Queue: "shared.dead", Loses: true, Effect: "it expires", Remedy: "clear the policy"}
		overview := httpapi.Overview{Config: httpapi.ConfigStatus{Error: "first\n  second", NeedsRestart: []string{"http.listen"}}}
		overview.Status = health.Failed
		overview.Broker = health.BrokerReport{Connections: 2, Policies: health.PolicyCheck{Configured: true, Error: "401"}}
		overview.Queues = []health.QueueReport{{
			QueueHealth: health.QueueHealth{Name: "mail", State: health.Flowing, Reason: "fine", Since: minuteAgo, Backlog: new(3), InFlight: 2},
			Status:      health.OK, Dead: new(0), SetAside: 2, Risks: []health.Risk{risk},
			Waiting: new(5), WaitingByDelay: []health.WaitingFor{{Delay: "2s", Messages: 1}, {Delay: "30s"}, {Delay: "5m", Messages: 4}},
			Window:    health.Window{Auto: true, Size: 12, Ceiling: 256, Reason: "it keeps up", ChangedAt: minuteAgo},
			Addresses: []delivery.Address{{Address: "10.0.0.1", InFlight: 2}, {Address: "10.0.0.2", LeftOut: true, Reason: "refused"}},
		}, {
			QueueHealth: health.QueueHealth{Name: "orders", State: health.Stalled, Reason: "a\tb\x1b", Since: minuteAgo},
			Status:      health.Failed, Risks: []health.Risk{risk},
		}}
		text := string(rig.Must(json.Marshal(overview))(t))
		startDaemon(t, ok(text))
		expect.Equal(t, supervisor("status --json"), outcome{out: text + "\n"})
		expect.Equal(t, supervisor("status"), outcome{out: `status: failed, broker connections: 2
policies: cannot be checked: 401
reload failed: first
reload failed: second
needs a restart: http.listen

QUEUE   STATE    FOR   BACKLOG  IN FLIGHT  WAITING  DEAD  REASON
orders  stalled  1m0s  -        0          -        -     a\tb\x1b
mail    flowing  1m0s  3        2          5        0     fine

mail: waiting 1 for 2s, 4 for 5m

mail: fair_by has set aside 2 of the backlog

mail: window 12 of 256, it keeps up (1m0s ago)
mail: address 10.0.0.1 is in use, 2 in flight
mail: address 10.0.0.2 is left out: refused

risk of loss: ` + risk.String() + `
  remedy: clear the policy
`})
	})
}

func TestReplicaThatFailsIsNamedAndHidesNoOther(t *testing.T) {
	const answer = `{"queue":"q","status":"ok","paused":true,"note":"for now"}`
	daemon := startDaemon(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Host == "bad" {
			w.WriteHeader(http.StatusBadGateway)
		}
		fmt.Fprint(w, answer)
	})
	const addrs = " --addr good --addr ann:hunter2@bad --addr http://good"
	got := supervisor("pause q" + addrs)
	got.expectFailure(t, exitFailed, "1 of 2 replicas failed", "http://ann:xxxxx@bad: the daemon answers 502")
	expect.Equal(t, got.out, "http://good: q is paused for now.\n")
	expect.Equal(t, len(daemon.seen().requests), 2)

	expect.Contains(t, supervisor("status"+addrs).out, "replica http://good\nstatus: ok")
	expect.Equal(t, supervisor("status --json"+addrs).out,
		`[{"replica":"http://good","answer":`+answer+`},{"replica":"http://ann:xxxxx@bad","error":"the daemon answers 502"}]`+"\n")
}

func TestAllGoesToEveryAddressOfTheName(t *testing.T) {
	dns := rig.Must(rig.StartDNS())(t)
	defer dns.Close()
	defer func(usual *net.Resolver) { net.DefaultResolver = usual }(net.DefaultResolver)
	net.DefaultResolver = dns.Resolver()
	hosts := []string{rig.OwnLoopback(), rig.OwnLoopback()}
	dns.Set("replicas.test", hosts...)
	for _, host := range hosts {
		rig.Serve(t, rig.Listen(t, host+":8080"), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, `{"queue":"%s as %s","paused":true}`, host, r.Host)
		}))
	}
	got := supervisor("pause q --all --addr replicas.test:8080 --addr gone.test")
	got.expectFailure(t, exitFailed, "1 of 3 replicas failed", "http://gone.test: ")
	for _, host := range hosts {
		expect.Contains(t, got.out, fmt.Sprintf("http://%s:8080: %[1]s as replicas.test:8080 is paused", host))
	}
}
