// Package coding knows the content encodings that publishers use, and how to take them off a body.
package coding

import (
	"compress/gzip"
	"compress/zlib"
	"io"
	"slices"
	"strings"

	"amqp-supervisor/internal/message"
)

// MaxUnpackedSize bounds what decompress makes of a body, in all its layers together.
const MaxUnpackedSize = 64 << 20

// codings are the content encodings that transform a body, unlike a charset: HTTP's own, and others that publishers use.
var codings = []string{
	"aes128gcm", "br", "compress", "dcb", "dcz", "deflate", "exi", "gzip", "pack200-gzip", "x-compress", "x-gzip", "zstd",
	"base64", "bzip2", "lz4", "lzma", "snappy", "xz", "zip", "zlib",
}

// Split divides an AMQP content encoding into its parts. Spring writes "gzip:UTF-8" or "gzip, UTF-8".
func Split(encoding string) []string {
	return strings.FieldsFunc(encoding, func(r rune) bool { return strings.ContainsRune(",:; \t", r) })
}

// Transforms reports whether a part of a content encoding changes the body.
func Transforms(part string) bool { return slices.Contains(codings, strings.ToLower(part)) }

// Applied lists what has been applied to a body, first to last.
func Applied(encoding string, headers message.Headers) []string {
	parts := Split(encoding)
	// Celery names its compression in a header, and by gzip it means deflate.
	if !slices.ContainsFunc(parts, Transforms) && headers.Text("compression") == "application/x-gzip" {
		parts = append(parts, "deflate")
	}
	return parts
}

// Unpacker takes one coding off.
type Unpacker func(io.Reader) (io.ReadCloser, error)

func gunzip(packed io.Reader) (io.ReadCloser, error) { return gzip.NewReader(packed) }

var unpackers = map[string]Unpacker{"gzip": gunzip, "x-gzip": gunzip, "deflate": zlib.NewReader, "zlib": zlib.NewReader}

// Layer is a coding that can be taken off.
type Layer struct {
	Name  string
	Index int // among those that were applied
	Open  Unpacker
}

// Layers lists the layers, the last applied first, up to a coding that is not known.
func Layers(applied []string) (layers []Layer) {
	for i, part := range slices.Backward(applied) {
		name := strings.ToLower(part)
		if open, known := unpackers[name]; known {
			layers = append(layers, Layer{name, i, open})
		} else if Transforms(part) {
			break
		}
	}
	return layers
}

// Open reads a body with these layers taken off.
func Open(body io.Reader, layers []Layer) (_ io.Reader, err error) {
	for _, layer := range layers {
		if body, err = layer.Open(body); err != nil {
			return nil, err
		}
	}
	return body, nil
}
