package webhook

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/test/rig"
)

// newClient serves the queue "orders" with the given keys, in flow style.
func newClient(t testing.TB, url, keys string) *Client {
	t.Helper()
	return newSharingClient(t, new(Shared), fmt.Sprintf("url: %q", url), keys)
}

// newSharingClient has the handler's keys as defaults, so that the queue's may add to them.
func newSharingClient(t testing.TB, shared *Shared, handler, keys string) *Client {
	t.Helper()
	cfg, err := config.Parse(fmt.Appendf(nil, "defaults: {handler: {%s}}\nqueues: [{name: orders, %s}]", handler, keys), nil)
	if err != nil {
		t.Fatal(err)
	}
	c := New(&cfg.Queues[0], shared)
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
	ctx, _ := c.startSpan(delivery.Request{Messages: batch})
	var d requestBuffer
	rig.Check(t, c.encode(&d, batch, traceHeadersOf(ctx), ""))
	head, body := fmt.Appendf(nil, "POST %s HTTP/1.1\r\n%sContent-Length: %d\r\n\r\n", d.Target, d.Header, len(d.Body)), d.Body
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
