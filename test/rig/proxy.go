package rig

import (
	"bufio"
	"encoding/binary"
	"io"
	"maps"
	"net"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"amqp-supervisor/internal/config"
)

// Proxy passes AMQP frames between clients and a real broker, keeps track of what they say,
// and can lose, change or hold them.
type Proxy struct {
	Addr             string
	upstream         string
	refusing         atomic.Bool
	filter           atomic.Pointer[func(*Frame) bool]
	downlink, uplink bandwidth
	fatalBody        atomic.Pointer[[]byte]

	mu     sync.Mutex
	links  map[*Link]struct{}
	tags   []string
	counts map[Method]int
	probes map[string]int

	cursors    int
	deliveries map[string]int
}

// Link is one connection through a proxy.
type Link struct {
	proxy          *Proxy
	client, broker net.Conn
	frozen         atomic.Bool
	toBroker       sync.Mutex

	// Guarded by proxy.mu.
	name       string
	channels   map[uint16]*consumingChannel
	prefetches map[uint16]uint16 // by channel
}

// consumingChannel is a channel that has had a consumer. All its consumers are of one queue.
type consumingChannel struct {
	queue    string
	isSurvey bool            // it only asks for an end of a stream
	active   map[string]bool // the tags of its live consumers
	unacked  map[uint64]bool // delivery tags, which outlast their consumer
}

// NewProxy returns a proxy to the broker at upstream that closes with the test.
func NewProxy(t testing.TB, upstream string) *Proxy {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	p := &Proxy{Addr: listener.Addr().String(), upstream: upstream, links: map[*Link]struct{}{}, counts: map[Method]int{}, probes: map[string]int{}, deliveries: map[string]int{}}
	t.Cleanup(func() {
		listener.Close()
		p.Cut()
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go p.serve(client)
		}
	}()
	return p
}

// URL logs in as guest.
func (p *Proxy) URL() string { return "amqp://guest:guest@" + p.Addr + "/" }

func (p *Proxy) serve(client net.Conn) {
	defer client.Close()
	if p.refusing.Load() {
		return
	}
	broker, err := net.Dial("tcp", p.upstream)
	if err != nil {
		return
	}
	defer broker.Close()
	link := &Link{proxy: p, client: client, broker: broker, channels: map[uint16]*consumingChannel{}, prefetches: map[uint16]uint16{}}
	p.locked(func() { p.links[link] = struct{}{} })
	defer p.locked(func() { delete(p.links, link) })
	const protocolHeaderSize = 8
	if _, err := io.CopyN(broker, client, protocolHeaderSize); err != nil {
		return
	}
	var pumps sync.WaitGroup
	pumps.Go(func() { link.pump(client, broker, false) })
	pumps.Go(func() { link.pump(broker, client, true) })
	pumps.Wait()
}

func (p *Proxy) locked(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	do()
}

func (l *Link) pump(from, to net.Conn, fromBroker bool) {
	for in := bufio.NewReaderSize(from, 64<<10); ; {
		frame, err := readFrame(in)
		if err != nil {
			if !l.frozen.Load() { // across a frozen link, not even a close gets through
				to.Close()
			}
			return
		}
		frame.Link, frame.FromBroker = l, fromBroker
		if filter := l.proxy.filter.Load(); l.frozen.Load() || filter != nil && !frame.isPauseRecord() && !(*filter)(frame) {
			continue
		}
		if fromBroker && l.failsAt(frame) {
			return
		}
		if frame.Method() != 0 {
			l.proxy.locked(func() { l.record(frame) })
		}
		if fromBroker {
			l.proxy.downlink.carry(len(frame.Payload))
			_, _ = to.Write(frame.bytes()) // the other pump notices a broken connection
		} else {
			l.proxy.uplink.carry(len(frame.Payload))
			l.sendToBroker(frame)
		}
	}
}

func (l *Link) sendToBroker(frame *Frame) {
	l.toBroker.Lock()
	defer l.toBroker.Unlock()
	_, _ = l.broker.Write(frame.bytes())
}

var connectionName = regexp.MustCompile(`(?s)connection_nameS\x00\x00\x00`)

func (l *Link) record(f *Frame) {
	p, c := l.proxy, l.channels[f.Channel]
	if !f.FromBroker || f.Method() == BasicDeliver && !c.readsPauses() {
		p.counts[f.Method()]++
	}
	switch method := f.Method(); {
	case method == ConnectionStartOk:
		if at := connectionName.FindIndex(f.Payload); at != nil {
			l.name = shortString(f.Payload[at[1]:])
		}
	case f.IsProbe():
		p.probes[f.Queue()]++
	case method == BasicQos:
		l.prefetches[f.Channel] = binary.BigEndian.Uint16(f.Payload[8:])
	case method == BasicConsume:
		if f.startsAtAnOffset() && l.prefetches[f.Channel] > 1 {
			p.cursors++
		}
		if f.Queue() != config.PauseQueue && !f.startsSurvey() {
			p.tags = append(p.tags, shortString(f.AfterQueue()))
		}
		if c == nil {
			l.channels[f.Channel] = &consumingChannel{queue: f.Queue(), isSurvey: f.startsSurvey(), active: map[string]bool{}, unacked: map[uint64]bool{}}
		}
	case c == nil:
	case method == BasicConsumeOk:
		c.active[f.ConsumerTag()] = true
	case method == BasicCancel:
		delete(c.active, f.ConsumerTag())
	case method == ChannelClose:
		delete(l.channels, f.Channel)
	case method == BasicDeliver:
		p.deliveries[c.queue]++
		c.unacked[binary.BigEndian.Uint64(f.Payload[5+len(f.ConsumerTag()):])] = true
	case method == BasicAck, method == BasicReject:
		tag := binary.BigEndian.Uint64(f.Payload[4:])
		if delete(c.unacked, tag); method == BasicAck && f.Payload[12]&1 != 0 {
			maps.DeleteFunc(c.unacked, func(open uint64, _ bool) bool { return open < tag })
		}
	}
}

