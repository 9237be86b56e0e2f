package webhook

import (
	"context"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"amqp-supervisor/internal/engine/delivery"
)

// What W3C Trace Context asks to pass on. A valid one may reach 16 KiB, which servers refuse.
const maxTraceState = 512

type traceHeaders struct{ parent, state string }

// publishersTrace validates what the publisher wrote by parsing it.
func publishersTrace(m *delivery.Message) context.Context {
	parent := m.Headers.Text("traceparent")
	if parent == "" {
		return context.Background()
	}
	state := m.Headers.Text("tracestate")
	if len(state) > maxTraceState {
		state = ""
	}
	return propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{"traceparent": parent, "tracestate": state})
}

func traceHeadersOf(ctx context.Context) traceHeaders {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return traceHeaders{}
	}
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return traceHeaders{carrier["traceparent"], carrier["tracestate"]}
}

// startSpan begins the span of an attempt, which is nil without tracing. A batch has many
// publishers, so its span links to them and has no parent.
func (c *Client) startSpan(r delivery.Request) (context.Context, trace.Span) {
	items := r.Messages
	ctx := context.Background()
	first := items[0]
	if !c.queue.Batched() {
		ctx = publishersTrace(first)
	}
	if c.tracer == nil {
		return ctx, nil
	}
	attributes := []attribute.KeyValue{
		attribute.String("messaging.system", "rabbitmq"),
		attribute.String("messaging.operation.name", "process"),
		attribute.String("messaging.operation.type", "process"),
		attribute.String("messaging.destination.name", destinationName(items, c.queue.Name)),
		attribute.String("messaging.destination.subscription.name", c.queue.Name),
	}
	if r.Broker != nil {
		attributes = append(attributes, attribute.String("server.address", r.Broker.Host), attribute.Int("server.port", r.Broker.Port))
	}
	var links []trace.Link
	if c.queue.Batched() {
		attributes = append(attributes, attribute.Int("messaging.batch.message_count", len(items)))
		for _, item := range items {
			if link := trace.LinkFromContext(publishersTrace(item)); link.SpanContext.IsValid() {
				links = append(links, link)
			}
		}
	} else {
		attributes = append(attributes, c.messageAttributes(first, r.Tag)...)
	}
	return c.tracer.Start(ctx, "process "+c.queue.Name,
		trace.WithSpanKind(trace.SpanKindConsumer), trace.WithAttributes(attributes...), trace.WithLinks(links...))
}

func (c *Client) messageAttributes(m *delivery.Message, tag uint64) []attribute.KeyValue {
	attributes := []attribute.KeyValue{
		attribute.Int("supervisor.attempt", m.Attempts+1),
		attribute.Int("messaging.message.body.size", len(m.Body)),
	}
	if tag != 0 {
		attributes = append(attributes, attribute.Int64("messaging.rabbitmq.message.delivery_tag", int64(tag)))
	}
	for _, text := range [...][2]string{
		{"messaging.rabbitmq.destination.routing_key", m.RoutingKey},
		{"messaging.message.id", m.PublishersID(c.queue.IDFrom)},
		{"messaging.message.conversation_id", m.CorrelationID},
	} {
		// Invalid UTF-8 would fail the export of every span in the same batch.
		if text[1] != "" {
			attributes = append(attributes, attribute.String(text[0], string(percentEncode(nil, text[1], false))))
		}
	}
	return attributes
}

// destinationName is EXCHANGE:KEY:QUEUE without its empty parts, and without a key that repeats the
// queue, by OpenTelemetry's conventions for RabbitMQ. A batch of mixed origin has only the queue.
func destinationName(items []*delivery.Message, queue string) string {
	exchange := items[0].Exchange
	key := items[0].RoutingKey
	if slices.ContainsFunc(items, func(m *delivery.Message) bool { return m.Exchange != exchange || m.RoutingKey != key }) {
		return queue
	}
	if key == queue {
		key = ""
	}
	var name []byte
	for _, part := range [...]string{exchange, key} {
		if part != "" {
			name = append(percentEncode(name, part, false), ':')
		}
	}
	return string(name) + queue
}

func endSpan(span trace.Span, answer *delivery.Result) {
	if span == nil {
		return
	}
	span.SetAttributes(attribute.String("supervisor.outcome", string(answer.Outcome)))
	if answer.Status != 0 {
		span.SetAttributes(attribute.Int("http.response.status_code", answer.Status))
	}
	if answer.Outcome != delivery.Ack && answer.Outcome != delivery.Later {
		span.SetAttributes(attribute.String("error.type", answer.Label()))
		span.SetStatus(codes.Error, answer.Reason)
	}
	span.End()
}
