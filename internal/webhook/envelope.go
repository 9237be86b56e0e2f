package webhook

import (
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"amqp-supervisor/internal/delivery"
	"amqp-supervisor/internal/message"
)

// The most that an attempt adds to the unchanging part of an envelope, with the array's punctuation.
const envelopeEndSize = len(`[,"attempt":2147483647,"redelivered":false}]`)

// BatchSize is the most bytes that a message adds to a batch.
func (c *Client) BatchSize(item *delivery.Message) int {
	if item.Encoded == nil {
		item.Encoded = appendEnvelopeStart(make([]byte, 0, len(item.Body)*4/3+384), &item.Message, c.queue.IDHeader())
	}
	return len(item.Encoded) + envelopeEndSize
}

func appendBatch(out []byte, items []*delivery.Message, idHeader string) []byte {
	separator := byte('[')
	for _, item := range items {
		out = appendEnvelope(append(out, separator), item, idHeader)
		separator = ','
	}
	return append(out, ']')
}

func appendEnvelope(out []byte, item *delivery.Message, idHeader string) []byte {
	if item.Encoded != nil {
		out = append(out, item.Encoded...)
	} else {
		out = appendEnvelopeStart(out, &item.Message, idHeader)
	}
	out = strconv.AppendInt(append(out, `,"attempt":`...), int64(item.Attempts+1), 10)
	return append(strconv.AppendBool(append(out, `,"redelivered":`...), item.Redelivered), '}')
}

// jsontext checks UTF-8 too, and is several times faster than encoding/json.
func appendEnvelopeStart(out []byte, m *message.Message, idHeader string) []byte {
	out = message.AppendJSONString(append(out, `{"queue":`...), m.Queue)
	out = message.AppendJSONString(append(out, `,"exchange":`...), m.Exchange)
	out = message.AppendJSONString(append(out, `,"routing_key":`...), m.RoutingKey)
	if id := m.PublishersID(idHeader); idHeader != "" && id != "" {
		out = message.AppendJSONString(append(out, `,"id":`...), id)
	}
	out = m.AppendProperties(append(out, `,"properties":`...))
	out = m.Headers.AppendJSON(append(out, `,"headers":`...))
	if isJSONType(m.ContentType) && jsontext.Value(m.Body).IsValid(jsontext.AllowDuplicateNames(true)) {
		return append(append(out, `,"body":`...), m.Body...)
	}
	return message.AppendJSONBase64(append(out, `,"body_base64":`...), m.Body)
}

func mediaType(contentType string) string {
	media, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(media))
}

func isJSONType(contentType string) bool {
	media := mediaType(contentType)
	return strings.HasSuffix(media, "/json") || strings.HasSuffix(media, "+json")
}
