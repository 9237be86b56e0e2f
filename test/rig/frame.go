package rig

import (
	"encoding/binary"
	"io"
	"slices"
)

// Method is an AMQP class and method.
type Method uint32

// The methods that tests look at.
const (
	ConnectionStartOk Method = 10<<16 | 11
	ConnectionTune    Method = 10<<16 | 30
	ChannelOpen       Method = 20<<16 | 10
	ChannelClose      Method = 20<<16 | 40
	QueueDeclare      Method = 50<<16 | 10
	QueueDeclareOk    Method = 50<<16 | 11
	QueueBind         Method = 50<<16 | 20
	BasicQos          Method = 60<<16 | 10
	BasicConsume      Method = 60<<16 | 20
	BasicConsumeOk    Method = 60<<16 | 21
	BasicCancel       Method = 60<<16 | 30
	BasicCancelOk     Method = 60<<16 | 31
	BasicPublish      Method = 60<<16 | 40
	BasicReturn       Method = 60<<16 | 50
	BasicDeliver      Method = 60<<16 | 60
	BasicAck          Method = 60<<16 | 80
	BasicReject       Method = 60<<16 | 90
)

// Frame is one AMQP frame on its way through a proxy.
type Frame struct {
	Link       *Link
	FromBroker bool
	Type       byte
	Channel    uint16
	Payload    []byte
}

func readFrame(in io.Reader) (*Frame, error) {
	var prefix [7]byte
	if _, err := io.ReadFull(in, prefix[:]); err != nil {
		return nil, err
	}
	payload := make([]byte, binary.BigEndian.Uint32(prefix[3:])+1)
	_, err := io.ReadFull(in, payload)
	return &Frame{Type: prefix[0], Channel: binary.BigEndian.Uint16(prefix[1:]), Payload: payload[:len(payload)-1]}, err
}

func (f *Frame) bytes() []byte {
	prefix := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16([]byte{f.Type}, f.Channel), uint32(len(f.Payload)))
	return slices.Concat(prefix, f.Payload, []byte{0xCE})
}

// Method is 0 for a frame that is no method.
func (f *Frame) Method() Method {
	if f.Type != 1 {
		return 0
	}
	return Method(binary.BigEndian.Uint32(f.Payload))
}

// IsContent reports whether the frame is a message's header or body.
func (f *Frame) IsContent() bool { return f.Type == 2 || f.Type == 3 }

// Queue is the name in a queue.declare or basic.consume.
func (f *Frame) Queue() string { return shortString(f.Payload[6:]) }

// AfterQueue is what follows the name: a declare's flags, or a consume's tag.
func (f *Frame) AfterQueue() []byte { return f.Payload[7+len(f.Queue()):] }

// ConsumerTag is the tag in a basic.consume-ok, basic.cancel, basic.cancel-ok or basic.deliver.
func (f *Frame) ConsumerTag() string { return shortString(f.Payload[4:]) }

// IsProbe reports whether the frame is a passive queue.declare.
func (f *Frame) IsProbe() bool { return f.Method() == QueueDeclare && f.AfterQueue()[0]&1 != 0 }

func shortString(in []byte) string { return string(in[1 : 1+int(in[0])]) }
