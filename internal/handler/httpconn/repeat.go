package httpconn

import (
	"bytes"
	"io"

	"amqp-supervisor/internal/handler/transport"
)

// An answer of up to this size is remembered.
const longestRepeat = 1 << 10

// lastAnswer saves parsing. Most handlers give the same bytes again and again, until their Date moves on.
type lastAnswer struct {
	wire      []byte
	parsed    transport.Response // its users only read it
	bodyLimit int64
	whole     bool // wire is all of one answer, which left the connection usable
}

// isRepeatedBy also takes arrived for the answer that is about to be parsed, if it is not a repeat.
func (a *lastAnswer) isRepeatedBy(arrived []byte, req *transport.Request) bool {
	if a.whole && bytes.Equal(arrived, a.wire) && req.BodyLimit(a.parsed.Status) == a.bodyLimit {
		return true
	}
	a.wire, a.whole = append(a.wire[:0], arrived[:min(len(arrived), longestRepeat)]...), false
	return false
}

// counter shows whether an answer was more than what had arrived at first.
type counter struct {
	from  io.Reader
	bytes int
}

func (c *counter) Read(p []byte) (int, error) {
	n, err := c.from.Read(p)
	c.bytes += n
	return n, err
}
