package webhook

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/message/coding"
)

// A body that unpacks to more than this is measured first, so that one past the limit takes no memory.
const unpackedAtOnce = 1 << 20

var errUnpackedTooLarge = fmt.Errorf("unpacked, it is larger than the limit of %d MiB", coding.MaxUnpackedSize>>20)

// unpack takes off the codings that it knows.
func unpack(c content, headers message.Headers) (content, error) {
	parts := coding.Applied(c.encoding, headers)
	room := coding.MaxUnpackedSize
	for _, l := range coding.Layers(parts) {
		var err error
		c.body, err = unpackLayer(l.Open, c.body, room)
		if errors.Is(err, errUnpackedTooLarge) {
			return c, fmt.Errorf("cannot decompress the %s body: %w", l.Name, err)
		}
		if err != nil {
			return c, fmt.Errorf("cannot decompress the %s body: it is corrupt (%w)", l.Name, err)
		}
		parts = slices.Delete(parts, l.Index, l.Index+1)
		c.encoding = strings.Join(parts, ", ")
		c.unpacked = true
		room -= len(c.body)
	}
	return c, nil
}

func unpackLayer(open coding.Unpacker, packed []byte, room int) ([]byte, error) {
	in, err := open(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	limited := io.LimitReader(in, int64(room)+1)
	start, err := io.ReadAll(io.LimitReader(limited, unpackedAtOnce))
	if err != nil {
		return nil, err
	}
	rest, err := io.Copy(io.Discard, limited)
	switch size := len(start) + int(rest); {
	case err != nil:
		return nil, err
	case size > room:
		return nil, errUnpackedTooLarge
	case rest == 0:
		return start, nil
	default:
		whole := make([]byte, size)
		in, err = open(bytes.NewReader(packed))
		if err == nil {
			_, err = io.ReadFull(in, whole)
		}
		return whole, err
	}
}
