package webhook

import (
	"encoding/base64"
	"io"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/message/amqp10"
	"amqp-supervisor/internal/message/coding"
)

// Scratch is the memory that a request for a message takes, beyond the message itself.
func (c *Client) Scratch(m *delivery.Message, size int, body func() io.Reader) (scratch int) {
	joined := 0
	if m.Type == amqp10.Type {
		joined = size // it may be in several sections
	}
	if c.queue.Handler.Decompress {
		size, scratch = measureUnpacking(m, size, body)
	}
	scratch += joined
	switch {
	case c.queue.Batched(), c.queue.Handler.Format == config.FormatJSON:
		return scratch + envelopeRoom(size)
	case c.queue.Handler.Format == config.FormatCloudEvents && isStructuredEvent(c.publishedType(m)):
		return scratch + 3*size // its data is copied out, unquoted and decoded
	default:
		return scratch
	}
}

// envelopeRoom is enough for an envelope with a body of that size, unless its headers are many.
func envelopeRoom(size int) int { return base64.StdEncoding.EncodedLen(size) + 384 }

// measureUnpacking returns the body's unpacked size, and the memory that unpack takes for all layers. It keeps none of the data.
func measureUnpacking(m *delivery.Message, packed int, body func() io.Reader) (size, scratch int) {
	layers := coding.Layers(coding.Applied(m.ContentEncoding, m.Headers))
	size = packed
	for depth := range layers {
		in, err := coding.Open(amqp10.Open(m.Type, body()), layers[:depth+1])
		if err != nil {
			return 0, scratch
		}
		unpacked, err := io.Copy(io.Discard, io.LimitReader(in, int64(coding.MaxUnpackedSize-scratch)+1))
		size = int(unpacked)
		if err != nil || scratch+size > coding.MaxUnpackedSize {
			return 0, scratch + unpackedAtOnce // unpack gets no further either
		}
		scratch += size
	}
	return size, scratch
}
