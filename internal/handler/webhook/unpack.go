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

// encodingsOf lists what has been applied to a body, first to last.
func encodingsOf(encoding string, headers message.Headers) []string {
	parts := encodingParts(encoding)
	// Celery names its compression in a header, and by gzip it means deflate.
	if !slices.ContainsFunc(parts, isCoding) && headers.Text("compression") == "application/x-gzip" {
		parts = append(parts, "deflate")
	}
	return parts
}

// layer is a coding that can be taken off.
type layer struct {
	name  string
	index int // among the encodings
	open  unpacker
}

// layersOf lists the layers, the last applied first, up to a coding that is not known.
func layersOf(encodings []string) (layers []layer) {
	for i, part := range slices.Backward(encodings) {
		name := strings.ToLower(part)
		if open, known := unpackers[name]; known {
			layers = append(layers, layer{name, i, open})
		} else if isCoding(part) {
			break
		}
	}
	return layers
}

// unpack takes off the codings that it knows.
func unpack(c content, headers message.Headers) (content, error) {
	parts := encodingsOf(c.encoding, headers)
	room := MaxUnpackedSize
	for _, l := range layersOf(parts) {
		var err error
		c.body, err = unpackLayer(l.open, c.body, room)
		if errors.Is(err, errUnpackedTooLarge) {
			return c, fmt.Errorf("cannot decompress the %s body: %w", l.name, err)
		}
		if err != nil {
			return c, fmt.Errorf("cannot decompress the %s body: it is corrupt (%w)", l.name, err)
		}
		parts = slices.Delete(parts, l.index, l.index+1)
		c.encoding = strings.Join(parts, ", ")
		c.unpacked = true
		room -= len(c.body)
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
		in, err = open(bytes.NewReader(packed))
		if err == nil {
			_, err = io.ReadFull(in, whole)
		}
		return whole, err
	}
}
