// Package amqp10 takes the framing off a body that was published by AMQP 1.0.
//
// RabbitMQ converts a single data section to plain bytes. It leaves any other body in AMQP 1.0's own
// encoding, and gives the message the type "amqp-1.0". Most clients send a string that way.
package amqp10

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
)

// Type marks a message whose body is framed.
const Type = "amqp-1.0"

// The descriptors of sections.
const (
	dataSection   = 0x75
	valueSection  = 0x77
	footerSection = 0x78
)

// The encodings of bytes and of text, with a length of one byte or of four.
const (
	binary8, string8, symbol8    = 0xa0, 0xa1, 0xa3
	binary32, string32, symbol32 = 0xb0, 0xb1, 0xb3
)

// A section starts with one of these, and then the last byte of its descriptor.
var descriptorStarts = [...]string{"\x00\x53", "\x00\x80\x00\x00\x00\x00\x00\x00\x00"}

const longestHead = 15

// cutDescriptor returns 0 for what is no section.
func cutDescriptor(body []byte) (section byte, rest []byte) {
	for _, start := range descriptorStarts {
		if rest, found := bytes.CutPrefix(body, []byte(start)); found && len(rest) > 0 {
			return rest[0], rest[1:]
		}
	}
	return 0, nil
}

// cutHead reads the start of a section of text or bytes. Its content is the first size bytes of rest.
func cutHead(body []byte) (size int64, rest []byte, found bool) {
	section, rest := cutDescriptor(body)
	if section != dataSection && section != valueSection || len(rest) < 2 {
		return 0, nil, false
	}
	switch rest[0] {
	case binary8, string8, symbol8:
		return int64(rest[1]), rest[2:], true
	case binary32, string32, symbol32:
		if len(rest) >= 5 {
			return int64(binary.BigEndian.Uint32(rest[1:])), rest[5:], true
		}
	}
	return 0, nil, false
}

// Unframe returns the text or bytes in the body of a message of that type. Any other body, such as
// a map, comes back as it is. It copies only where there are several sections.
func Unframe(messageType string, body []byte) (content []byte, unframed bool) {
	if messageType != Type {
		return body, false
	}
	for left := body; ; {
		size, rest, found := cutHead(left)
		if !found || size > int64(len(rest)) {
			return body, false
		}
		part := rest[:size]
		left = rest[size:]
		next, _ := cutDescriptor(left)
		isLast := len(left) == 0 || next == footerSection
		if content == nil && isLast {
			return part, true
		}
		if content == nil {
			content = make([]byte, 0, len(body))
		}
		content = append(content, part...)
		if isLast {
			return content, true
		}
	}
}

// Open is Unframe for a body that is not in memory. It cannot look ahead, so it ends where the framing turns out to be wrong.
func Open(messageType string, body io.Reader) io.Reader {
	if messageType != Type {
		return body
	}
	r := &reader{in: bufio.NewReaderSize(body, 16)}
	if !r.nextSection() {
		return r.in
	}
	return r
}

type reader struct {
	in   *bufio.Reader
	left int64 // of the present section
}

func (r *reader) nextSection() (found bool) {
	head, _ := r.in.Peek(longestHead) // a short body gives less
	size, rest, found := cutHead(head)
	if found {
		_, _ = r.in.Discard(len(head) - len(rest))
		r.left = size
	}
	return found
}

func (r *reader) Read(p []byte) (int, error) {
	for r.left == 0 {
		if !r.nextSection() {
			return 0, io.EOF
		}
	}
	n, err := r.in.Read(p[:min(int64(len(p)), r.left)])
	r.left -= int64(n)
	return n, err
}
