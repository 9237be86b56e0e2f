package frame

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"slices"
	"sync/atomic"
)

const largestScreenedFrame = 128 << 20

// Screen sits between the socket and the client library. The library closes the whole
// connection over a header table that it cannot decode, each time that message is delivered,
// which would stop every queue on the connection. The screen swaps such a table for one
// that says what is wrong and keeps the original bytes.
type Screen struct {
	in       *bufio.Reader
	frameMax atomic.Int64
	passing  int    // bytes of the current frame still to come from in
	pending  []byte // frames that replace one

	diverter   Diverter
	diversions map[uint16]*diversion // by channel
	method     []byte                // the start of the latest method frame
}

// NewScreen returns a screen that reads frames from in.
func NewScreen(in io.Reader) *Screen {
	s := &Screen{in: bufio.NewReaderSize(in, 64<<10)}
	s.SetFrameMax(math.MaxInt32)
	return s
}

// SetFrameMax sets the frame_max that the handshake agreed on. It is safe to call during a Read.
func (s *Screen) SetFrameMax(size int) { s.frameMax.Store(int64(size)) }

func (s *Screen) Read(p []byte) (int, error) {
	for s.passing == 0 && len(s.pending) == 0 {
		if err := s.nextFrame(); err != nil {
			return 0, err
		}
	}
	if len(s.pending) > 0 {
		n := copy(p, s.pending)
		if s.pending = s.pending[n:]; len(s.pending) == 0 {
			s.pending = nil
		}
		return n, nil
	}
	n, err := s.in.Read(p[:min(len(p), s.passing)])
	s.passing -= n
	return n, err
}

func (s *Screen) nextFrame() error {
	prefix, err := s.in.Peek(framePrefixSize)
	if err != nil {
		return err
	}
	size := int(binary.BigEndian.Uint32(prefix[3:])) + frameOverhead
	switch kind, channel := prefix[0], channelOf(prefix); {
	case kind == frameHeader && size <= largestScreenedFrame:
		return s.screenHeader(size)
	case kind == frameBody && len(s.diversions) > 0 && s.diversions[channel] != nil:
		return s.divertBodyFrame(channel, size)
	case kind == frameMethod && s.diverter != nil:
		err = s.noteMethod(channel, size)
	}
	s.passing = size
	return err
}

func (s *Screen) screenHeader(size int) (err error) {
	var frame []byte
	buffered := size <= s.in.Size()
	if buffered {
		frame, err = s.in.Peek(size)
	} else {
		frame = make([]byte, size)
		_, err = io.ReadFull(s.in, frame)
	}
	if err != nil {
		return err
	}
	s.pending = replaceUndecodable(frame, int(s.frameMax.Load()))
	switch replaced := s.pending != nil || s.divert(frame); {
	case replaced && buffered:
		_, err = s.in.Discard(size)
	case buffered:
		s.passing = size
	case !replaced:
		s.pending = frame
	}
	return err
}

// replaceUndecodable returns the frames that stand in for a content header frame, or nil if
// the library can read it as it is.
func replaceUndecodable(frame []byte, frameMax int) []byte {
	payload := frame[framePrefixSize : len(frame)-1]
	start, end, found := findTable(payload)
	if !found {
		return nil
	}
	table := payload[start+4 : end]
	problem := checkTable(table, 0)
	if len(frame) > frameMax {
		problem = fmt.Sprintf("its header frame of %d bytes exceeds frame_max (%d)", len(frame), frameMax)
	}
	if problem == "" {
		return nil
	}

	fields := appendField(nil, HeaderUndecodable, 'S', []byte(problem))
	var inBody []byte
	if len(frame) < frameMax/2 {
		fields = appendField(fields, HeaderRawTable, 'x', table)
	} else {
		fields = appendField(fields, HeaderRawLength, 'S', fmt.Append(nil, len(table)))
		inBody = table
	}
	header := slices.Concat(payload[:start], appendSized(nil, fields), payload[end:])
	bodySize := header[bodySizeOffset:flagsOffset]
	binary.BigEndian.PutUint64(bodySize, binary.BigEndian.Uint64(bodySize)+uint64(len(inBody)))

	channel := frame[1:3]
	frames := appendFrame(nil, frameHeader, channel, header)
	for chunk := range slices.Chunk(inBody, frameMax-frameOverhead) {
		frames = appendFrame(frames, frameBody, channel, chunk)
	}
	return frames
}

// findTable locates the header table, with its length prefix, among a message's properties.
func findTable(payload []byte) (start, end int, found bool) {
	if len(payload) < propertiesOffset {
		return 0, 0, false
	}
	flags := binary.BigEndian.Uint16(payload[flagsOffset:])
	start = propertiesOffset
	for _, flag := range [...]uint16{flagContentType, flagContentEncoding} {
		if flags&flag != 0 && start < len(payload) {
			start += 1 + int(payload[start])
		}
	}
	if flags&flagHeaders == 0 || start > len(payload) {
		return 0, 0, false
	}
	table, _, found := cutSized(payload[start:])
	return start, start + 4 + len(table), found
}

func appendFrame(out []byte, kind byte, channel, payload []byte) []byte {
	return append(appendSized(append(append(out, kind), channel...), payload), frameEnd)
}

func appendField(out []byte, name string, kind byte, value []byte) []byte {
	return appendSized(append(append(append(out, byte(len(name))), name...), kind), value)
}

func appendSized(out, value []byte) []byte {
	return append(binary.BigEndian.AppendUint32(out, uint32(len(value))), value...)
}
