package webhook

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/delivery"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/test/expect"
)

// newClient serves the queue "orders" with the given keys, in flow style.
func newClient(t testing.TB, url, keys string) *Client {
	t.Helper()
	cfg, err := config.Parse(fmt.Appendf(nil, "defaults: {handler: {url: %q}}\nqueues: [{name: orders, %s}]", url, keys), nil)
	if err != nil {
		t.Fatal(err)
	}
	c := New(&cfg.Queues[0], nil)
	t.Cleanup(c.Close)
	return c
}

func (c *Client) try(batch []*delivery.Message) delivery.Result {
	return c.Send(context.Background(), delivery.Request{Messages: batch})
}

func serve(t *testing.T, handle http.HandlerFunc) string {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return server.URL
}

func items(messages ...message.Message) []*delivery.Message {
	all := make([]*delivery.Message, len(messages))
	for i, m := range messages {
		m.Queue = "orders"
		all[i] = &delivery.Message{Message: m}
	}
	return all
}

func blank(count int) []*delivery.Message { return items(make([]message.Message, count)...) }

// encoded is the request for a batch or a message, as net/http reads it, and its body.
func encoded(t *testing.T, c *Client, batch []*delivery.Message) (*http.Request, []byte) {
	t.Helper()
	ctx, _ := c.startSpan(batch)
	head, body := c.encode(new(buffers), batch, traceHeadersOf(ctx), "")
	wire := bufio.NewReader(io.MultiReader(bytes.NewReader(head), bytes.NewReader(body)))
	req, err := http.ReadRequest(wire)
	if err != nil {
		t.Fatalf("%v in %q", err, head)
	}
	read, err := io.ReadAll(req.Body)
	if _, end := wire.ReadByte(); err != nil || end == nil || !isPrintable(strings.ReplaceAll(string(head), "\r\n", "")) {
		t.Fatalf("not exactly one request in ASCII: %v, %q", err, head)
	}
	req.Body = io.NopCloser(bytes.NewReader(read))
	return req, read
}

func hangUp(w http.ResponseWriter) {
	if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
		conn.Close()
	}
}

func TestNoAnswer(t *testing.T) {
	gone := httptest.NewServer(nil)
	gone.Close()
	expect.Equal(t, newClient(t, gone.URL, "").try(blank(1)), delivery.Result{Outcome: delivery.Hold, Reach: delivery.NotSent, Reason: "handler refuses connections"})

	rude := serve(t, func(w http.ResponseWriter, _ *http.Request) { hangUp(w) })
	expect.Equal(t, newClient(t, rude, "").try(blank(1)), delivery.Result{Reach: delivery.Unanswered, Outcome: delivery.Retry, Reason: "handler closes the connection without an answer"})

	silent := serve(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	expect.Equal(t, newClient(t, silent, "handler: {timeout: 500ms}").try(blank(1)),
		delivery.Result{Reach: delivery.Unanswered, Outcome: delivery.Retry, TimedOut: true, Reason: "handler does not answer within its timeout of 500ms"})
}

func TestAStaleConnectionCostsNoAttempt(t *testing.T) {
	var requests atomic.Int32
	seen := make(chan string, 3)
	c := newClient(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		seen <- r.Header.Get("X-Amqp-Attempt") + " " + r.Header.Get("X-Amqp-Redelivered")
		if requests.Add(1) == 2 {
			hangUp(w)
		}
	}), "")
	c.try(blank(1))
	if answer := c.try(blank(1)); answer.Outcome != delivery.Ack {
		t.Fatalf("got %+v", answer)
	}
	expect.Equal(t, []string{<-seen, <-seen, <-seen}, []string{"1 false", "1 false", "1 true"})
}

func TestAHandlerThatDiesOnARequestMayHaveSeenIt(t *testing.T) {
	server := httptest.NewUnstartedServer(nil)
	server.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength > 0 {
			server.Listener.Close()
			hangUp(w)
		}
	})
	server.Start()
	defer server.Close()
	c := newClient(t, server.URL, "")
	c.try(blank(1))
	expect.Equal(t, c.try(items(message.Message{Body: []byte("poison")})), delivery.Result{
		Reach: delivery.Unanswered, Outcome: delivery.Retry, HandlerDown: true, Reason: "handler closes the connection without an answer",
	})
}

func TestARequestThatBreaksTwoConnectionsSaysSo(t *testing.T) {
	var tries atomic.Int32
	c := newClient(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength > 0 {
			tries.Add(1)
			hangUp(w)
		}
	}), "")
	for caution, want := range map[delivery.Caution]int32{delivery.Routine: 2, delivery.NewConnection: 1, delivery.CheckFirst: 1} {
		c.try(blank(1))
		got := c.Send(t.Context(), delivery.Request{Messages: items(message.Message{Body: []byte("poison")}), Caution: caution})
		if seen := tries.Swap(0); seen != want || got.SentTwice != (want == 2) || got.Reach != delivery.Unanswered || got.HandlerDown {
			t.Errorf("caution %d: %d tries, %+v", caution, seen, got)
		}
	}
}

func TestAForwarderWithNoHandlerIsFoundOut(t *testing.T) {
	forwarder := httptest.NewUnstartedServer(nil)
	forwarder.Config.ConnState = func(conn net.Conn, _ http.ConnState) { conn.Close() }
	forwarder.Start()
	defer forwarder.Close()
	c := newClient(t, forwarder.URL, "")
	if got := c.try(blank(1)); got.Reach != delivery.Unanswered || !got.HandlerDown {
		t.Errorf("with no check: %+v", got)
	}
	got := c.Send(t.Context(), delivery.Request{Messages: blank(1), Caution: delivery.CheckFirst})
	if got.Reach != delivery.NotSent || !strings.Contains(got.Reason, "forwarder") {
		t.Errorf("with a check: %+v", got)
	}
}
