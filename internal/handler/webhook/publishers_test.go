package webhook

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/test/expect"
)

func TestAMQP10FramingIsTakenOff(t *testing.T) {
	const order = `{"order":1}`
	long := `{"order":1,"note":"` + strings.Repeat("x", 300) + `"}`
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	fmt.Fprint(packer, order)
	packer.Close()
	short := func(start, text string) string { return start + string([]byte{byte(len(text))}) + text }
	for name, c := range map[string]struct{ body, encoding, want string }{
		"a string":          {body: short("\x00\x53\x77\xa1", order), want: order},
		"a long string":     {body: "\x00\x53\x77\xb1" + string(binary.BigEndian.AppendUint32(nil, uint32(len(long)))) + long, want: long},
		"bytes":             {body: short("\x00\x53\x77\xa0", order), want: order},
		"a long descriptor": {body: short("\x00\x80\x00\x00\x00\x00\x00\x00\x00\x77\xa1", order), want: order},
		"two data sections": {body: short("\x00\x53\x75\xa0", order[:4]) + short("\x00\x53\x75\xa0", order[4:]), want: order},
		"a footer":          {body: short("\x00\x53\x77\xa1", order) + "\x00\x53\x78\xc1\x01\x00", want: order},
		"packed":            {body: short("\x00\x53\x77\xa0", packed.String()), encoding: "gzip", want: order},
	} {
		t.Run(name, func(t *testing.T) {
			sent := make(chan string, 1)
			client := newClient(t, serve(t, func(_ http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				sent <- r.URL.Path + " " + r.Header.Get("X-Amqp-Type") + string(body)
			})+"/{body:order}", "handler: {decompress: true}")
			batch := items(message.Message{Body: []byte(c.body), Properties: message.Properties{Type: "amqp-1.0", ContentEncoding: c.encoding}})
			if result := client.try(batch); result.Status != 200 {
				t.Fatal(result.Reason)
			}
			expect.Equal(t, <-sent, "/1 "+c.want)
			expect.Equal(t, string(batch[0].Body), c.body)
		})
	}
}

func TestAMQP10BodyThatIsNeitherTextNorBytesStaysAsItIs(t *testing.T) {
	c := newClient(t, nowhere, "")
	for _, row := range [][2]string{
		{"amqp-1.0", "\x00\x53\x77\xc1\x01\x00"},         // a map
		{"amqp-1.0", "\x00\x53\x76\x45"},                 // a sequence
		{"amqp-1.0", "\x00\x53\x77\xb1\xff\xff\xff\xff"}, // cut short
		{"amqp-1.0", "\x00\x53\x77\xa1\x01ab"},
		{"amqp-1.0", ""},
		{"other", "\x00\x53\x77\xa1\x01a"},
	} {
		req, body := encoded(t, c, items(message.Message{Body: []byte(row[1]), Properties: message.Properties{Type: row[0]}}))
		expect.Equal(t, [2]string{req.Header.Get("X-Amqp-Type"), string(body)}, row)
	}
}

func TestAMQP10TextIsJSONInAnEnvelope(t *testing.T) {
	_, body := encoded(t, newClient(t, nowhere, "batch: {size: 2}, handler: {default_content_type: application/json}"),
		items(message.Message{Body: []byte("\x00\x53\x77\xa1\x03[1]"), Properties: message.Properties{Type: "amqp-1.0"}}))
	expect.Contains(t, string(body), `"properties":{}`, `"body":[1]`)
}

func TestOnlyTheLargestHeadersAreLeftOut(t *testing.T) {
	c := newClient(t, nowhere, "")
	req, _ := encoded(t, c, items(message.Message{Headers: message.Headers{
		"type": "App\\Order", "stamp": strings.Repeat("x", 7<<10), "träce": strings.Repeat("é", 900), "note": strings.Repeat("x", 1000),
	}}))
	expect.Contains(t, req.Header.Get("X-Amqp-Headers"), `"type":"App\\Order"`, `"note":`)
	expect.Equal(t, req.Header.Get("X-Amqp-Headers-Omitted"), "true")
	expect.Equal(t, req.Header.Get("X-Amqp-Headers-Omitted-Names"), `["stamp","tr\u00e4ce"]`)

	many := message.Headers{"type": "t"}
	for i := range 5000 {
		many[fmt.Sprint("header-", i)] = int32(i)
	}
	req, _ = encoded(t, c, items(message.Message{Headers: many}))
	kept, names := req.Header.Get("X-Amqp-Headers"), req.Header.Get("X-Amqp-Headers-Omitted-Names")
	expect.Contains(t, kept, `"type":"t"`)
	expect.Equal(t, []bool{json.Valid([]byte(kept)), len(kept) <= 6<<10, len(kept) > 6000}, []bool{true, true, true})
	expect.Equal(t, []bool{json.Valid([]byte(names)), len(names) <= 512}, []bool{true, true})
}

func TestWebhookIDHasNoDot(t *testing.T) {
	c := newClient(t, nowhere, "id_from: routing_key, handler: {signing_secrets: [whsec_bmV3]}")
	for want, m := range map[string]message.Message{
		"a%2Eb%2E":  {Properties: message.Properties{MessageID: "a.b."}},
		"a%252Eb":   {Properties: message.Properties{MessageID: "a%2Eb"}},
		"order%2E1": {RoutingKey: "order.1"},
	} {
		req, body := encoded(t, c, items(m))
		expect.Equal(t, req.Header.Get("Webhook-Id"), want)
		expect.Equal(t, req.Header.Get("Webhook-Signature"), sign("new", req, body))
	}
}

func TestRetryAfterIsByTheHandlersClock(t *testing.T) {
	for _, off := range []time.Duration{-time.Hour, 0, time.Hour} {
		c := newClient(t, serve(t, func(w http.ResponseWriter, _ *http.Request) {
			itsNow := time.Now().Add(off).UTC()
			w.Header().Set("Date", itsNow.Format(http.TimeFormat))
			w.Header().Set("Retry-After", itsNow.Add(time.Minute).Format(http.TimeFormat))
			w.WriteHeader(http.StatusServiceUnavailable)
		}), "")
		expect.Equal(t, c.try(blank(1)).RetryAfter, time.Minute)
	}
}

func TestHandlersOwn400IsNotRepeatedThoughItEndsTheConnection(t *testing.T) {
	for says, want := range map[string]int32{"no order number": 1, "Bad request syntax ('mPOST / HTTP/1.1')": 2} {
		var refusals atomic.Int32
		c := newClient(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.ContentLength > 0 {
				refusals.Add(1)
				w.Header().Set("Connection", "close")
				http.Error(w, says, http.StatusBadRequest)
			}
		}), "")
		c.try(blank(1))
		c.try(blank(1))
		expect.Equal(t, c.try(items(message.Message{Body: []byte("bad")})).Status, 400)
		expect.Equal(t, refusals.Load(), want)
	}
}
