package webhook

import (
	"encoding/base64"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/message/selector"
)

// The most that an attempt adds to the unchanging part of an envelope, with the array's punctuation.
const envelopeEndSize = len(`[,"attempt":2147483647,"redelivered":false}]`)

// BatchSize is the most bytes that a message adds to a batch.
func (c *Client) BatchSize(item *delivery.Message) int {
	if item.Encoded.By != delivery.Sender(c) {
		item.Encoded = c.encodeForBatch(item)
	}
	return item.Encoded.Size
}

func (c *Client) encodeForBatch(item *delivery.Message) delivery.Encoded {
	selector.ReadBody(c.queue, &item.Message, item.OpenBody)
	content, err := c.contentOf(item)
	if err != nil {
		return delivery.Encoded{By: c, Size: int(c.queue.Batch.MaxBytes) + 1} // so it goes alone, and fails alone
	}
	start := appendEnvelopeStart(make([]byte, 0, envelopeRoom(len(content.body))), &item.Message, content, c.queue.IDFrom)
	encoded := delivery.Encoded{By: c, Size: len(start) + envelopeEndSize}
	// A prefetch of unpacked bodies could be a thousand times as large as its messages.
	if !content.unpacked {
		encoded.Start = start
	}
	return encoded
}

func (c *Client) appendBatch(out []byte, items []*delivery.Message) ([]byte, error) {
	separator := byte('[')
	for _, item := range items {
		out = append(out, separator)
		separator = ','
		if item.Encoded.By == delivery.Sender(c) && item.Encoded.Start != nil {
			out = append(out, item.Encoded.Start...)
		} else if content, err := c.contentOf(item); err == nil {
			out = appendEnvelopeStart(out, &item.Message, content, c.queue.IDFrom)
		} else {
			return out, err
		}
		out = appendEnvelopeEnd(out, item)
	}
	return append(out, ']'), nil
}

func appendEnvelopeEnd(out []byte, item *delivery.Message) []byte {
	out = strconv.AppendInt(append(out, `,"attempt":`...), int64(item.Attempts+1), 10)
	return append(strconv.AppendBool(append(out, `,"redelivered":`...), item.Redelivered), '}')
}

// appendEnvelopeStart appends the part of an envelope that is the same at every attempt.
func appendEnvelopeStart(out []byte, m *message.Message, c content, idFrom string) []byte {
	out = message.AppendJSONString(append(out, `{"queue":`...), m.Queue)
	out = message.AppendJSONString(append(out, `,"exchange":`...), m.Exchange)
	out = message.AppendJSONString(append(out, `,"routing_key":`...), m.RoutingKey)
	if id := m.PublishersID(idFrom); idFrom != "" && id != "" {
		out = message.AppendJSONString(append(out, `,"id":`...), id)
	}
	properties := m.Properties
	properties.ContentEncoding = c.encoding
	properties.Type = c.messageType
	out = properties.AppendProperties(append(out, `,"properties":`...))
	out = m.Headers.AppendJSON(append(out, `,"headers":`...))
	// Growing at the envelope's end would copy the whole body once more.
	out = slices.Grow(out, base64.StdEncoding.EncodedLen(len(c.body))+len(`,"body_base64":""`)+envelopeEndSize)
	// jsontext checks UTF-8 too, and is several times faster than encoding/json.
	if isJSONType(c.contentType) && jsontext.Value(c.body).IsValid(jsontext.AllowDuplicateNames(true)) {
		return append(append(out, `,"body":`...), c.body...)
	}
	return message.AppendJSONBase64(append(out, `,"body_base64":`...), c.body)
}
