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

// isRepeatedBy reports whether parsing arrived, as the answer to req, would give a.parsed again.
func (a *lastAnswer) isRepeatedBy(arrived []byte, req *transport.Request) bool {
	return a.whole && bytes.Equal(arrived, a.wire) && req.BodyLimit(a.parsed.Status) == a.bodyLimit
}

// begin copies what has arrived of a new answer, before the parser consumes it.
func (a *lastAnswer) begin(arrived []byte) {
	a.wire = append(a.wire[:0], arrived[:min(len(arrived), longestRepeat)]...)
	a.whole = false
}

// end remembers the parsed answer, if begin has copied all size bytes of it.
func (a *lastAnswer) end(parsed transport.Response, size int, req *transport.Request) {
	if size != len(a.wire) {
		return
	}
	a.parsed = parsed
	a.bodyLimit = req.BodyLimit(parsed.Status)
	a.whole = true
}

// counter counts the bytes that are read, which gives an answer's size on the wire.
type counter struct {
	from  io.Reader
	bytes int
}

func (c *counter) Read(p []byte) (int, error) {
	n, err := c.from.Read(p)
	c.bytes += n
	return n, err
}
