package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

func gzipped(text string) amqp.Publishing {
	var body bytes.Buffer
	w := gzip.NewWriter(&body)
	_, _ = io.WriteString(w, text)
	w.Close()
	return amqp.Publishing{Body: body.Bytes(), ContentEncoding: "gzip:UTF-8"}
}

func TestTypesWithNoEndpointStopNoOthers(t *testing.T) {
	for name, keys := range map[string]string{"unordered": "", "ordered": "order_by: 'header:event', "} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.handler.Answer(func(r *rig.Request) int { return map[bool]int{true: 200, false: 404}[r.URL.Path == "/known"] })
			d := s.start(queue(keys + "retry: {max_attempts: 2}, handler: {url: '<HANDLER>/{header:event}'}"))
			event := func(name, body string) amqp.Publishing {
				return amqp.Publishing{Headers: amqp.Table{"event": name}, Body: []byte(body)}
			}
			// More than a prefetch, with none accepted before them.
			for i := range 40 {
				s.Publish(s.q, event(fmt.Sprint("unknown", i), "lost"))
			}
			s.Publish(s.q, event("..", "unfit"), amqp.Publishing{Body: []byte("unfit")}, event("known", "wanted"))
			s.handler.AwaitAccepted("wanted")
			s.AwaitDepth(s.q+".dead", 42)
			equal(t, "requests for unfit values", s.attempts("unfit"), "")
			summary, _ := d.CLI("dead", "summary", s.q)
			contains(t, summary, "404", "missing or empty", "leave its path segment")
		})
	}
}

func TestDecompressLeavesCopiesAsPublished(t *testing.T) {
	for name, keys := range map[string]string{"singly": "", "in batches": "batch: {size: 5}, "} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.handler.Answer(func(r *rig.Request) int {
				return map[bool]int{true: 500, false: 200}[strings.Contains(r.Body, `"bad"`)]
			})
			d := s.start(queue(keys + "retry: {max_attempts: 2}, handler: {decompress: true, default_content_type: application/json}"))
			corrupt := amqp.Publishing{Body: []byte("not packed"), ContentEncoding: "gzip"}
			s.Publish(s.q, gzipped(`"first"`), corrupt, gzipped(`"second"`))
			d.AwaitQueue(s.q, "done", acked(2))
			s.Publish(s.q, gzipped(`"bad"`))
			s.AwaitDepth(s.q+".dead", 2)
			for _, want := range []struct {
				amqp.Publishing
				cause string
			}{{corrupt, "corrupt"}, {gzipped(`"bad"`), "500"}} {
				letter := s.Take(s.q + ".dead")
				equal(t, "the letter", letter.ContentType+letter.ContentEncoding+string(letter.Body), want.ContentEncoding+string(want.Body))
				contains(t, fmt.Sprint(letter.Headers["x-supervisor-error"]), want.cause)
			}
		})
	}
}

func TestAnHTTP2OnlyHandlerHoldsUntilTheConfigSaysSo(t *testing.T) {
	s := newScene(t)
	server := httptest.NewUnstartedServer(s.handler)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	defer server.Close()
	speaking := func(protocol string) string {
		return queue(fmt.Sprintf("retry: {max_attempts: 1}, handler: {url: %q, protocol: %s}", server.URL, protocol))
	}
	d := s.start(speaking("http1"))
	s.Send(s.q, "m")
	d.AwaitState(s.q, health.Holding, "HTTP/2", "protocol: http2")
	d.AwaitQueue(s.q, "probed", func(q *health.QueueReport) bool { return q.Totals.Hold >= 3 })
	d.Reload(s.config(speaking("http2")))
	s.handler.AwaitAccepted("m")
	s.requireFirstAttemptsOnly()
}

func TestAGatewaysRetryAfterOutlastsTheDelays(t *testing.T) {
	s := newScene(t)
	s.handler.Answer(func(r *rig.Request) int {
		r.Writer.Header().Set("Retry-After", "2")
		return map[bool]int{true: 504, false: 200}[r.Attempt() == "1"]
	})
	s.start("")
	s.Send(s.q, "m")
	requests := s.handler.AwaitRequests(2)
	if gap := requests[1].At.Sub(requests[0].At); gap < 2*time.Second {
		t.Errorf("it was tried again after %s", gap)
	}
}

func TestFewFileDescriptorsStarveNoQueueAndNoProbe(t *testing.T) {
	s := newScene(t)
	limited := filepath.Join(t.TempDir(), "limited")
	rig.Check(t, os.WriteFile(limited, fmt.Appendf(nil, "#!/bin/sh\nulimit -n 64\nexec %q \"$@\"\n", suite.Binary), 0o700))
	other := rig.NewHandler(t)
	release := s.handler.Stall()
	d := rig.Binary(limited).Start(t, rig.WriteConfig(t, s.config(
		"queues: [{name: <Q>, concurrency: 100}, {name: <Q>.other, handler: {url: '"+other.URL()+"'}}]"))).AwaitOK()
	s.Send(s.q, rig.Numbers(300)...)
	d.AwaitLog("too few file descriptors")
	s.Send(s.q+".other", rig.Numbers(50)...)
	other.AwaitAccepted(rig.Numbers(50)...)
	equal(t, "/healthz", d.Status("/healthz"), 200)

	release(200)
	s.handler.AwaitAccepted(rig.Numbers(300)...)
	equal(t, "holds", d.Queue(s.q).Totals.Hold+d.Queue(s.q+".other").Totals.Hold, 0)
	lacks(t, d.Output.String(), "too many open files")
}

func TestMessagesThatDrawAGatewaysRetryAfterHoldNoOthersUp(t *testing.T) {
	s := newScene(t)
	s.handler.Answer(func(r *rig.Request) int {
		if !strings.HasPrefix(r.Body, "slow") {
			return 200
		}
		r.Writer.Header().Set("Retry-After", "1")
		return 504
	})
	s.start(queue("concurrency: 2, prefetch: 2"))
	s.Send(s.q, "slow 1", "slow 2", "slow 3", "a", "b", "c")
	s.handler.AwaitAccepted("a", "b", "c")
}

func TestQueuesShareATokenThatIsRenewedSparingly(t *testing.T) {
	s := newScene(t)
	s.handler.Always(401)
	var issued atomic.Int64
	issuer := rig.NewHandler(t)
	issuer.Answer(func(r *rig.Request) int {
		r.Writer.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(r.Writer, `{"access_token": "t%d"}`, issued.Add(1))
		return 0
	})
	keys := fmt.Sprintf("handler: {oauth2: {token_url: %q, client_id: id, client_secret: secret, params: {audience: shop}}}", issuer.URL())
	s.start("queues: [{name: <Q>, " + keys + "}, {name: <Q>.other, " + keys + "}]")
	s.Send(s.q, "a")
	s.Send(s.q+".other", "b")
	if requests := s.handler.AwaitRequests(12); issued.Load() > int64(len(requests)/2) {
		t.Errorf("%d tokens for %d requests", issued.Load(), len(requests))
	}
	contains(t, issuer.Requests()[0].Body, "audience=shop")
}
