package rig

import (
	"bytes"
	"encoding/binary"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Megabit is one a second, in the unit of Narrow.
const Megabit = 1_000_000

// Narrow limits what all connections together carry in each direction, in bits a second. 0 lifts the limit.
func (p *Proxy) Narrow(bitsPerSecond int64) {
	p.downlink.bitsPerSecond.Store(bitsPerSecond)
	p.uplink.bitsPerSecond.Store(bitsPerSecond)
}

// bandwidth is one direction of a link, on which frames take turns.
type bandwidth struct {
	bitsPerSecond atomic.Int64

	mu     sync.Mutex
	freeAt time.Time
}

// A sleep lasts a little longer than it is asked to, which would otherwise narrow a fast link further.
const oversleep = 5 * time.Millisecond

// carry returns when so many bytes would have arrived.
func (b *bandwidth) carry(size int) {
	rate := b.bitsPerSecond.Load()
	if rate == 0 {
		return
	}
	b.mu.Lock()
	if idleSince := time.Now().Add(-oversleep); b.freeAt.Before(idleSince) {
		b.freeAt = idleSince
	}
	b.freeAt = b.freeAt.Add(time.Duration(size) * 8 * time.Second / time.Duration(rate))
	arrival := b.freeAt
	b.mu.Unlock()
	time.Sleep(time.Until(arrival))
}

// FailAtBody ends a connection with 541 in place of delivering this body, as RabbitMQ does with an
// AMQP 1.0 message that it cannot convert. An empty body lets all pass again.
func (p *Proxy) FailAtBody(body string) { p.fatalBody.Store(new([]byte(body))) }

func (l *Link) failsAt(f *Frame) bool {
	const bodyFrame = 3
	fatal := l.proxy.fatalBody.Load()
	if f.Type != bodyFrame || fatal == nil || !bytes.Equal(f.Payload, *fatal) {
		return false
	}
	const connectionClose, code, text = 10<<16 | 50, 541, "INTERNAL_ERROR"
	method := binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint32(nil, connectionClose), code)
	closing := Frame{Type: 1, Payload: slices.Concat(method, []byte{byte(len(text))}, []byte(text), make([]byte, 4))}
	l.broker.Close()
	_, _ = l.client.Write(closing.bytes()) // the client then closes its side
	return true
}
