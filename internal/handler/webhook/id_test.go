package webhook

import (
	"encoding/json"
	"net/http"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/test/expect"
)

const signedWithIDFrom = "id_from: 'header:id', handler: {signing_secrets: [whsec_YSBzZWNyZXQgdGhhdCBvbmx5IHRlc3RzIHVzZQ==], "

func task(id string) message.Message { return message.Message{Headers: message.Headers{"id": id}} }

func TestIDFromAHeaderStaysTextInHeadersAndSpans(t *testing.T) {
	const sent = "a%0D%0AX-Evil:1"
	received := make(chan http.Header, 1)
	c := newClient(t, serve(t, func(_ http.ResponseWriter, r *http.Request) { received <- r.Header }), signedWithIDFrom+"format: cloudevents}")
	recorder := tracetest.NewSpanRecorder()
	c.tracer = sdk.NewTracerProvider(sdk.WithSpanProcessor(recorder)).Tracer("")
	c.try(items(task("a\r\nX-Evil:1")))

	header := <-received
	for name, want := range map[string]string{"Idempotency-Key": sent, "Webhook-Id": sent, "Ce-Id": sent, "X-Amqp-Message-Id": "", "X-Evil": ""} {
		expect.Equal(t, name+": "+header.Get(name), name+": "+want)
	}
	attributes := attribute.NewSet(recorder.Ended()[0].Attributes()...)
	id, _ := attributes.Value("messaging.message.id")
	expect.Equal(t, id.AsString(), sent)
}

func TestBatchHasTheIDsFromHeaders(t *testing.T) {
	type envelope struct {
		ID         string
		Properties map[string]string
	}
	c := newClient(t, nowhere, signedWithIDFrom+"format: json}, batch: {size: 3}")
	_, body := encoded(t, c, items(task("a"), task(""), message.Message{Properties: message.Properties{MessageID: "m"}}))
	var got []envelope
	expect.Equal(t, json.Unmarshal(body, &got), nil)
	expect.Equal(t, got, []envelope{{"a", map[string]string{}}, {"", map[string]string{}}, {"m", map[string]string{"message_id": "m"}}})

	first, _ := encoded(t, c, items(task("a"), task("b")))
	redelivered, _ := encoded(t, c, items(task("b"), task("a")))
	expect.Equal(t, redelivered.Header.Get("Webhook-Id"), first.Header.Get("Webhook-Id"))
}
