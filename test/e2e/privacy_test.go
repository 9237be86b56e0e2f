package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// marker is in every part of the messages and answers. No escaping changes it.
const marker = "confidential"

var reportRoutes = []string{"/healthz", "/healthz?strict=true", "/readyz", "/api/v1/queues"}

func requireNoMarkerWithoutToken(t *testing.T, d *rig.Daemon) {
	t.Helper()
	for _, route := range append([]string{"/", "/metrics"}, reportRoutes...) {
		for _, token := range []string{"", "wrong"} {
			status, body := d.Call(http.MethodGet, route, token)
			if status != http.StatusOK && status != http.StatusServiceUnavailable {
				t.Fatalf("%s with the token %q answers %d", route, token, status)
			}
			if at := strings.Index(body, marker); at >= 0 {
				t.Fatalf("%s with the token %q shows: %.400s", route, token, body[max(at-250, 0):])
			}
		}
	}
}

// answerWithMarker fails as the first segment of the path says: with that status, or with no HTTP at all.
func answerWithMarker(r *rig.Request) int {
	var status int
	if _, err := fmt.Sscanf(r.URL.Path, "/%d", &status); err != nil {
		if conn, _, err := http.NewResponseController(r.Writer).Hijack(); err == nil {
			fmt.Fprintf(conn, "HTTP/1.1 %s\r\n%[1]s\r\n\r\n", marker)
			conn.Close()
		}
		return 0
	}
	for _, name := range []string{"Content-Type", "Location", "Retry-After"} {
		r.Writer.Header().Set(name, marker)
	}
	r.Writer.WriteHeader(status)
	fmt.Fprint(r.Writer, marker)
	return 0
}

func TestValuesFromMessagesShowOnlyWithTheToken(t *testing.T) {
	s := newScene(t)
	s.handler.Answer(answerWithMarker)
	requester := s.q + "." + marker
	s.Declare(requester, amqp.Table{"x-max-length": int64(0), "x-overflow": "reject-publish"})

	dies := func(q *health.QueueReport) bool { return q.Totals.Dead > 0 }
	isIn := func(state health.State) func(*health.QueueReport) bool {
		return func(q *health.QueueReport) bool { return q.State == state }
	}
	failures := map[string]struct {
		keys     string
		happened func(*health.QueueReport) bool
	}{
		"ordered":    {"order_by: 'header:customer', retry: {delays: [5m]}, handler: {url: '<HANDLER>/500'}", isIn(health.Failing)},
		"held":       {"handler: {url: '<HANDLER>/503/{routing_key}?c={header:customer}'}", isIn(health.Holding)},
		"redirected": {"handler: {url: '<HANDLER>/302'}", isIn(health.Holding)},
		"unrouted":   {"id_from: 'header:customer', handler: {url: '<HANDLER>/404/{type}'}", dies},
		"refused":    {"handler: {url: '<HANDLER>/422', format: cloudevents}", dies},
		"garbled":    {"handler: {url: '<HANDLER>/garbage/{routing_key}'}", func(q *health.QueueReport) bool { return q.Responses["broken"] > 0 }},
		"absent":     {fmt.Sprintf("handler: {url: 'http://%s/{routing_key}'}", rig.Loopback(rig.FreePort())), isIn(health.Holding)},
		"unsendable": {"handler: {url: '<HANDLER>/200/{header:long}'}", dies},
		"corrupt":    {"handler: {url: '<HANDLER>/200', decompress: true}", dies},
		"batched":    {"batch: {size: 2, wait: 10ms}, handler: {url: '<HANDLER>/207'}", dies},
		"replying":   {"reply: true, handler: {url: '<HANDLER>/200'}", func(q *health.QueueReport) bool { return q.Totals.RepliesDropped > 0 }},
	}
	config := []string{
		"log: {messages: all}",
		"exchanges: [{name: <Q>.x, type: fanout}]",
		"defaults: {type: classic, bindings: [{exchange: <Q>.x}], retry: {delays: [100ms], max_attempts: 2}}",
		"queues:",
	}
	for name, failure := range failures {
		config = append(config, fmt.Sprintf("- {name: <Q>.%s, %s}", name, failure.keys))
	}
	d := s.start(strings.Join(config, "\n"))

	m := amqp.Publishing{
		Body: []byte(marker), ContentType: "text/" + marker, ContentEncoding: marker + ", gzip", Type: marker, AppId: marker,
		MessageId: marker, CorrelationId: marker, ReplyTo: requester,
		Headers: amqp.Table{"customer": marker, "long": strings.Repeat(marker, 100), "traceparent": marker, marker: marker},
	}
	s.Route(s.q+".x", marker, m, m, m)
	// All are watched at once, since some states pass within seconds.
	rig.Await(t, "every kind of failure", func() bool {
		requireNoMarkerWithoutToken(t, d)
		for _, q := range d.Overview().Queues {
			name := strings.TrimPrefix(q.Name, s.q+".")
			if failure, awaited := failures[name]; awaited && failure.happened(&q) {
				delete(failures, name)
			}
		}
		return len(failures) == 0
	})

	// A publisher can also write the headers that the supervisor leaves on its own copies.
	forged := amqp.Publishing{Headers: amqp.Table{"x-supervisor-undecodable": marker, "x-supervisor-error": marker}}
	s.Publish(s.q+".corrupt", forged)
	d.AwaitQueue(s.q+".corrupt", "past the forged message", func(q *health.QueueReport) bool { return q.Totals.Dead+q.Totals.Ack == 4 })
	requireNoMarkerWithoutToken(t, d)

	for verb, method := range map[string]string{"export": http.MethodGet, "replay": http.MethodPost, "drop": http.MethodPost} {
		status, _ := d.Call(method, "/api/v1/queues/"+s.q+".refused/dead/"+verb+"?id="+marker, rig.AdminToken)
		equal(t, "the status of "+verb, status, http.StatusOK)
	}
	d.AwaitLog("dead letters dropped")
	requireNoMarkerWithoutToken(t, d)

	for _, route := range reportRoutes {
		_, body := d.Call(http.MethodGet, route, rig.AdminToken)
		contains(t, body, `(key \"`+marker+`\")`)
	}
	_, overview := d.Call(http.MethodGet, "/api/v1/queues", rig.AdminToken)
	contains(t, overview, "reply_to: "+requester, "id="+marker)
	status, _ := d.CLI("status")
	contains(t, status, `(key "`+marker+`")`)
	status, _ = suite.Binary.Run(t, []string{"SUPERVISOR_ADMIN_TOKEN="}, "status", "--addr", d.URL)
	contains(t, status, s.q+".ordered")
	lacks(t, status, marker)
}
