package webhook

import (
	"bytes"
	"encoding/json"
	"mime"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/message/coding"
	"amqp-supervisor/test/expect"
)

// The tests of encoding send nothing.
const nowhere = "http://127.0.0.1:1/hook?a=1"

var sentAt = time.Date(2026, 1, 5, 10, 0, 0, 0, time.UTC)

func TestRequestHeaders(t *testing.T) {
	req, body := encoded(t, newClient(t, "http://user:p%40ss@127.0.0.1:1/a%2Fb?c=d", ""), items(message.Message{
		Exchange: "shop", RoutingKey: " é 100%\r\n", Attempts: 2, Redelivered: true, Body: []byte("\x00\xff"), Headers: message.Headers{"Host": "é"},
		Properties: message.Properties{
			ContentType: "text/plain; charset=utf-8", ContentEncoding: "gzip", MessageID: "m", CorrelationID: "c", ReplyTo: "r",
			Type: "t", AppID: "a", UserID: "u", Priority: 3, Timestamp: sentAt,
		},
	}))
	expect.Equal(t, []string{req.Method, req.Host, req.RequestURI, string(body)}, []string{"POST", "127.0.0.1:1", "/a%2Fb?c=d", "\x00\xff"})
	expect.Equal(t, req.Header, http.Header{
		"Authorization": {"Basic dXNlcjpwQHNz"}, "User-Agent": {"amqp-supervisor"},
		"Content-Type": {"text/plain; charset=utf-8"}, "Content-Encoding": {"gzip"}, "Content-Length": {"2"},
		"X-Amqp-Queue": {"orders"}, "X-Amqp-Vhost": {"/"}, "X-Amqp-Exchange": {"shop"}, "X-Amqp-Routing-Key": {"%20%C3%A9 100%25%0D%0A"},
		"X-Amqp-Attempt": {"3"}, "X-Amqp-Redelivered": {"true"}, "X-Amqp-Headers": {`{"Host":"\u00e9"}`},
		"X-Amqp-Message-Id": {"m"}, "Idempotency-Key": {"m"}, "X-Amqp-Correlation-Id": {"c"}, "X-Amqp-Reply-To": {"r"}, "X-Amqp-Type": {"t"},
		"X-Amqp-App-Id": {"a"}, "X-Amqp-User-Id": {"u"}, "X-Amqp-Priority": {"3"}, "X-Amqp-Timestamp": {"2026-01-05T10:00:00Z"},
	})

	req, _ = encoded(t, newClient(t, nowhere, ""), blank(1))
	expect.Equal(t, req.Header, http.Header{
		"User-Agent": {"amqp-supervisor"}, "Content-Type": {"application/octet-stream"}, "Content-Length": {"0"},
		"X-Amqp-Queue": {"orders"}, "X-Amqp-Vhost": {"/"}, "X-Amqp-Exchange": {""}, "X-Amqp-Routing-Key": {""},
		"X-Amqp-Attempt": {"1"}, "X-Amqp-Redelivered": {"false"}, "X-Amqp-Headers": {"{}"},
	})
}

func TestConfiguredHeadersWin(t *testing.T) {
	m := message.Message{Properties: message.Properties{ContentType: "text/plain", ContentEncoding: "utf-8"}}
	req, _ := encoded(t, newClient(t, nowhere,
		"handler: {format: cloudevents, headers: {host: own, content-type: a/b, content-encoding: '', ce-source: /own}}"), items(m))
	expect.Equal(t, [][]string{{req.Host}, req.Header["Content-Type"], req.Header["Content-Encoding"], req.Header["Ce-Source"]},
		[][]string{{"own"}, {"a/b"}, nil, {"/own"}})
	req, _ = encoded(t, newClient(t, nowhere, "handler: {headers: {Host: ''}}"), items(m))
	expect.Equal(t, req.Host, "127.0.0.1:1")
}

func TestLargeHeaderTablesAreLeftOut(t *testing.T) {
	for size, want := range map[int][]any{6 << 10: {6 << 10, ""}, 6<<10 + 1: {len("{}"), "true"}} {
		table := message.Headers{"k": strings.Repeat("v", size-len(`{"k":""}`))}
		req, _ := encoded(t, newClient(t, nowhere, ""), items(message.Message{Headers: table}))
		expect.Equal(t, []any{len(req.Header.Get("X-Amqp-Headers")), req.Header.Get("X-Amqp-Headers-Omitted")}, want)
	}
}

func TestEnvelope(t *testing.T) {
	c := newClient(t, nowhere, "handler: {format: json}")
	for _, row := range [][3]string{
		{"application/json", `{"n": 12345678901234567890}`, `"body":{"n": 12345678901234567890}`},
		{"Application/Problem+JSON; charset=utf-8", `1`, `"body":1`},
		{"application/json", `1,"attempt":9`, `"body_base64":"MSwiYXR0ZW1wdCI6OQ=="`},
		{"application/json", "\"\xff\"", `"body_base64":"Iv8i"`},
		{"application/json", "", `"body_base64":""`},
		{"text/plain", `1`, `"body_base64":"MQ=="`},
	} {
		req, body := encoded(t, c, items(message.Message{
			Exchange: "shop", RoutingKey: "k", Headers: message.Headers{"h": true}, Body: []byte(row[1]),
			Properties: message.Properties{ContentType: row[0], ContentEncoding: "e"},
		}))
		expect.Equal(t, string(body), `{"queue":"orders","exchange":"shop","routing_key":"k","properties":{"content_type":"`+row[0]+
			`","content_encoding":"e"},"headers":{"h":true},`+row[2]+`,"attempt":1,"redelivered":false}`)
		expect.Equal(t, []string{req.Header.Get("Content-Type"), req.Header.Get("Content-Encoding")}, []string{"application/json", ""})
	}
}

