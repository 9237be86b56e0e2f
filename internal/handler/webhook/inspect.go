package webhook

import (
	"context"
	"strings"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/handler/transport"
)

// Inspection is one try as a person wants to see it. It holds none of the config's secrets.
type Inspection struct {
	Result delivery.Result
	Path   string             // empty if no request could be made of the message
	Answer transport.Response // with the status 0 if there was none
}

// Inspect is Send for one message, and also returns the request's path and the handler's answer.
func (c *Client) Inspect(ctx context.Context, m *delivery.Message) Inspection {
	t := c.newTry(delivery.Request{Messages: []*delivery.Message{m}})
	seen := Inspection{Result: t.traced(ctx)}
	if target, _ := appendTarget(nil, c.target, m); !seen.Result.IsUnsendable() {
		seen.Path, _, _ = strings.Cut(string(target), "?")
	}
	seen.Answer = transport.Response{
		Status:  t.answer.Status,
		Header:  t.answer.Header,
		Body:    []byte(t.hide(string(t.answer.Body))),
		BodyErr: t.answer.BodyErr,
	}
	for _, values := range seen.Answer.Header {
		for i := range values {
			values[i] = t.hide(values[i])
		}
	}
	return seen
}
