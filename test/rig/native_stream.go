package rig

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"testing"
	"time"
)

// Commands of RabbitMQ's stream protocol.
const (
	declarePublisher = 0x01
	publish          = 0x02
	publishConfirm   = 0x03
	storeOffset      = 0x0a
	queryOffset      = 0x0b
	peerProperties   = 0x11
	saslHandshake    = 0x12
	saslAuthenticate = 0x13
	tune             = 0x14
	open             = 0x15
	answerFlag       = 0x8000
)

// NativeStream writes to one stream by the stream protocol, in the ways that AMQP cannot.
type NativeStream struct {
	t         testing.TB
	conn      net.Conn
	name      string
	published uint64
}

// OpenNativeStream takes a stream of the default virtual host, on a broker with NativeStreams.
func (b *Broker) OpenNativeStream(t testing.TB, name string) *NativeStream {
	t.Helper()
	s := &NativeStream{t: t, conn: Must(net.Dial("tcp", b.streamAddr))(t), name: name}
	t.Cleanup(func() { s.conn.Close() })
	s.ask(peerProperties, number(uint32(0)))
	s.ask(saslHandshake)
	s.ask(saslAuthenticate, shortText("PLAIN"), sized([]byte("\x00guest\x00guest")))
	s.await(tune)
	s.send(tune, number(uint32(1<<20)), number(uint32(0)))
	s.ask(open, shortText("/"))
	s.ask(declarePublisher, []byte{0}, shortText(""), shortText(name))
	return s
}

// Publish writes the bodies as one chunk.
func (s *NativeStream) Publish(bodies ...string) {
	var entries [][]byte
	for _, body := range bodies {
		entries = append(entries, asEntry(body))
	}
	s.publish(entries...)
}

// PublishSubBatch writes the bodies as one entry.
func (s *NativeStream) PublishSubBatch(compress bool, bodies ...string) {
	var plain []byte
	for _, body := range bodies {
		plain = append(plain, asEntry(body)...)
	}
	const isSubBatch, isGzip = 0x80, 0x10
	kind, data := byte(isSubBatch), plain
	if compress {
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		Must(w.Write(plain))(s.t)
		Check(s.t, w.Close())
		kind, data = isSubBatch|isGzip, packed.Bytes()
	}
	s.publish(slices.Concat([]byte{kind}, number(uint16(len(bodies))), number(uint32(len(plain))), sized(data)))
}

// StoreOffset does what a native consumer does to keep its position, which takes up an offset of the stream.
func (s *NativeStream) StoreOffset(consumer string, offset uint64) {
	s.send(storeOffset, shortText(consumer), shortText(s.name), number(offset))
	Await(s.t, "the offset to be stored", func() bool {
		s.send(queryOffset, number(uint32(1)), shortText(consumer), shortText(s.name))
		return bytes.HasSuffix(s.await(queryOffset|answerFlag), slices.Concat(number(uint16(1)), number(offset)))
	})
}

func (s *NativeStream) publish(entries ...[]byte) {
	parts := [][]byte{{0}, number(uint32(len(entries)))}
	for _, entry := range entries {
		s.published++
		parts = append(parts, number(s.published), entry)
	}
	s.send(publish, parts...)
	for confirmed := 0; confirmed < len(entries); {
		confirmed += int(binary.BigEndian.Uint32(s.await(publishConfirm)[1:]))
	}
}

func (s *NativeStream) ask(command uint16, parts ...[]byte) {
	s.t.Helper()
	s.send(command, append([][]byte{number(uint32(1))}, parts...)...)
	if code := binary.BigEndian.Uint16(s.await(command | answerFlag)[4:]); code != 1 {
		s.t.Fatalf("the stream protocol's command %#x got the code %d", command, code)
	}
}

func (s *NativeStream) send(command uint16, parts ...[]byte) {
	Must(s.conn.Write(sized(slices.Concat(number(command), number(uint16(1)), slices.Concat(parts...)))))(s.t)
}

// await returns what follows the version in the next frame of a command.
func (s *NativeStream) await(command uint16) []byte {
	Check(s.t, s.conn.SetReadDeadline(time.Now().Add(Patience)))
	for {
		var size uint32
		Check(s.t, binary.Read(s.conn, binary.BigEndian, &size))
		frame := make([]byte, size)
		Must(io.ReadFull(s.conn, frame))(s.t)
		if binary.BigEndian.Uint16(frame) == command {
			return frame[4:]
		}
	}
}

// asEntry wraps a body in the data section of an AMQP 1.0 message.
func asEntry(body string) []byte {
	return sized(append([]byte{0x00, 0x53, 0x75, 0xb0}, sized([]byte(body))...))
}

func number[T uint16 | uint32 | uint64](n T) []byte {
	encoded, _ := binary.Append(nil, binary.BigEndian, n) // fails only for a type with no fixed size
	return encoded
}

func sized(data []byte) []byte     { return append(number(uint32(len(data))), data...) }
func shortText(text string) []byte { return append(number(uint16(len(text))), text...) }
