package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

func TestReplyGoesToADirectReplyTo(t *testing.T) {
	s := newScene(t)
	s.handler.Answer(func(r *rig.Request) int {
		r.Writer.Header().Set("Content-Type", "text/x-reply")
		_, _ = io.WriteString(r.Writer, map[bool]string{false: "re: " + r.Body, true: strings.Repeat("x", 1<<20+1)}[r.Body == "huge"])
		return 0
	})
	d := s.start(queue("reply: true"))
	ch := s.Channel()
	defer ch.Close()
	const direct = "amq.rabbitmq.reply-to"
	replies := rig.Must(ch.Consume(direct, "", true, false, false, false, nil))(t)
	rig.Check(t, ch.Publish("", s.q, false, false, amqp.Publishing{Body: []byte("ping"), ReplyTo: direct, CorrelationId: "c1"}))
	select {
	case reply := <-replies:
		equal(t, "the reply", fmt.Sprint(string(reply.Body), "|", reply.CorrelationId, "|", reply.ContentType), "re: ping|c1|text/x-reply")
	case <-time.After(rig.Patience):
		t.Fatal("no reply")
	}
	gone := s.handler.Requests()[0].Header.Get("X-Amqp-Reply-To")
	ch.Close()

	// A requester that has gone, or never was, causes no retry.
	for _, replyTo := range []string{gone, "no-such-queue", direct + ".garbage", direct + ".g1h2AA5y.AAAA", ""} {
		s.Publish(s.q, amqp.Publishing{Body: []byte("late"), ReplyTo: replyTo})
	}
	d.AwaitQueue(s.q, "done", acked(6))
	equal(t, "attempts", s.attempts("late"), "1 1 1 1 1")

	s.Publish(s.q, amqp.Publishing{Body: []byte("huge"), ReplyTo: "somewhere"})
	contains(t, s.Take(s.q + ".dead").Headers["x-supervisor-error"].(string), "1 MiB")
	equal(t, "attempts", s.attempts("huge"), "1")
	lacks(t, d.Output.String(), `publisher","error"`, `consumers 1","error"`)
}

func TestReplyIsConfirmedBeforeTheAck(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q+".replies", nil)
	s.proxy.Filter(func(f *rig.Frame) bool { return !f.FromBroker || f.Method() != rig.BasicAck })
	d := s.start(queue("reply: true"))
	s.Publish(s.q, amqp.Publishing{Body: []byte("m"), ReplyTo: s.q + ".replies"})
	d.AwaitState(s.q, health.Blocked, "not confirmed")
	equal(t, "acks", s.proxy.Count(rig.BasicAck), 0)
	s.proxy.Filter(nil)
	s.awaitSettled()
	equal(t, "attempts", s.attempts("m"), "1")
}

func TestSpansContinueThePublishersTrace(t *testing.T) {
	s := newScene(t)
	collector := rig.NewHandler(t)
	s.handler.Answer(failingOnce)
	d := s.start("", "OTEL_EXPORTER_OTLP_ENDPOINT="+collector.URL(), "OTEL_SERVICE_NAME=gateway-under-test")
	const trace, parent = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
	s.Publish(s.q, amqp.Publishing{Body: []byte("m"), Headers: amqp.Table{"traceparent": "00-" + trace + "-" + parent + "-01", "tracestate": "a=b"}})
	s.handler.AwaitAccepted("m")
	equal(t, "exit status", d.Stop(), 0)

	var exports []string
	for _, r := range collector.AwaitRequests(1) {
		equal(t, "path", r.URL.Path, "/v1/traces")
		exports = append(exports, r.Body)
	}
	exported := strings.Join(exports, "")
	raw := func(id string) string { return string(rig.Must(hex.DecodeString(id))(t)) }
	equal(t, "spans with the publisher's as their parent", strings.Count(exported, raw(parent)), 2)
	contains(t, exported, "gateway-under-test", "server.address", "127.0.0.1", "server.port", "messaging.rabbitmq.message.delivery_tag")
	for _, r := range s.handler.Requests() {
		fields := strings.Split(r.Header.Get("traceparent"), "-")
		equal(t, "trace and state", fields[1]+" "+r.Header.Get("tracestate"), trace+" a=b")
		equal(t, "exports of the request's own span", strings.Count(exported, raw(fields[2])), 1)
	}
}

