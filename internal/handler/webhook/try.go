package webhook

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/handler/balance"
	"amqp-supervisor/internal/handler/transport"
	"amqp-supervisor/internal/message/selector"
)

// Tries are reused for the sake of their buffers.
var spareTries = sync.Pool{New: func() any { return &try{buffer: new(requestBuffer)} }}

const largestPooledBuffer = 2 << 20

// try is one call of Send.
type try struct {
	*Client
	delivery.Request
	tracing  traceHeaders
	deadline time.Time
	bearer   string
	buffer   *requestBuffer
	answer   transport.Response
}

func (c *Client) newTry(r delivery.Request) *try {
	t := spareTries.Get().(*try)
	t.Client = c
	t.Request = r
	t.deadline = time.Now().Add(c.queue.Handler.Timeout)
	return t
}

// recycle is for a try whose answer is no longer needed.
func (t *try) recycle() {
	buffer := t.buffer
	buffer.Request = transport.Request{Target: buffer.Target, Header: buffer.Header}
	if t.link.protocol.KeepsBody || cap(buffer.envelopes) > largestPooledBuffer {
		buffer.envelopes = nil
	}
	*t = try{buffer: buffer}
	spareTries.Put(t)
}

func (t *try) traced(ctx context.Context) delivery.Result {
	for _, m := range t.Messages {
		// The engine has read them on arrival, but a reload may have added a selector since.
		selector.ReadBody(t.queue, &m.Message, m.OpenBody)
	}
	spanContext, span := t.startSpan(t.Request)
	t.tracing = traceHeadersOf(spanContext)
	result := t.run(ctx)
	endSpan(span, &result)
	return result
}

func (t *try) run(ctx context.Context) delivery.Result {
	if t.tokens != nil {
		var err error
		t.bearer, err = t.tokens.get(ctx, t.deadline)
		if err != nil {
			return notSent("cannot get an OAuth2 token: " + err.Error() + t.certificateNote(err))
		}
		// A timeout that the token endpoint caused must not cost the message an attempt.
		if time.Until(t.deadline) < t.queue.Handler.Timeout/2 {
			return notSent("getting an OAuth2 token took most of handler.timeout")
		}
	}
	if t.tokenFile != nil {
		var err error
		if t.bearer, err = t.tokenFile.get(); err != nil {
			return notSent("cannot use handler.bearer_token_file: " + err.Error())
		}
	}
	if err := t.encode(t.buffer, t.Messages, t.tracing, t.bearer); err != nil {
		return delivery.Result{Reach: delivery.NotSent, Outcome: delivery.Dead, Reason: err.Error()}
	}
	result, err := t.balancer.Send(ctx, t.Messages, func(route balance.Route) (delivery.Result, bool) { return t.post(ctx, route) })
	if err != nil {
		return t.cannotConnect(err)
	}
	if len(t.answer.ErrorOutput) > 0 {
		result.ErrorOutput = strings.TrimSpace(strings.ToValidUTF8(t.hide(string(t.answer.ErrorOutput)), "\uFFFD"))
	}
	return result
}

// post makes the request at one address, as a balance.Transport.
func (t *try) post(ctx context.Context, route balance.Route) (_ delivery.Result, connected bool) {
	req := &t.buffer.Request
	req.Address = route.Address
	req.ConnectTimeout = route.ConnectTimeout
	req.Deadline = t.deadline.Add(route.Extension)
	req.BodyLimit = t.bodyLimitOf
	req.Fresh = t.Caution >= delivery.NewConnection
	req.Check = t.Caution == delivery.CheckFirst
	var err error
	t.answer, err = t.pool.Do(ctx, req)
	outOfStep := errors.Is(err, transport.ErrOutOfStep)
	sentBefore := outOfStep || errors.Is(err, transport.ErrStale)
	if sentBefore {
		// Handlers close idle connections as they please, or leave a body unread. Neither is a failure of this message.
		for _, item := range t.Messages {
			item.Redelivered = true
		}
		req.Fresh = true
		t.buffer.envelopes = nil                                // the first request may still be reading them
		_ = t.encode(t.buffer, t.Messages, t.tracing, t.bearer) // it has worked once
		t.answer, err = t.pool.Do(ctx, req)
	}
	if outOfStep && t.answer.Status/100 == 2 {
		t.pool.StopKeeping() // or every message would be sent twice
	}
	if err != nil {
		return t.failed(ctx, route.Address, err, sentBefore), sentBefore || !isDialError(err)
	}
	if result, found := t.serverAnswer(ctx, route.Address); found {
		return result, true
	}
	if t.tokens != nil {
		t.tokens.answered(&t.tokenAcceptance, t.bearer, t.answer.Status, time.Now())
	}
	return t.interpret(), true
}
