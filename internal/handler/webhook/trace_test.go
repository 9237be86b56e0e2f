package webhook

import (
	"net/http"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/test/expect"
)

const (
	traceID, parentID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
	traceparent       = "00-" + traceID + "-" + parentID + "-01"
)

func TestTraceIsPassedOnWhereValid(t *testing.T) {
	c, long := newClient(t, nowhere, ""), strings.Repeat("v", 256)
	for _, row := range []struct {
		parent, state any
		want          traceHeaders
	}{
		{traceparent, "a=1,b=2", traceHeaders{traceparent, "a=1,b=2"}},
		{[]byte(traceparent), nil, traceHeaders{traceparent, ""}},
		{traceparent, "a=1\r\nB: 2", traceHeaders{traceparent, ""}},
		{traceparent, "a\u0161=1", traceHeaders{traceparent, ""}},
		{traceparent, "a=" + long + ",b=" + long, traceHeaders{traceparent, ""}},
		{"00-garbage", "a=1", traceHeaders{}},
	} {
		req, _ := encoded(t, c, items(message.Message{Headers: message.Headers{"traceparent": row.parent, "tracestate": row.state}}))
		expect.Equal(t, traceHeaders{req.Header.Get("Traceparent"), req.Header.Get("Tracestate")}, row.want)
	}
}

func TestSpans(t *testing.T) {
	for keys, batched := range map[string]bool{"": false, "batch: {size: 2}": true} {
		sent := make(chan string, 1)
		c := newClient(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
			sent <- r.Header.Get("Traceparent")
			w.WriteHeader(http.StatusInternalServerError)
		}), keys)
		recorder := tracetest.NewSpanRecorder()
		c.tracer = sdk.NewTracerProvider(sdk.WithSpanProcessor(recorder)).Tracer("")
		c.try(items(message.Message{Headers: message.Headers{"traceparent": traceparent}}))

		span := recorder.Ended()[0]
		own, publishers := span.SpanContext(), span.Parent()
		if batched {
			publishers = span.Links()[0].SpanContext
		}
		attributes := attribute.NewSet(span.Attributes()...)
		outcome, _ := attributes.Value("supervisor.outcome")
		expect.Equal(t, []any{span.Name(), span.Status().Code, outcome.AsString(), publishers.SpanID().String(), own.TraceID().String() != traceID},
			[]any{"process orders", codes.Error, "retry", parentID, batched})
		expect.Equal(t, (<-sent)[:52], "00-"+own.TraceID().String()+"-"+own.SpanID().String())
	}
}

func TestSpansNameTheDestinationAndTheError(t *testing.T) {
	c := newClient(t, obliging(t)+"/?t={type}", "handler: {on_status: {202: later}}")
	recorder := tracetest.NewSpanRecorder()
	c.tracer = sdk.NewTracerProvider(sdk.WithSpanProcessor(recorder)).Tracer("")
	for i, row := range []struct{ exchange, key, kind, status, destination, errorType string }{
		{"shop", "order.new", "t", "200", "shop:order.new:orders", ""},
		{"shop", "", "t", "202", "shop:orders", ""},
		{"", "orders", "t", "503", "orders", "503"},
		{"shop", "\xff", "", "200", "shop:%FF:orders", "unsendable"},
	} {
		c.try(items(message.Message{Exchange: row.exchange, RoutingKey: row.key, Body: []byte(row.status), Properties: message.Properties{Type: row.kind}}))
		attributes := attribute.NewSet(recorder.Ended()[i].Attributes()...)
		destination, _ := attributes.Value("messaging.destination.name")
		errorType, _ := attributes.Value("error.type")
		expect.Equal(t, []string{destination.AsString(), errorType.AsString()}, []string{row.destination, row.errorType})
	}
	expect.Equal(t, destinationName(items(message.Message{Exchange: "a"}, message.Message{Exchange: "b"}), "orders"), "orders")
}

func TestSpansSayWhereTheMessageCameFrom(t *testing.T) {
	c := newClient(t, serve(t, func(http.ResponseWriter, *http.Request) {}), "")
	recorder := tracetest.NewSpanRecorder()
	c.tracer = sdk.NewTracerProvider(sdk.WithSpanProcessor(recorder)).Tracer("")
	m := message.Message{Body: []byte("four"), Properties: message.Properties{CorrelationID: "c-1"}}
	c.Send(t.Context(), delivery.Request{Messages: items(m), Broker: &delivery.Broker{Host: "rabbit", Port: 5671}, Tag: 7})
	attributes := attribute.NewSet(recorder.Ended()[0].Attributes()...)
	expect.Contains(t, attributes.Encoded(attribute.DefaultEncoder()), "server.address=rabbit", "server.port=5671",
		"messaging.rabbitmq.message.delivery_tag=7", "messaging.message.conversation_id=c-1", "messaging.message.body.size=4")
}