type envelope struct {
	Attempt    int
	RoutingKey string `json:"routing_key"`
	Body       json.RawMessage
	Bytes      []byte `json:"body_base64"`
}

func TestBatchIsAnArrayWithinItsReckonedSize(t *testing.T) {
	c := newClient(t, nowhere, "batch: {size: 5}")
	batch := items(message.Message{Body: []byte("a")}, message.Message{Body: []byte("b")})
	reckoned := c.BatchSize(batch[0]) + c.BatchSize(batch[1])
	batch[1].Attempts = 999_999_999
	want := []envelope{{Attempt: 1, Bytes: []byte("a")}, {Attempt: 1_000_000_000, Bytes: []byte("b")}}
	for size := 1; size <= 2; size++ {
		req, body := encoded(t, c, batch[:size])
		var got []envelope
		if err := json.Unmarshal(body, &got); err != nil || len(body) > reckoned || req.Header["X-Amqp-Attempt"] != nil {
			t.Errorf("%v; %d bytes of %d; %v", err, len(body), reckoned, req.Header)
		}
		expect.Equal(t, got, want[:size])
	}
}

func FuzzRequest(f *testing.F) {
	f.Add("a\r\nAuthorization: x\r\n\r\nGET / HTTP/1.1", "Transfer-Encoding", "chunked", []byte("0\r\n\r\n"), int64(0))
	f.Add(" %41\x00\xff\t", "tracestate", "a=b\r\nHost: x", []byte{}, int64(-1<<62))
	f.Add("application/json", "traceparent", traceparent+"\r\nA: b", []byte(`{"a":1}`), int64(1<<40))
	const signed = "signing_secrets: [whsec_YWJj]"
	raw, wrapped := newClient(f, nowhere, "handler: {"+signed+"}"), newClient(f, nowhere, "handler: {format: json, "+signed+"}")
	f.Fuzz(func(t *testing.T, text, name, value string, body []byte, seconds int64) {
		headers := message.Headers{"traceparent": traceparent}
		headers[name] = value
		batch := items(message.Message{Exchange: text, RoutingKey: text, Headers: headers, Body: body, Properties: message.Properties{
			ContentType: text, ContentEncoding: text, MessageID: text, CorrelationID: text, ReplyTo: text, Type: text, AppID: text, UserID: text,
			Timestamp: time.Unix(seconds, 0).UTC(),
		}})
		req, got := encoded(t, raw, batch)
		expect.Equal(t, []string{req.Host, req.RequestURI, string(got)}, []string{"127.0.0.1:1", "/hook?a=1", string(body)})
		fixed := map[string]string{"User-Agent": "amqp-supervisor", "X-Amqp-Queue": "orders", "X-Amqp-Vhost": "/", "X-Amqp-Attempt": "1", "X-Amqp-Redelivered": "false"}
		for header, values := range req.Header {
			expect.Equal(t, len(values), 1)
			switch header {
			case "X-Amqp-Exchange", "X-Amqp-Routing-Key", "X-Amqp-Message-Id", "Idempotency-Key", "X-Amqp-Correlation-Id", "X-Amqp-Reply-To",
				"X-Amqp-Type", "X-Amqp-App-Id", "X-Amqp-User-Id", "X-Amqp-Content-Encoding", "X-Amqp-Content-Type":
				decoded, _ := url.PathUnescape(values[0])
				expect.Equal(t, decoded, text)
			case "X-Amqp-Headers":
				var table map[string]string
				if err := json.Unmarshal([]byte(values[0]), &table); err != nil || utf8.ValidString(name) && utf8.ValidString(value) && table[name] != value {
					t.Errorf("%v in %s", err, values[0])
				}
			case "Webhook-Signature":
				expect.Equal(t, values[0], sign("abc", req, got))
			case "Content-Type":
				if media, _, err := mime.ParseMediaType(values[0]); err != nil || !strings.Contains(media, "/") {
					t.Errorf("the type %q: %v", values[0], err)
				}
			case "Content-Encoding":
				for part := range strings.SplitSeq(values[0], ", ") {
					expect.Equal(t, coding.Transforms(part) && part == strings.ToLower(part), true)
				}
			case "X-Amqp-Timestamp":
				_, err := time.Parse(time.RFC3339, values[0])
				expect.Equal(t, err, nil)
			case "Content-Length", "X-Amqp-Headers-Omitted", "Traceparent", "Tracestate", "Webhook-Id", "Webhook-Timestamp":
			default:
				if want, allowed := fixed[header]; !allowed || values[0] != want {
					t.Errorf("the publisher set %s: %s", header, values[0])
				}
			}
		}

		_, got = encoded(t, wrapped, batch)
		var e envelope
		if err := json.Unmarshal(got, &e); err != nil || e.Attempt != 1 || utf8.ValidString(text) && e.RoutingKey != text ||
			!bytes.Equal(e.Bytes, body) && !bytes.Equal(e.Body, bytes.TrimSpace(body)) {
			t.Errorf("%v in %s", err, got)
		}
	})
}
