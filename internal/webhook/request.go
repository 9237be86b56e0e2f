package webhook

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/delivery"
	"amqp-supervisor/internal/httpconn"
)

// Many servers refuse a request whose headers pass 8 KiB.
const maxHeadersJSON = 6 << 10

// appendFixedHeaders adds the headers that no message changes. Those in handler.headers win,
// and an empty one is left out, but for Host, without which every request draws a 400.
func (c *Client) appendFixedHeaders(head []byte) []byte {
	target := c.queue.Handler.URL.Reveal()
	fixed := map[string]config.Secret{"User-Agent": "amqp-supervisor"}
	if target.User != nil {
		fixed["Authorization"] = config.Secret(httpconn.BasicAuth(target.User))
	}
	maps.Copy(fixed, c.queue.Handler.Headers)
	fixed["Host"] = cmp.Or(fixed["Host"], config.Secret(target.Host))
	for _, name := range slices.Sorted(maps.Keys(fixed)) {
		head = appendHeader(head, name, fixed[name].Reveal())
	}
	return appendEncoded(head, "X-Amqp-Queue", c.queue.Name)
}

// encode builds a request in buf. Every value that a publisher wrote passes an encoder that
// lets printable ASCII out and nothing else, so none can end its header line.
func (c *Client) encode(buf *buffers, items []*delivery.Message, tracing traceHeaders, bearer string) (head, body []byte) {
	head = buf.head[:0]
	head = append(head, c.start...)
	first, idHeader := items[0], c.queue.IDHeader()
	contentType, encoding := "application/json", ""
	switch {
	case c.queue.Batched():
		buf.body = appendBatch(buf.body[:0], items, idHeader)
		body = buf.body
	case c.queue.Handler.Format == config.FormatJSON:
		buf.body = appendEnvelope(buf.body[:0], first, idHeader)
		body = buf.body
	case c.queue.Handler.Format == config.FormatCloudEvents:
		event := toCloudEvent(first, idHeader)
		head = event.appendHeaders(head, c.queue.Handler.Headers)
		body, contentType, encoding = event.data, event.contentType, first.ContentEncoding
	default:
		body, contentType, encoding = first.Body, first.ContentType, first.ContentEncoding
	}
	if !c.queue.Batched() {
		head = appendMessageHeaders(head, first, idHeader)
	}
	if _, fixed := c.queue.Handler.Headers["Content-Type"]; !fixed {
		if contentType == "" || !isPrintable(contentType) {
			contentType = "application/octet-stream"
		}
		head = appendHeader(head, "Content-Type", contentType)
	}
	if _, fixed := c.queue.Handler.Headers["Content-Encoding"]; !fixed && encoding != "" {
		head = appendEncoded(head, "Content-Encoding", encoding)
	}
	if len(c.signingKeys) > 0 {
		head = appendSignature(head, c.signingKeys, webhookID(items, idHeader, c.queue.Batched()), time.Now(), body)
	}
	if bearer != "" {
		head = appendHeader(head, "Authorization", "Bearer "+bearer)
	}
	head = appendHeader(appendHeader(head, "traceparent", tracing.parent), "tracestate", tracing.state)
	buf.head = append(appendNumber(head, "Content-Length", len(body)), "\r\n"...)
	return buf.head, body
}

func appendMessageHeaders(head []byte, m *delivery.Message, idHeader string) []byte {
	head = appendEncoded(head, "X-Amqp-Exchange", m.Exchange)
	head = appendEncoded(head, "X-Amqp-Routing-Key", m.RoutingKey)
	head = appendNumber(head, "X-Amqp-Attempt", m.Attempts+1)
	head = appendHeader(head, "X-Amqp-Redelivered", strconv.FormatBool(m.Redelivered))
	for _, optional := range [...][2]string{
		{"X-Amqp-Message-Id", m.MessageID}, {"Idempotency-Key", m.PublishersID(idHeader)}, {"X-Amqp-Correlation-Id", m.CorrelationID},
		{"X-Amqp-Reply-To", m.ReplyTo}, {"X-Amqp-Type", m.Type}, {"X-Amqp-App-Id", m.AppID}, {"X-Amqp-User-Id", m.UserID},
	} {
		if optional[1] != "" {
			head = appendEncoded(head, optional[0], optional[1])
		}
	}
	if m.Priority != 0 {
		head = appendNumber(head, "X-Amqp-Priority", int(m.Priority))
	}
	if !m.Timestamp.IsZero() {
		head = append(m.Timestamp.AppendFormat(append(head, "X-Amqp-Timestamp: "...), time.RFC3339), "\r\n"...)
	}
	const name = "X-Amqp-Headers: "
	with := m.Headers.AppendJSON(append(head, name...))
	if len(with)-len(head)-len(name) > maxHeadersJSON {
		return appendHeader(head, "X-Amqp-Headers-Omitted", "true")
	}
	return append(with, "\r\n"...)
}

func appendHeader(head []byte, name, value string) []byte {
	if value == "" {
		return head
	}
	return append(append(append(append(head, name...), ": "...), value...), "\r\n"...)
}

func appendNumber(head []byte, name string, value int) []byte {
	return append(strconv.AppendInt(append(append(head, name...), ": "...), int64(value), 10), "\r\n"...)
}

func appendEncoded(head []byte, name, value string) []byte {
	return append(percentEncode(append(append(head, name...), ": "...), value, false), "\r\n"...)
}

// percentEncode escapes % and all but printable ASCII, and a space at either end, which
// HTTP would strip. CloudEvents is stricter, and escapes every space and double quote.
func percentEncode(out []byte, value string, strict bool) []byte {
	const hex = "0123456789ABCDEF"
	for i := range len(value) {
		b := value[i]
		if b < ' ' || b > '~' || b == '%' || b == '"' && strict || b == ' ' && (strict || i == 0 || i == len(value)-1) {
			out = append(out, '%', hex[b>>4], hex[b&0xF])
		} else {
			out = append(out, b)
		}
	}
	return out
}

func isPrintable(value string) bool {
	for i := range len(value) {
		if value[i] < ' ' || value[i] > '~' {
			return false
		}
	}
	return true
}
