package queue

import (
	"context"

	"amqp-supervisor/internal/engine"
	"amqp-supervisor/internal/rabbit/settle"
	"amqp-supervisor/internal/recovery"
)

// The group of a stream has a work queue with wait queues, a dead queue and lanes, like any other queue. Package
// stream has a Connector serve those, and settles the stream's own messages through it.

// NewGroupConnector is NewConnector for a work queue that is consumed only while isReading says so.
// The caller signals a change of that through the engine's SignalChange.
func (b *Broker) NewGroupConnector(loop *recovery.Loop, isReading func() bool) *Connector {
	connector := newConnector(b, loop)
	connector.hasTurn = isReading
	b.remember(connector)
	return connector
}

// Settle is engine.Source's Settle for a message from elsewhere than the work queue.
func (s *Connector) Settle(ctx context.Context, d settle.Delivery, disposition engine.Disposition) (engine.Receipt, error) {
	return s.subscriber.settle(ctx, d, disposition, false)
}

// NoteWorkQueueMayBeNew keeps the originals of copies in the work queue until that would outlive a crash.
func (s *Connector) NoteWorkQueueMayBeNew() {
	s.settler.NoteDeclared(s.name, s.planned.Queue.Arguments)
}
