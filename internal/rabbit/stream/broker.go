// Package stream is the source of messages for RabbitMQ streams. It reads them over AMQP 0-9-1, and never writes to one.
//
// A group has two queues of its own. Its work queue takes retries and replays, and package queue serves that like
// any other, on the same engine. Its position queue holds how far it has come, and has a single active consumer,
// which makes one replica the leader.
//
//   - A reader lasts as long as the stream is in the config. It stands by on the position queue until it leads.
//   - A term is its time as the leader: it saves the position, and surveys the stream for what has gone unread.
//   - A subscription is the engine.Source, and a cursor the consumer that feeds it. A cursor holds no state that
//     matters, so it is simply opened again after any trouble.
//
// docs/internals/streams.md has the protocol.
package stream

import (
	"sync"
	"time"

	"amqp-supervisor/internal/rabbit/queue"
	"amqp-supervisor/internal/recovery"
)

// Broker adds streams to a queue.Broker. It is safe for concurrent use.
type Broker struct {
	*queue.Broker

	mu      sync.Mutex
	readers map[*recovery.Loop]*reader
}

// NewBroker uses the connections of queues.
func NewBroker(queues *queue.Broker) *Broker {
	return &Broker{Broker: queues, readers: map[*recovery.Loop]*reader{}}
}

// NewConnector implements recovery.Broker.
func (b *Broker) NewConnector(loop *recovery.Loop) recovery.Connector {
	settings := loop.Settings()
	if !settings.IsStream() {
		return b.Broker.NewConnector(loop)
	}
	vhost := b.Connections.Open(settings.VHost)
	if settings.LacksGroup() {
		return groupless{vhost, vhost.Lease(settings.Name), time.Now()}
	}
	r := newReader(loop, vhost)
	r.work = b.NewGroupConnector(loop, r.isLeading)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.readers[loop] = r
	return &connector{Connector: r.work, broker: b, reader: r}
}

func (b *Broker) forget(r *reader) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.readers, r.loop)
}

// readerOf returns nil unless id is that of a stream with a group.
func (b *Broker) readerOf(id string) *reader {
	b.mu.Lock()
	defer b.mu.Unlock()
	for loop, r := range b.readers {
		if loop.Settings().ID() == id && loop.Context().Err() == nil {
			return r
		}
	}
	return nil
}
