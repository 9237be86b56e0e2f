package webhook

import (
	"cmp"
	"encoding/base64"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/handler/transport"
)

// fixedHeaders are those that no message changes. Those in handler.headers win,
// and an empty one is left out, but for Host, without which every request draws a 400.
func fixedHeaders(q *config.Queue) (head transport.Header) {
	target := q.Handler.URL.Reveal()
	fixed := map[string]config.Secret{"User-Agent": "amqp-supervisor"}
	if target.User != nil {
		fixed["Authorization"] = config.Secret("Basic " + basicCredentials(target.User))
	}
	maps.Copy(fixed, q.Handler.Headers)
	fixed["Host"] = cmp.Or(fixed["Host"], config.Secret(target.Host))
	for _, name := range slices.Sorted(maps.Keys(fixed)) {
		head = head.With(name, strings.Trim(fixed[name].Reveal(), " \t"))
	}
	head = appendEncoded(head, "X-Amqp-Queue", q.Name)
	return appendEncoded(head, "X-Amqp-Vhost", q.VHost)
}

func basicCredentials(user *url.Userinfo) string {
	password, _ := user.Password()
	return base64.StdEncoding.EncodeToString([]byte(user.Username() + ":" + password))
}

// requestBuffer is a request, with the memory that it is built in.
type requestBuffer struct {
	transport.Request
	envelopes []byte
}

// encode builds a request, or says why the messages allow none. Every value that a publisher wrote
// passes an encoder that lets printable ASCII out and nothing else, so none can end its header line.
func (c *Client) encode(d *requestBuffer, items []*delivery.Message, tracing traceHeaders, bearer string) (err error) {
	d.Target, err = appendTarget(d.Target[:0], c.target, items[0])
	if err != nil {
		return err
	}
	d.Header = append(d.Header[:0], c.fixedHeaders...)
	if c.queue.Batched() {
		d.envelopes, err = c.appendBatch(d.envelopes[:0], items)
		c.setBody(d, d.envelopes, "application/json", "")
	} else {
		err = c.encodeMessage(d, items[0])
	}
	if err != nil {
		return err
	}
	if len(c.signingKeys) > 0 {
		d.Header = appendSignature(d.Header, c.signingKeys, webhookID(items, c.queue.IDFrom, c.queue.Batched()), time.Now(), d.Body)
	}
	if bearer != "" {
		d.Header = d.Header.With("Authorization", "Bearer "+bearer)
	}
	d.Header = d.Header.With("traceparent", tracing.parent).With("tracestate", tracing.state)
	return nil
}

func (c *Client) encodeMessage(d *requestBuffer, m *delivery.Message) error {
	content, err := c.contentOf(m)
	if err != nil {
		return err
	}
	idFrom := c.queue.IDFrom
	codings := httpCodings(content.encoding)
	switch c.queue.Handler.Format {
	case config.FormatJSON:
		d.envelopes = appendEnvelopeEnd(appendEnvelopeStart(d.envelopes[:0], &m.Message, content, idFrom), m)
		c.setBody(d, d.envelopes, "application/json", "")
	case config.FormatCloudEvents:
		event := toCloudEvent(m, content, idFrom)
		d.Header = event.appendHeaders(d.Header, c.queue.Handler.Headers)
		c.setBody(d, event.data, cmp.Or(event.contentType, c.queue.Handler.DefaultContentType), codings)
	default:
		c.setBody(d, content.body, content.contentType, codings)
	}
	// The published values go in headers of our own where they are not valid in HTTP's.
	if m.ContentType != "" && m.ContentType != content.contentType {
		d.Header = appendEncoded(d.Header, "X-Amqp-Content-Type", m.ContentType)
	}
	if content.encoding != codings {
		d.Header = appendEncoded(d.Header, "X-Amqp-Content-Encoding", content.encoding)
	}
	if offset, has := m.StreamOffset(); has && c.queue.IsStream() {
		d.Header = d.Header.WithNumber("X-Amqp-Stream-Offset", int(offset))
	}
	d.Header = appendMessageHeaders(d.Header, m, content.messageType, idFrom)
	return nil
}

func (c *Client) setBody(d *requestBuffer, body []byte, contentType, codings string) {
	d.Body = body
	for _, field := range [...][2]string{{"Content-Type", contentType}, {"Content-Encoding", codings}} {
		if _, fixed := c.queue.Handler.Headers[field[0]]; !fixed {
			d.Header = d.Header.With(field[0], field[1])
		}
	}
}

func appendMessageHeaders(head transport.Header, m *delivery.Message, messageType, idFrom string) transport.Header {
	head = appendEncoded(head, "X-Amqp-Exchange", m.Exchange)
	head = appendEncoded(head, "X-Amqp-Routing-Key", m.RoutingKey)
	head = head.WithNumber("X-Amqp-Attempt", m.Attempts+1).With("X-Amqp-Redelivered", strconv.FormatBool(m.Redelivered))
	for _, optional := range [...][2]string{
		{"X-Amqp-Message-Id", m.MessageID}, {"Idempotency-Key", m.PublishersID(idFrom)}, {"X-Amqp-Correlation-Id", m.CorrelationID},
		{"X-Amqp-Reply-To", m.ReplyTo}, {"X-Amqp-Type", messageType}, {"X-Amqp-App-Id", m.AppID}, {"X-Amqp-User-Id", m.UserID},
	} {
		if optional[1] != "" {
			head = appendEncoded(head, optional[0], optional[1])
		}
	}
	if m.Priority != 0 {
		head = head.WithNumber("X-Amqp-Priority", int(m.Priority))
	}
	// RFC 3339 has no year past 9999, which is what milliseconds in place of seconds come to.
	if !m.Timestamp.IsZero() {
		if with, err := m.Timestamp.AppendText(head.Begin("X-Amqp-Timestamp")); err == nil {
			head = transport.Header(with).End()
		}
	}
	return appendPublishersHeaders(head, m.Headers)
}

func appendEncoded(head transport.Header, name, value string) transport.Header {
	return percentEncode(head.Begin(name), value, false).End()
}

// percentEncode escapes % and all but printable ASCII, and a space at either end, which
// HTTP would strip. CloudEvents is stricter, and escapes every space and double quote.
func percentEncode(out transport.Header, value string, strict bool) transport.Header {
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
