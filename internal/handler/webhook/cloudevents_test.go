package webhook

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cloudevents/sdk-go/v2/event"
	cehttp "github.com/cloudevents/sdk-go/v2/protocol/http"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/test/expect"
)

func received(t *testing.T, c *Client, m message.Message) *event.Event {
	t.Helper()
	req, _ := encoded(t, c, items(m))
	e, err := cehttp.NewEventFromHTTPRequest(req)
	if err == nil {
		err = e.Validate()
	}
	if err != nil {
		t.Fatalf("the SDK refuses %v: %v", req.Header, err)
	}
	return e
}

func structured(body string) message.Message {
	return message.Message{Body: []byte(body), MadeUpID: "made-up", Properties: message.Properties{ContentType: "application/cloudevents+json; charset=utf-8"}}
}

func TestCloudEvents(t *testing.T) {
	c := newClient(t, nowhere, "handler: {format: cloudevents}")
	const required = `{"specversion": "1.0", "id": "e1", "source": "/s", "type": "t", `
	const derived = "made-up /exchanges/amq.default amqp.message"
	for name, row := range map[string]struct {
		message.Message
		want string // id, source, type, subject, year, extensions, content type and data
	}{
		"plain": {message.Message{
			Exchange: "shop", RoutingKey: "order.new", Body: []byte("hi"), Headers: message.Headers{"ce-id": "not an event"},
			Properties: message.Properties{MessageID: "m", Timestamp: sentAt, ContentType: "text/plain"},
		}, `m /exchanges/shop order.new "order.new" 2026 map[] text/plain hi`},
		"binary mode": {message.Message{Body: []byte("hi"), RoutingKey: "k", Headers: message.Headers{
			"cloudEvents:specversion": "1.0", "cloudEvents_id": "e1", "ce-id": "a second", "ce-source": []byte("/s"), "ce_type": "t",
			"cloudEvents:time": sentAt, "ce-count": int32(7), "ce-datacontenttype": "a/b",
		}}, `e1 /s t "" 2026 map[count:7] a/b hi`},
		"structured":       {structured(required + `"subject": "x", "on": true, "off": null, "data": {"a": 1}}`), `e1 /s t "x" 1 map[on:true] application/json {"a": 1}`},
		"structured text":  {structured(required + `"datacontenttype": "text/plain", "data": "a\"b"}`), `e1 /s t "" 1 map[] text/plain a"b`},
		"structured bytes": {structured(required + `"data_base64": "aGk="}`), `e1 /s t "" 1 map[] application/octet-stream hi`},
		"not an event":     {structured(`[1`), derived + ` "" 1 map[] application/octet-stream [1`},
		"hostile": {
			structured(`{"specversion": "9", "id": "", "source": "#", "time": "now", "dataschema": "relative", "a\r\nb": 1, "ok": "a\r\nb", "long": "` +
				strings.Repeat("v", 2000) + `", "datacontenttype": "a/` + strings.Repeat("b", 2000) + `"}`),
			derived + ` "" 1 map[ok:a%0D%0Ab] application/octet-stream `,
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := received(t, c, row.Message)
			expect.Equal(t, fmt.Sprintf("%s %s %s %q %d %v %s %s", e.ID(), e.Source(), e.Type(), e.Subject(), e.Time().Year(), e.Extensions(), e.DataContentType(), e.Data()),
				row.want)
		})
	}
}

func TestManyExtensionsAreCutToFit(t *testing.T) {
	headers := message.Headers{"ce-specversion": "1.0"}
	for i := range 100 {
		headers[fmt.Sprint("ce-x", i)] = strings.Repeat("v", 1000)
	}
	expect.Equal(t, len(received(t, newClient(t, nowhere, "handler: {format: cloudevents}"), message.Message{Headers: headers}).Extensions()), 5)
}

func FuzzCloudEvent(f *testing.F) {
	for _, name := range []string{"id", "source", "type", "subject", "time", "dataschema", "datacontenttype", "specversion", "data", "x"} {
		f.Add(name, `http://a"b/ é`, []byte(`{"specversion": "1.0", "`+name+`": " "}`))
	}
	f.Add("datacontenttype", "application/cloudevents+json", []byte(`null`))
	c := newClient(f, nowhere, "handler: {format: cloudevents}")
	f.Fuzz(func(t *testing.T, name, value string, body []byte) {
		received(t, c, structured(string(body)))
		received(t, c, message.Message{Body: body, Headers: message.Headers{"ce_specversion": "1.0", "ce-" + name: value}})
		received(t, c, message.Message{Exchange: value, RoutingKey: value, Properties: message.Properties{ContentType: value, MessageID: name, Type: name}})
	})
}
