// Package webhook makes one attempt at a handler: it encodes and signs messages, sends them, and
// says what the answer means. What follows from that is for the engine.
package webhook

import (
	"context"
	"strings"

	"go.opentelemetry.io/otel/trace"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/handler/balance"
	"amqp-supervisor/internal/handler/transport"
	"amqp-supervisor/internal/limits"
)

// Shared is what the clients of one process have in common. The zero value will do.
type Shared struct {
	Tracer      trace.Tracer   // nil without tracing
	Descriptors *limits.Budget // nil for no bound
	tokens      tokenSources
}

// Client sends one queue's messages to its handler. It is safe for concurrent use.
type Client struct {
	queue           *config.Queue
	link            *link
	pool            *transport.Pool
	balancer        *balance.Balancer
	target          []config.TargetPart
	fixedHeaders    transport.Header
	onStatus        map[int]string
	signingKeys     [][]byte
	tokens          *tokenSource // nil without OAuth2
	tokenAcceptance tokenAcceptance
	tokenFile       *tokenFile   // nil without bearer_token_file
	tracer          trace.Tracer // nil without tracing
	redact          *strings.Replacer
	bodyLimitOf     func(status int) int64 // bodyLimit, bound once to save an allocation for each request
}

// New returns a client for a validated queue.
func New(q *config.Queue, shared *Shared) *Client {
	h := &q.Handler
	c := &Client{
		queue:        q,
		link:         newLink(h),
		target:       h.URL.Target(),
		fixedHeaders: fixedHeaders(q),
		onStatus:     statusOverrides(h),
		tracer:       shared.Tracer,
		redact:       redactor(h),
	}
	c.pool = transport.NewPool(c.link.endpoint, c.link.protocol, h.MaxConnectionAge, shared.Descriptors)
	c.balancer = balance.New(c.link.balancedName, balance.Resolve, c.pool.KeepOnly)
	c.bodyLimitOf = c.bodyLimit
	for _, secret := range h.SigningSecrets {
		key, _ := secret.SigningKey()
		c.signingKeys = append(c.signingKeys, key)
	}
	if h.BearerTokenFile != "" {
		c.tokenFile = &tokenFile{path: h.BearerTokenFile}
	}
	if h.OAuth2.TokenURL.IsSet() {
		c.tokens = shared.tokens.sourceFor(h)
	}
	return c
}

// Close ends idle connections, and the others when their requests end.
func (c *Client) Close() {
	c.balancer.Close()
	c.pool.Close()
}

// Addresses describes those that the handler's name stands for, if there are several.
func (c *Client) Addresses() []delivery.Address { return c.balancer.Addresses() }

// Send makes one try, for one message or for a batch.
func (c *Client) Send(ctx context.Context, r delivery.Request) delivery.Result {
	t := c.newTry(r)
	defer t.recycle()
	return t.traced(ctx)
}
