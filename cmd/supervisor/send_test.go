package main

import (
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
	supervisor("send other").expectFailure(t, exitUsage, `app.yaml has no queue "other"`)
	supervisor("send q --header =a").expectFailure(t, exitUsage, "is not K=V")
	supervisor("send q --body missing").expectFailure(t, exitUsage, "--body: open missing")
	supervisorReading(strings.NewReader(letterLine+letterLine), "send q").expectFailure(t, exitUsage, "it holds several letters")
	expect.Equal(t, handler.seen().requests, nil)
}