// Filter shows keep each frame, which it may change, and drops those that it does not keep.
// It runs on several goroutines. nil keeps all.
func (p *Proxy) Filter(keep func(*Frame) bool) {
	if keep == nil {
		p.filter.Store(nil)
	} else {
		p.filter.Store(&keep)
	}
}

// Refuse closes new connections at once, as if the broker were down.
func (p *Proxy) Refuse(refuse bool) { p.refusing.Store(refuse) }

// Cut closes every connection, with no word to either side.
func (p *Proxy) Cut() {
	p.eachLink(func(l *Link) {
		l.client.Close()
		l.broker.Close()
	})
}

// Freeze lets nothing more through the present connections, and leaves them open.
func (p *Proxy) Freeze() { p.eachLink(func(l *Link) { l.frozen.Store(true) }) }

func (p *Proxy) eachLink(do func(*Link)) {
	p.locked(func() {
		for link := range p.links {
			do(link)
		}
	})
}

func (p *Proxy) eachChannel(queue string, do func(*Link, uint16, *consumingChannel)) {
	p.eachLink(func(l *Link) {
		for channel, c := range l.channels {
			if c.queue == queue && !c.isSurvey && !l.frozen.Load() {
				do(l, channel, c)
			}
		}
	})
}

// LoseConsumers cancels a queue's consumers at the broker without their client being told,
// and returns how many there were.
func (p *Proxy) LoseConsumers(queue string) int { return len(p.cancelAtBroker(queue)) }

// CancelConsumers is LoseConsumers with a cancel to the client, on a channel that stays open. That
// is how RabbitMQ 4.3 ends a consumer at its timeout.
func (p *Proxy) CancelConsumers(queue string) {
	for _, cancel := range p.cancelAtBroker(queue) {
		_, _ = cancel.Link.client.Write(cancel.bytes()) // one write is never split by the pump's
	}
}

func (p *Proxy) cancelAtBroker(queue string) []*Frame {
	var cancels []*Frame
	p.eachChannel(queue, func(l *Link, channel uint16, c *consumingChannel) {
		for tag := range c.active {
			delete(c.active, tag)
			const noWait = 1
			payload := slices.Concat(binary.BigEndian.AppendUint32(nil, uint32(BasicCancel)), []byte{byte(len(tag))}, []byte(tag), []byte{noWait})
			cancels = append(cancels, &Frame{Link: l, Type: 1, Channel: channel, Payload: payload})
		}
	})
	for _, cancel := range cancels {
		cancel.Link.sendToBroker(cancel)
	}
	return cancels
}

// ConsumedQueue is the queue that a frame's channel consumes, or empty.
func (f *Frame) ConsumedQueue() (queue string) {
	f.Link.proxy.locked(func() {
		if c := f.Link.channels[f.Channel]; c != nil {
			queue = c.queue
		}
	})
	return queue
}

// Tests share a virtual host, and so each other's pauses. Reading those is not filtered, counted or listed among the tags.
func (c *consumingChannel) readsPauses() bool { return c != nil && c.queue == config.PauseQueue }

func (f *Frame) isPauseRecord() bool {
	return f.FromBroker && (f.Method() == BasicDeliver || f.IsContent()) && f.ConsumedQueue() == config.PauseQueue
}

// Consumers lists the connection names of a queue's live consumers.
func (p *Proxy) Consumers(queue string) (connections []string) {
	p.eachChannel(queue, func(l *Link, _ uint16, c *consumingChannel) {
		for range c.active {
			connections = append(connections, l.name)
		}
	})
	return connections
}

// Unacked counts a queue's deliveries that are not settled.
func (p *Proxy) Unacked(queue string) (count int) {
	p.eachChannel(queue, func(_ *Link, _ uint16, c *consumingChannel) { count += len(c.unacked) })
	return count
}

// Connections lists the names of the open connections, sorted.
func (p *Proxy) Connections() (names []string) {
	p.eachLink(func(l *Link) { names = append(names, l.name) })
	slices.Sort(names)
	return names
}

// Tags lists every consumer tag so far.
func (p *Proxy) Tags() (tags []string) {
	p.locked(func() { tags = slices.Clone(p.tags) })
	return tags
}

// Count says how often clients have sent a method, or the broker a delivery.
func (p *Proxy) Count(method Method) (count int) {
	p.locked(func() { count = p.counts[method] })
	return count
}

// Probes says how often clients have asked about a queue.
func (p *Proxy) Probes(queue string) (count int) {
	p.locked(func() { count = p.probes[queue] })
	return count
}
