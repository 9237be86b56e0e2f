package fastcgi

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"amqp-supervisor/internal/handler/transport"
)

type recordType byte

const (
	beginRequest    recordType = 1
	endRequest      recordType = 3
	params          recordType = 4
	stdin           recordType = 5
	stdout          recordType = 6
	stderr          recordType = 7
	getValues       recordType = 9
	getValuesResult recordType = 10
	unknownType     recordType = 11
)

const (
	version    = 1
	headerSize = 8
	maxContent = 0xFFFF
	// A connection carries one request. Records about the connection itself have the id 0.
	requestID = 1
	// MaxErrorOutput is how much of a script's error stream is kept.
	MaxErrorOutput = 4 << 10
)

// FastCGI ignores padding. This one makes an HTTP server answer 400 at once, where it would wait for the end of a line.
const lineBreaks = "\r\n\r\n\r\n\r\n"

var (
	errNotFastCGI = fmt.Errorf("%w FastCGI", transport.ErrUnreadable)
	errRejected   = errors.New("the FastCGI server turns the request away")
)

func appendHeader(out []byte, kind recordType, id uint16, length, padding int) []byte {
	out = binary.BigEndian.AppendUint16(append(out, version, byte(kind)), id)
	return append(binary.BigEndian.AppendUint16(out, uint16(length)), byte(padding), 0)
}

func appendPair[T string | []byte](out []byte, name, value T) []byte {
	for _, length := range [...]int{len(name), len(value)} {
		if length < 0x80 {
			out = append(out, byte(length))
		} else {
			out = binary.BigEndian.AppendUint32(out, uint32(length)|1<<31)
		}
	}
	return append(append(out, name...), value...)
}

type header struct {
	kind            recordType
	id              uint16
	length, padding int
}

func readHeader(in *bufio.Reader) (header, error) {
	raw, err := in.Peek(headerSize)
	if len(raw) > 0 && raw[0] != version {
		return header{}, errNotFastCGI
	}
	if err != nil {
		return header{}, unexpectedEOF(err)
	}
	h := header{recordType(raw[1]), binary.BigEndian.Uint16(raw[2:]), int(binary.BigEndian.Uint16(raw[4:])), int(raw[6])}
	_, err = in.Discard(headerSize)
	return h, err
}

// unexpectedEOF turns the connection's EOF into an error, since only an endRequest record may end an answer.
func unexpectedEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// output reads a script's standard output from its records. It gives io.EOF once the server has ended the request.
type output struct {
	in            *bufio.Reader
	left, padding int // of the present record
	errorOutput   []byte
	shown, logged failures
	err           error
}

func (o *output) Read(p []byte) (n int, _ error) {
	for o.left == 0 && o.err == nil {
		o.err = o.nextRecord()
	}
	if o.err != nil {
		return 0, o.err
	}
	n, err := o.in.Read(p[:min(len(p), o.left)])
	o.left -= n
	o.err = unexpectedEOF(err)
	o.shown.feed(p[:n])
	return n, nil
}

func (o *output) nextRecord() error {
	if _, err := o.in.Discard(o.padding); err != nil {
		return unexpectedEOF(err)
	}
	h, err := readHeader(o.in)
	if err != nil {
		return err
	}
	o.padding = h.padding
	switch {
	case h.id != requestID, h.kind != stdout && h.kind != stderr && h.kind != endRequest:
		return errNotFastCGI
	case h.kind == stdout:
		o.left = h.length
		return nil
	}
	content := make([]byte, h.length)
	if _, err := io.ReadFull(o.in, content); err != nil {
		return unexpectedEOF(err)
	}
	const statusAt, complete = 4, 0
	switch {
	case h.kind == stderr:
		o.errorOutput = append(o.errorOutput, content[:min(len(content), MaxErrorOutput-len(o.errorOutput))]...)
		o.logged.feed(content)
		return nil
	case len(content) <= statusAt:
		return errNotFastCGI
	case content[statusAt] != complete:
		return &transport.NotSentError{Err: errRejected}
	default:
		return io.EOF
	}
}
