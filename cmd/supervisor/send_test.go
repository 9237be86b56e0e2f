package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/rig"
)

// startHandler makes the environment's config one with the queue q, and that handler.
func startHandler(t *testing.T, respond http.HandlerFunc) *fakeServer {
	inTempDir(t)
	handler := &fakeServer{answers: []http.HandlerFunc{respond}}
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	writeFile(t, "app.yaml", "queues: [{name: q, handler: {url: '"+server.URL+"/{routing_key}', on_status: {202: later}}}]")
	t.Setenv("SUPERVISOR_CONFIG", "app.yaml")
	return handler
}

func TestSendFailsUnlessTheHandlerAccepts(t *testing.T) {
	for _, c := range []struct {
		answer, status int
		outcome        string
	}{{200, 0, "ack"}, {202, 0, "later"}, {422, exitFailed, "dead"}, {500, exitFailed, "retry"}, {503, exitFailed, "hold"}} {
		startHandler(t, answer(c.answer, "said \x1b[2J"))
		got := supervisor("send q")
		expect.Equal(t, got.status, c.status)
		expect.Contains(t, got.out, "POST http://127.0.0.1:", http.StatusText(c.answer)+", after", `said \x1b[2J`, "Outcome: "+c.outcome+"; ")
	}
}

func TestSendTakesABodyOrALetterAndLaysTheFlagsOverIt(t *testing.T) {
	handler := startHandler(t, ok())
	writeFile(t, "order.json", "{}")
	supervisor("send q --body order.json --content-type application/json").expectSuccess(t)
	expect.Equal(t, handler.seen().header.Get("Content-Type"), "application/json")
	supervisorReading(strings.NewReader(letterLine), "send q --header region=a=b").expectSuccess(t)
	expect.Contains(t, handler.seen().header.Get("X-Amqp-Headers"), `"tenant":"a"`, `"region":"a=b"`)
	supervisorReading(strings.NewReader(letterLine), "send q --body - --routing-key other").expectSuccess(t)
	device := rig.Must(os.Open(os.DevNull))(t)
	defer device.Close()
	supervisorReading(device, "send q").expectSuccess(t)
	expect.Equal(t, handler.seen().requests, []string{"POST /q", "POST /order.paid", "POST /other", "POST /q"})
	expect.Equal(t, handler.seen().bodies, []string{"{}", "paid", "paid", ""})
}

func TestSendPostsNothingOnBadUsage(t *testing.T) {
	handler := startHandler(t, ok())
	supervisor("send other").expectFailure(t, exitUsage, `"other" in app.yaml: no such queue`)
	supervisor("send q --header =a").expectFailure(t, exitUsage, "is not K=V")
	supervisor("send q --body missing").expectFailure(t, exitUsage, "--body: open missing")
	supervisorReading(strings.NewReader(letterLine+letterLine), "send q").expectFailure(t, exitUsage, "it holds several letters")
	expect.Equal(t, handler.seen().requests, nil)
}

func TestSendTakesAnotherURLAndAttemptAndPrintsJSON(t *testing.T) {
	configured := startHandler(t, ok())
	other := &fakeServer{answers: []http.HandlerFunc{answer(500, "broken")}}
	server := httptest.NewServer(other)
	defer server.Close()
	got := supervisorReading(strings.NewReader(`{"id": 7}`), "send q --json --attempt 10 --url "+server.URL+"/{body:id}?key=hunter2")
	expect.Equal(t, got.status, exitFailed)
	var report sendReport
	rig.Check(t, json.Unmarshal([]byte(got.out), &report))
	expect.Equal(t, fmt.Sprintln(report.URL, report.Status, strings.TrimSpace(report.Body), report.Outcome), server.URL+"/7 500 broken retry\n")
	expect.Contains(t, report.Consequence, "dead-lettered, since this was its last attempt")
	expect.Equal(t, other.seen().header.Get("X-Amqp-Attempt"), "10")
	expect.Equal(t, configured.seen().requests, nil)

	supervisor("send q --attempt 0").expectFailure(t, exitUsage, "--attempt must be")
	supervisor("send q --url ftp://127.0.0.1").expectFailure(t, exitUsage, "--url: must start with http")
}

