package publish

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/message"
)

const headerTable = "X-Amqp-Headers"

// As a reply-to address, this asks for replies on the publisher's own channel.
const directReplyTo = "amq.rabbitmq.reply-to"

// parseHeaders makes a message, but for its body, of the headers that a handler gets. Those that
// describe a delivery, such as X-Amqp-Attempt, are ignored, so that a handler can pass on all that it got.
func parseHeaders(header http.Header) (amqp.Publishing, error) {
	h := headerReader{header: header}
	publishing := amqp.Publishing{
		DeliveryMode:    amqp.Persistent,
		Timestamp:       time.Now(),
		ContentType:     cmp.Or(h.encoded("X-Amqp-Content-Type"), h.short("Content-Type")),
		ContentEncoding: cmp.Or(h.encoded("X-Amqp-Content-Encoding"), h.short("Content-Encoding")),
		MessageId:       cmp.Or(h.encoded("Idempotency-Key"), h.encoded("X-Amqp-Message-Id")),
		Type:            h.encoded("X-Amqp-Type"),
		CorrelationId:   h.encoded("X-Amqp-Correlation-Id"),
		ReplyTo:         h.encoded("X-Amqp-Reply-To"),
		AppId:           h.encoded("X-Amqp-App-Id"),
		Priority:        h.priority("X-Amqp-Priority"),
		Headers:         h.table(headerTable),
	}
	if publishing.MessageId == "" {
		publishing.MessageId = "msg_" + rand.Text()
	}
	if parent := h.short("Traceparent"); parent != "" {
		publishing.Headers = withTrace(publishing.Headers, parent, h.list("Tracestate"))
	}
	if publishing.ReplyTo == directReplyTo {
		h.fail("X-Amqp-Reply-To", errors.New("direct reply-to needs an AMQP connection of the requester's own; name a queue"))
	}
	if h.single("X-Amqp-Headers-Omitted") != "" {
		h.fail("X-Amqp-Headers-Omitted", errors.New("the message's headers would be lost; leave this header out to publish without them"))
	}
	return publishing, h.err
}

// withTrace replaces the trace that a message came with, if it is being passed on.
func withTrace(table amqp.Table, parent, state string) amqp.Table {
	if table == nil {
		table = amqp.Table{}
	}
	table["traceparent"] = parent
	delete(table, "tracestate")
	if state != "" {
		table["tracestate"] = state
	}
	return table
}

// headerReader keeps the first error. It takes names in their canonical form.
type headerReader struct {
	header http.Header
	err    error
}

func (h *headerReader) fail(name string, err error) {
	if h.err == nil {
		h.err = fmt.Errorf("%s: %w", name, err)
	}
}

func (h *headerReader) single(name string) string {
	values := h.header[name]
	if len(values) == 0 {
		return ""
	}
	if len(values) > 1 {
		h.fail(name, errors.New("is given more than once"))
	}
	return values[0]
}

func (h *headerReader) list(name string) string { return strings.Join(h.header[name], ",") }

func (h *headerReader) short(name string) string { return h.checkLength(name, h.single(name)) }

// encoded undoes the percent-encoding in which a handler gets a property.
func (h *headerReader) encoded(name string) string {
	value, err := url.PathUnescape(h.single(name))
	if err != nil {
		h.fail(name, errors.New("is percent-encoded; write a % as %25"))
	}
	return h.checkLength(name, value)
}

func (h *headerReader) checkLength(name, value string) string {
	if len(value) > message.MaxShortString {
		h.fail(name, fmt.Errorf("is %d bytes long; AMQP allows %d", len(value), message.MaxShortString))
	}
	return value
}

func (h *headerReader) priority(name string) uint8 {
	priority, err := strconv.ParseUint(cmp.Or(h.single(name), "0"), 10, 8)
	if err != nil {
		h.fail(name, errors.New("is not a whole number from 0 to 255"))
	}
	return uint8(priority)
}

func (h *headerReader) table(name string) amqp.Table {
	text := h.single(name)
	if text == "" {
		return nil
	}
	table, err := parseTable(text)
	if err != nil {
		h.fail(name, err)
	}
	return table
}