func TestHandlerBehindTLSAndOAuth2(t *testing.T) {
	s := newScene(t)
	ca := rig.NewCertificate(t, "ca", nil)
	client, trusted := rig.NewCertificate(t, "app", rig.NewCertificate(t, "stranger", nil)), x509.NewCertPool()
	trusted.AddCert(ca.Leaf)
	s.handler.Stop()
	s.handler.TLS = &tls.Config{Certificates: []tls.Certificate{rig.NewCertificate(t, "hook", ca).Certificate}, ClientCAs: trusted, ClientAuth: tls.RequireAndVerifyClientCert}
	s.handler.Start()
	var valid atomic.Int64
	s.handler.Answer(func(r *rig.Request) int {
		return map[bool]int{true: 200, false: 401}[r.Header.Get("Authorization") == fmt.Sprint("Bearer t", valid.Load())]
	})
	issuer := rig.NewHandler(t)
	issuer.Answer(func(r *rig.Request) int {
		r.Writer.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(r.Writer, `{"access_token": "t%d", "expires_in": 3600}`, valid.Load())
		return 0
	})
	d := s.start(queue(fmt.Sprintf(`retry: {max_attempts: 1}, handler: {url: "https://%s", tls: {ca_file: %s, cert_file: %s, key_file: %s},
  oauth2: {token_url: "%s", client_id: id, client_secret: secret}}`, s.handler.Addr, ca.CertFile, client.CertFile, client.KeyFile, issuer.URL())))
	s.Send(s.q, rig.Numbers(20)...)
	d.AwaitState(s.q, health.Holding, "tls")
	client.RotateTo(t, rig.NewCertificate(t, "app", ca))
	s.handler.AwaitAccepted(rig.Numbers(20)...)
	equal(t, "tokens", len(issuer.Requests()), 1)

	valid.Add(1)
	s.Send(s.q, "after the token was revoked")
	s.handler.AwaitAccepted("after the token was revoked")
	equal(t, "tokens", len(issuer.Requests()), 2)
}

func TestProxyVariables(t *testing.T) {
	s := newScene(t)
	// The handler stands in for the proxy, and the reserved name is never looked up.
	s.handler.Answer(func(r *rig.Request) int { return map[bool]int{true: 403, false: 200}[r.Method == http.MethodConnect] })
	d := s.launch(`queues: [{name: <Q>, handler: {url: "http://hook.invalid/in"}}, {name: <Q>.tls, handler: {url: "https://hook.invalid/in"}}]`,
		"HTTP_PROXY="+s.handler.URL(), "HTTPS_PROXY="+s.handler.URL(), "NO_PROXY=other.invalid").AwaitOK()
	s.Send(s.q, "m")
	equal(t, "the forwarded request", s.handler.AwaitRequests(1)[0].RequestURI, "http://hook.invalid/in")
	s.Send(s.q+".tls", "m")
	d.AwaitState(s.q+".tls", health.Holding, "proxy", "403")
	equal(t, "the tunnel", s.handler.Requests()[1].RequestURI, "hook.invalid:443")
}

func TestNoProxyExemptsAHandler(t *testing.T) {
	s := newScene(t)
	proxy := rig.NewHandler(t)
	// 127.0.0.1 is exempt anyway. 0.0.0.0 is not, and leads there too.
	url := strings.Replace(s.handler.URL(), "127.0.0.1", "0.0.0.0", 1)
	s.start(queue(fmt.Sprintf("handler: {url: %q}", url)), "HTTP_PROXY="+proxy.URL(), "NO_PROXY=0.0.0.0")
	s.Send(s.q, "m")
	s.handler.AwaitAccepted("m")
	equal(t, "requests through the proxy", len(proxy.Requests()), 0)
}

func TestFullReplyQueueCostsOnlyItsOwnReplies(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q+".full", amqp.Table{"x-max-length": int64(0), "x-overflow": "reject-publish"})
	s.Declare(s.q+".fine", nil)
	d := s.start(queue("reply: true"))
	s.Publish(s.q, append(slices.Repeat([]amqp.Publishing{{ReplyTo: s.q + ".full"}}, 200), amqp.Publishing{ReplyTo: s.q + ".fine", CorrelationId: "c"})...)
	equal(t, "the other requester's reply", s.Take(s.q+".fine").CorrelationId, "c")
	s.awaitSettled()
	equal(t, "requests", len(s.handler.Requests()), 201)
	equal(t, "dropped replies", d.Metric(`supervisor_replies_dropped_total{queue="`+s.q+`"}`), 200)
	_, page := d.Call("GET", "/api/v1/queues", rig.AdminToken)
	contains(t, page, "reply dropped", s.q+".full")
}