func TestSendSaysWhenALaterOutlastsGiveUpAfter(t *testing.T) {
	startHandler(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "259200")
		w.WriteHeader(http.StatusAccepted)
	})
	supervisor("send q").expectSuccess(t, "Outcome: later; ", "given up")
}

func TestSendPostsNothingThatTheFilterRulesOut(t *testing.T) {
	handler := startHandler(t, ok())
	writeFile(t, "app.yaml", string(rig.Must(os.ReadFile("app.yaml"))(t))+"\ndefaults: {filter: {'body:tier': gold}}")
	expect.Contains(t, supervisorReading(strings.NewReader("{}"), "send q").out, "Outcome: filtered")
	expect.Contains(t, supervisorReading(strings.NewReader("text"), "send q").out, "Outcome: dead")
	expect.Equal(t, handler.seen().requests, nil)
}

func TestSendAndCheckOfDefinitionsNeedNoSecretThatTheyDoNotUse(t *testing.T) {
	inTempDir(t)
	handler := &fakeServer{answers: []http.HandlerFunc{ok()}}
	server := httptest.NewServer(handler)
	defer server.Close()
	t.Setenv("HANDLER", server.URL)
	t.Setenv("SUPERVISOR_CONFIG", "app.yaml")
	const rest = `
http: {admin_token_file: missing, admin_tokens: {a: "${NO_A}", b: "${NO_B}"}}
publish: [{name: p, queue: q, token: "${NO_TOKEN}"}]
defaults: {handler: {url: "${HANDLER}", signing_secrets: "${NO_SIGNING}"}}
queues:
- {name: q, handler: {signing_secrets: []}}
- {name: signed}
- {name: elsewhere, handler: {url: "${NO_URL}", signing_secrets: []}}
- {name: mutual, handler: {signing_secrets: [], tls: {cert_file: missing, key_file: missing}}}
- {name: oauth, handler: {signing_secrets: [], oauth2: {token_url: "${HANDLER}", client_id: id, client_secret_file: missing}}}`
	writeFile(t, "export.json", `{"vhosts": [{"name": "/"}, {"name": "shop"}], "queues": [],
		"policies": [{"vhost": "shop", "name": "ttl", "pattern": ".*", "definition": {"message-ttl": 5}}]}`)

	writeFile(t, "app.yaml", `broker: {urls: "${NO_BROKER}", username: "${NO_USER}", password_file: missing}`+rest)
	supervisor("check --definitions export.json").expectSuccess(t, "not checked: broker.urls: needs NO_BROKER", `taken to be "/"`)
	supervisor("check").expectFailure(t, exitUsage, "needs NO_BROKER")
	supervisor("check --definitions export.json --connect").expectFailure(t, exitUsage, "needs NO_BROKER")

	writeFile(t, "app.yaml", `broker: {urls: ["amqp://app:${NO_PASSWORD}@rabbit/shop"]}`+rest)
	supervisor("check --definitions export.json").expectFailure(t, exitFailed, "messages can be lost")
	supervisor("send q").expectSuccess(t)
	supervisor("send elsewhere --url " + server.URL).expectSuccess(t)
	for queue, cause := range map[string]string{"signed": "NO_SIGNING", "elsewhere": "NO_URL", "mutual": "cert_file", "oauth": "client_secret_file"} {
		supervisor("send "+queue).expectFailure(t, exitUsage, cause)
	}
	expect.Equal(t, len(handler.seen().requests), 2)
}

func TestSendSaysWhatTheConfigMakesOfAnAnswer(t *testing.T) {
	for _, c := range []struct {
		status           int
		retryAfter, keys string
		want             string
	}{
		{202, "259200", "", "and given up if the answer were the same"},
		{202, "259200", "retry: {give_up_after: 96h}", "would wait, and be posted again"},
		{500, "", "retry: {max_attempts: 1}, dead_letter: discard", "would be thrown away, since this was its last attempt"},
		{422, "", "dead_letter: discard", "would be thrown away"},
	} {
		inTempDir(t)
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", c.retryAfter)
			w.WriteHeader(c.status)
		}))
		t.Cleanup(server.Close)
		writeFile(t, "app.yaml", "queues: [{name: q, handler: {url: '"+server.URL+"', on_status: {202: later}}, "+c.keys+"}]")
		expect.Contains(t, supervisor("send q -c app.yaml").out, c.want)
	}
}
