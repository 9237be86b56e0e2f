package frame

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"slices"
	"sync/atomic"

	"amqp-supervisor/internal/message"
)

const largestCheckedFrame = 128 << 20

// Reader sits between the socket and the client library. The library closes the whole
// connection over a header table that it cannot decode, each time that message is delivered,
// which would stop every queue on the connection. Reader swaps such a table for one
// that says what is wrong and keeps the original bytes.
type Reader struct {
	in       *bufio.Reader
	frameMax atomic.Int64
	passing  int    // bytes of the current frame still to come from in
	pending  []byte // frames that replace one

	diverter   Diverter
	diversions map[uint16]*diversion // by channel
	method     []byte                // the start of the latest method frame
}

// NewReader returns a Reader of frames from in.
func NewReader(in io.Reader) *Reader {
	r := &Reader{in: bufio.NewReaderSize(in, 64<<10)}
	r.SetFrameMax(math.MaxInt32)
	return r
}

// SetFrameMax sets the frame_max that the handshake agreed on. It is safe to call during a Read.
func (r *Reader) SetFrameMax(size int) { r.frameMax.Store(int64(size)) }

func (r *Reader) Read(p []byte) (int, error) {
	for r.passing == 0 && len(r.pending) == 0 {
		if err := r.nextFrame(); err != nil {
			return 0, err
		}
	}
	if len(r.pending) > 0 {
		n := copy(p, r.pending)
		r.pending = r.pending[n:]
		if len(r.pending) == 0 {
			r.pending = nil
		}
		return n, nil
	}
	n, err := r.in.Read(p[:min(len(p), r.passing)])
	r.passing -= n
	return n, err
}

func (r *Reader) nextFrame() error {
	prefix, err := r.in.Peek(framePrefixSize)
	if err != nil {
		return err
	}
	size := int(binary.BigEndian.Uint32(prefix[3:])) + frameOverhead
	kind := prefix[0]
	channel := channelOf(prefix)
	switch {
	case kind == frameHeader && size <= largestCheckedFrame:
		return r.readHeader(size)
	case kind == frameBody && len(r.diversions) > 0 && r.diversions[channel] != nil:
		return r.divertBodyFrame(channel, size)
	case kind == frameMethod && r.diverter != nil:
		err = r.noteMethod(channel, size)
	}
	r.passing = size
	return err
}

func (r *Reader) readHeader(size int) (err error) {
	var frame []byte
	buffered := size <= r.in.Size()
	if buffered {
		frame, err = r.in.Peek(size)
	} else {
		frame = make([]byte, size)
		_, err = io.ReadFull(r.in, frame)
	}
	if err != nil {
		return err
	}
	r.pending = replaceUndecodable(frame, int(r.frameMax.Load()))
	replaced := r.pending != nil
	if !replaced {
		replaced = r.divert(frame)
	}
	switch {
	case replaced && buffered:
		_, err = r.in.Discard(size)
	case buffered:
		r.passing = size
	case !replaced:
		r.pending = frame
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
	fields = append(fields, findField(table, message.StreamOffsetHeader)...) // a stream's reader cannot do without it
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
	out = append(out, kind)
	out = append(out, channel...)
	out = appendSized(out, payload)
	return append(out, frameEnd)
}

func appendField(out []byte, name string, kind byte, value []byte) []byte {
	out = append(out, byte(len(name)))
	out = append(out, name...)
	out = append(out, kind)
	return appendSized(out, value)
}

func appendSized(out, value []byte) []byte {
	return append(binary.BigEndian.AppendUint32(out, uint32(len(value))), value...)
}
