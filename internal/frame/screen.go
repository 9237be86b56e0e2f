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
	if s.passing == 0 && len(s.pending) == 0 {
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
	if prefix[0] != frameHeader || size > largestScreenedFrame {
		s.passing = size
		return nil
	}
	frameMax := int(s.frameMax.Load())
	if size <= s.in.Size() {
		frame, err := s.in.Peek(size)
		if err != nil {
			return err
		}
		if s.pending = replaceUndecodable(frame, frameMax); s.pending == nil {
			s.passing = size
			return nil
		}
		_, err = s.in.Discard(size)
		return err
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(s.in, frame); err != nil {
		return err
	}
	if s.pending = replaceUndecodable(frame, frameMax); s.pending == nil {
		s.pending = frame
	}
	return nil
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
