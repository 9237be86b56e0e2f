package frame

import (
	"encoding/binary"
	"io"
	"slices"
)

// LeastDiverted is the size from which a body can be diverted.
const LeastDiverted = 8 << 10

// A method's class and number.
const (
	basicReturn  = 60<<16 | 50
	basicDeliver = 60<<16 | 60
)

// Diverter says where a delivery's body goes in place of the client library, or returns nil.
// The writer does not fail.
type Diverter func(consumerTag string, deliveryTag uint64, size int) io.Writer

// diversion is a body that is being read. Its header is held back meanwhile, since the library
// delivers a message with an empty body at once.
type diversion struct {
	header []byte
	to     io.Writer
	left   int
}

// Divert has large bodies go past the library, which would allocate several times their size
// before anyone could count them. It must be called before the first Read.
func (r *Reader) Divert(to Diverter) {
	r.diverter = to
	r.diversions = map[uint16]*diversion{}
}

// noteMethod keeps the start of a method frame, which says what the content after it is.
func (r *Reader) noteMethod(channel uint16, size int) error {
	const longestStart = framePrefixSize + 4 + 1 + 255 + 8 // up to a delivery's tag
	start, err := r.in.Peek(min(size, longestStart))
	r.method = append(r.method[:0], start...)
	delete(r.diversions, channel) // a method ends any content on its channel
	return err
}

// divert starts a diversion for the body that follows a header frame, if that is to go elsewhere.
func (r *Reader) divert(header []byte) (diverted bool) {
	if r.diverter == nil || len(header) < frameOverhead+propertiesOffset || len(r.method) < frameOverhead+4 {
		return false
	}
	size := int(binary.BigEndian.Uint64(header[framePrefixSize+bodySizeOffset:]))
	channel := channelOf(header)
	if size < LeastDiverted || channelOf(r.method) != channel {
		return false
	}
	var to io.Writer
	arguments := r.method[framePrefixSize+4:]
	switch binary.BigEndian.Uint32(r.method[framePrefixSize:]) {
	case basicReturn:
		to = io.Discard // only its routing key is of use
	case basicDeliver:
		if end := 1 + int(arguments[0]); end+8 <= len(arguments) {
			to = r.diverter(string(arguments[1:end]), binary.BigEndian.Uint64(arguments[end:]), size)
		}
	}
	if to == nil {
		return false
	}
	header = slices.Clone(header)
	clear(header[framePrefixSize+bodySizeOffset : framePrefixSize+flagsOffset])
	r.diversions[channel] = &diversion{header, to, size}
	return true
}

func (r *Reader) divertBodyFrame(channel uint16, size int) error {
	d := r.diversions[channel]
	if _, err := r.in.Discard(framePrefixSize); err != nil {
		return err
	}
	for left := size - frameOverhead; left > 0; {
		part, err := r.in.Peek(min(left, max(r.in.Buffered(), 1)))
		if err != nil {
			return err
		}
		_, _ = d.to.Write(part[:min(len(part), d.left)])
		_, _ = r.in.Discard(len(part)) // they are buffered
		left -= len(part)
		d.left = max(d.left-len(part), 0)
	}
	if _, err := r.in.Discard(1); err != nil {
		return err
	}
	if d.left == 0 {
		r.pending = d.header
		delete(r.diversions, channel)
	}
	return nil
}

func channelOf(frame []byte) uint16 { return binary.BigEndian.Uint16(frame[1:]) }
