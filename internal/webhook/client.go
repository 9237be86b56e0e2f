// Package webhook makes one HTTP attempt: it encodes and signs messages, sends them, and
// says what the answer means. What follows from that is for package policy.
package webhook

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	"amqp-supervisor/internal/balance"
	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/delivery"
	"amqp-supervisor/internal/httpconn"
)

// Client sends one queue's messages to its handler. It is safe for concurrent use.
type Client struct {
	queue       *config.Queue
	http        *httpconn.Client
	balancer    *balance.Balancer
	start       []byte // the request line, and the headers that every request has
	signingKeys [][]byte
	tokens      *tokenSource // nil without OAuth2
	tracer      trace.Tracer // nil without tracing
	redact      *strings.Replacer
	bodyLimitOf func(status int) int64
}

// New returns a client for a validated queue. tracer may be nil.
func New(q *config.Queue, tracer trace.Tracer) *Client {
	target := q.Handler.URL.Reveal()
	// Like every Go program, this takes a proxy variable that is no URL for none.
	proxy, _ := http.ProxyFromEnvironment(&http.Request{URL: target})
	c := &Client{queue: q, http: httpconn.New(target, proxy, q.Handler.TLS.Load, q.Handler.MaxConnectionAge), tracer: tracer, redact: redactor(&q.Handler)}
	host := target.Hostname()
	if proxy != nil {
		host = "" // the proxy looks it up
	}
	c.balancer = balance.New(host, balance.Resolve, c.http.KeepOnly)
	c.start = c.appendFixedHeaders(c.http.AppendStart(nil))
	c.bodyLimitOf = c.bodyLimit
	for _, secret := range q.Handler.SigningSecrets {
		key, _ := secret.SigningKey()
		c.signingKeys = append(c.signingKeys, key)
	}
	if q.Handler.OAuth2.TokenURL.IsSet() {
		c.tokens = newTokenSource(&q.Handler)
	}
	return c
}

// Close ends idle connections, and the others when their requests end.
func (c *Client) Close() {
	c.balancer.Close()
	c.http.Close()
}

// Addresses describes those that the handler's name stands for, if there are several.
func (c *Client) Addresses() []delivery.Address { return c.balancer.Addresses() }

// Send makes one try, for one message or for a batch.
func (c *Client) Send(ctx context.Context, r delivery.Request) delivery.Result {
	deadline := time.Now().Add(c.queue.Handler.Timeout)
	spanContext, span := c.startSpan(r.Messages)
	answer := c.send(ctx, r, traceHeadersOf(spanContext), deadline)
	endSpan(span, &answer)
	return answer
}

type buffers struct {
	head, body []byte
	request    httpconn.Request
}

var bufferPool = sync.Pool{New: func() any { return new(buffers) }}

const largestPooledBuffer = 2 << 20

func (c *Client) send(ctx context.Context, r delivery.Request, tracing traceHeaders, deadline time.Time) delivery.Result {
	var bearer string
	if c.tokens != nil {
		var err error
		if bearer, err = c.tokens.get(ctx, deadline); err != nil {
			return notSent("cannot get an OAuth2 token: " + err.Error())
		}
		// A timeout that the token endpoint caused must not cost the message an attempt.
		if time.Until(deadline) < c.queue.Handler.Timeout/2 {
			return notSent("getting an OAuth2 token took most of handler.timeout")
		}
	}
	result, err := c.balancer.Send(ctx, r.Messages, func(route balance.Route) (delivery.Result, bool) {
		return c.post(ctx, r, route, tracing, bearer, deadline.Add(route.Extension))
	})
	if err != nil {
		return cannotConnect(err)
	}
	return result
}

// post makes the request at one address, as a balance.Transport.
func (c *Client) post(ctx context.Context, r delivery.Request, route balance.Route, tracing traceHeaders, bearer string, deadline time.Time) (delivery.Result, bool) {
	items := r.Messages
	buf := bufferPool.Get().(*buffers)
	defer func() {
		buf.request = httpconn.Request{}
		if cap(buf.body) <= largestPooledBuffer {
			bufferPool.Put(buf)
		}
	}()
	req := &buf.request
	*req = httpconn.Request{
		Address: route.Address, ConnectTimeout: route.ConnectTimeout, Deadline: deadline, BodyLimit: c.bodyLimitOf,
		Fresh: r.Caution >= delivery.NewConnection, Check: r.Caution == delivery.CheckFirst,
	}
	for sentBefore := false; ; sentBefore = true {
		req.Head, req.Body = c.encode(buf, items, tracing, bearer)
		resp, err := c.http.Do(ctx, req)
		if errors.Is(err, httpconn.ErrStale) {
			// Handlers close idle connections as they please, and that is no failure of a message.
			for _, item := range items {
				item.Redelivered = true
			}
			req.Fresh = true
			continue
		}
		if err != nil {
			return c.failed(ctx, route.Address, err, sentBefore), sentBefore || !isDialError(err)
		}
		if resp.Status == http.StatusUnauthorized && c.tokens != nil {
			c.tokens.discard(bearer)
		}
		answer := c.interpret(&resp, items)
		if bearer != "" && answer.Excerpt != "" && strings.Contains(string(resp.Body), bearer) {
			answer.Excerpt = ""
		}
		return answer, true
	}
}

// redactor hides what the request carried in confidence, since error pages echo requests.
func redactor(h *config.Handler) *strings.Replacer {
	target := h.URL.Reveal()
	secrets := []string{target.RawQuery}
	if target.User != nil {
		password, _ := target.User.Password()
		secrets = append(secrets, strings.TrimPrefix(httpconn.BasicAuth(target.User), "Basic "), password, target.User.Username())
	}
	for _, values := range target.Query() {
		secrets = append(secrets, values...)
	}
	for pair := range strings.SplitSeq(target.RawQuery, "&") {
		_, escaped, _ := strings.Cut(pair, "=")
		secrets = append(secrets, cmp.Or(escaped, pair))
	}
	for _, value := range h.Headers {
		_, credentials, _ := strings.Cut(value.Reveal(), " ")
		secrets = append(secrets, value.Reveal(), credentials)
	}
	// The first match wins, and one secret may be the start of another.
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, secret := range secrets {
		if len(secret) > 3 {
			pairs = append(pairs, secret, "***")
		}
	}
	return strings.NewReplacer(pairs...)
}
