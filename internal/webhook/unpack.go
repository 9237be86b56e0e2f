package webhook

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"amqp-supervisor/internal/message"
)

const (
	// MaxUnpackedSize bounds what decompress makes of a body, in all its layers together.
	MaxUnpackedSize = 64 << 20
	// A body that unpacks to more than this is measured first, so that one past the limit takes no memory.
	unpackedAtOnce = 1 << 20
)

var errUnpackedTooLarge = fmt.Errorf("unpacked, it is larger than the limit of %d MiB", MaxUnpackedSize>>20)

type unpacker func(io.Reader) (io.ReadCloser, error)

func gunzip(packed io.Reader) (io.ReadCloser, error) { return gzip.NewReader(packed) }

var unpackers = map[string]unpacker{"gzip": gunzip, "x-gzip": gunzip, "deflate": zlib.NewReader, "zlib": zlib.NewReader}

// unpack takes off the codings that it knows, the last applied first.
func unpack(c content, headers message.Headers) (content, error) {
	parts, room := encodingParts(c.encoding), MaxUnpackedSize
	// Celery names its compression in a header, and by gzip it means deflate.
	if !slices.ContainsFunc(parts, isCoding) && headers.Text("compression") == "application/x-gzip" {
		parts = append(parts, "deflate")
	}
	for i, part := range slices.Backward(parts) {
		if !isCoding(part) {
			continue
		}
		name := strings.ToLower(part)
		open, known := unpackers[name]
		if !known {
			break
		}
		var err error
		if c.body, err = unpackLayer(open, c.body, room); errors.Is(err, errUnpackedTooLarge) {
			return c, fmt.Errorf("cannot decompress the %s body: %w", name, err)
		} else if err != nil {
			return c, fmt.Errorf("cannot decompress the %s body: it is corrupt (%w)", name, err)
		}
		parts = slices.Delete(parts, i, i+1)
		c.encoding, c.unpacked, room = strings.Join(parts, ", "), true, room-len(c.body)
	}
	return c, nil
}

func unpackLayer(open unpacker, packed []byte, room int) ([]byte, error) {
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
		if in, err = open(bytes.NewReader(packed)); err == nil {
			_, err = io.ReadFull(in, whole)
		}
		return whole, err
	}
}
