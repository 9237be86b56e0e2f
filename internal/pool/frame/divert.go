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
func (s *Screen) Divert(to Diverter) { s.diverter, s.diversions = to, map[uint16]*diversion{} }

// noteMethod keeps the start of a method frame, which says what the content after it is.
func (s *Screen) noteMethod(channel uint16, size int) error {
	const longestStart = framePrefixSize + 4 + 1 + 255 + 8 // up to a delivery's tag
	start, err := s.in.Peek(min(size, longestStart))
	s.method = append(s.method[:0], start...)
	delete(s.diversions, channel) // a method ends any content on its channel
	return err
}

// divert reports whether the body that follows a header frame goes elsewhere.
func (s *Screen) divert(header []byte) bool {
	if s.diverter == nil || len(header) < frameOverhead+propertiesOffset || len(s.method) < frameOverhead+4 {
		return false
	}
	size, channel := int(binary.BigEndian.Uint64(header[framePrefixSize+bodySizeOffset:])), channelOf(header)
	if size < LeastDiverted || channelOf(s.method) != channel {
		return false
	}
	var to io.Writer
	switch arguments := s.method[framePrefixSize+4:]; binary.BigEndian.Uint32(s.method[framePrefixSize:]) {
	case basicReturn:
		to = io.Discard // only its routing key is of use
	case basicDeliver:
		if end := 1 + int(arguments[0]); end+8 <= len(arguments) {
			to = s.diverter(string(arguments[1:end]), binary.BigEndian.Uint64(arguments[end:]), size)
		}
	}
	if to == nil {
		return false
	}
	header = slices.Clone(header)
	clear(header[framePrefixSize+bodySizeOffset : framePrefixSize+flagsOffset])
	s.diversions[channel] = &diversion{header, to, size}
	return true
}

func (s *Screen) divertBodyFrame(channel uint16, size int) error {
	d := s.diversions[channel]
	if _, err := s.in.Discard(framePrefixSize); err != nil {
		return err
	}
	for left := size - frameOverhead; left > 0; {
		part, err := s.in.Peek(min(left, max(s.in.Buffered(), 1)))
		if err != nil {
			return err
		}
		_, _ = d.to.Write(part[:min(len(part), d.left)])
		_, _ = s.in.Discard(len(part)) // they are buffered
		left, d.left = left-len(part), max(d.left-len(part), 0)
	}
	if _, err := s.in.Discard(1); err != nil {
		return err
	}
	if d.left == 0 {
		s.pending = d.header
		delete(s.diversions, channel)
	}
	return nil
}

func channelOf(frame []byte) uint16 { return binary.BigEndian.Uint16(frame[1:]) }
