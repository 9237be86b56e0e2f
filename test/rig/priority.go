package rig

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// UnsetPriority is what RabbitMQ 4.3's quorum queues take for a message that has none.
const UnsetPriority = 4

// StrictPriorities is a filter that passes a classic priority queue off as a quorum queue of RabbitMQ 4.3.
// The test declares that queue, and gives UnsetPriority to the messages that are to have none.
func StrictPriorities(queue string) func(*Frame) bool {
	const contentHeader, passive = 2, 1
	return func(f *Frame) bool {
		switch {
		case f.Type == contentHeader:
			f.swapUnsetPriority()
		case f.Method() == QueueDeclare && f.Queue() == queue:
			f.AfterQueue()[0] |= passive
		case f.Method() == ChannelClose && bytes.Contains(f.Payload, []byte(queue)):
			f.Payload = bytes.ReplaceAll(f.Payload, []byte("classic"), []byte("unknown"))
		}
		return true
	}
}

// swapUnsetPriority adds UnsetPriority on the way to the broker, and removes it on the way back.
func (f *Frame) swapUnsetPriority() {
	const (
		flagsAt                                        = 12
		contentType, encoding, headers, mode, priority = 1 << 15, 1 << 14, 1 << 13, 1 << 12, 1 << 11
	)
	flags := binary.BigEndian.Uint16(f.Payload[flagsAt:])
	at := flagsAt + 2
	for _, flag := range []uint16{contentType, encoding} {
		if flags&flag != 0 {
			at += 1 + int(f.Payload[at])
		}
	}
	if flags&headers != 0 {
		at += 4 + int(binary.BigEndian.Uint32(f.Payload[at:]))
	}
	if flags&mode != 0 {
		at++
	}
	switch isSet := flags&priority != 0; {
	case !f.FromBroker && !isSet:
		f.Payload = slices.Insert(f.Payload, at, UnsetPriority)
	case f.FromBroker && isSet && f.Payload[at] == UnsetPriority:
		f.Payload = slices.Delete(f.Payload, at, at+1)
	default:
		return
	}
	binary.BigEndian.PutUint16(f.Payload[flagsAt:], flags^priority)
}
