package queue

import (
	"time"

	"amqp-supervisor/internal/pool"
)

const (
	// A quorum queue takes a closed channel's messages back just after the close is answered.
	requeueTime = 100 * time.Millisecond
	// The broker drops a silent connection after at most this many heartbeats.
	heartbeatsToDrop = 3
)

// lastConsumer is what is known of this process's previous consumer of the queue.
type lastConsumer struct {
	others int // consumers besides it, at the last count
	leftAt time.Time
	lost   bool // it went with its connection, which the broker may not have noticed yet
}

// awaitRequeue keeps an ordered queue from subscribing while the broker still holds earlier messages for
// its previous consumer. It keeps counts, which may be nil, up to date.
func (s *session) awaitRequeue(counts *pool.Counts) error {
	if !s.settings.Ordered() {
		return nil
	}
	ctx := s.loop.Context()
	s.loop.Sleep(ctx, time.Until(s.lastConsumer.leftAt.Add(requeueTime)))
	for s.lastConsumerMayRemain(counts) {
		s.link.Connecting = s.link.Connecting.Continue(time.Now(), "waiting for the broker to drop the previous consumer, which holds earlier messages")
		s.loop.Beat()
		s.loop.Sleep(ctx, requeueTime)
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := s.recount(counts); err != nil {
			return err
		}
	}
	if counts != nil {
		s.lastConsumer.others = counts.Consumers
	}
	return ctx.Err()
}

func (s *session) lastConsumerMayRemain(counts *pool.Counts) bool {
	last := &s.lastConsumer
	// With a single active consumer, the broker itself makes the new one wait.
	if !last.lost || s.traits().SingleActive {
		return false
	}
	surelyDropped := last.leftAt.Add(heartbeatsToDrop*s.broker.Heartbeat + time.Second)
	return time.Now().Before(surelyDropped) && (counts == nil || counts.Consumers > last.others)
}

// recount brings counts up to date, unless they are nil.
func (s *session) recount(counts *pool.Counts) (err error) {
	if counts != nil {
		s.loop.Work(func() { *counts, err = s.channel.Inspect(s.name) })
	}
	return err
}
