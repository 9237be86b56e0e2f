package stream

import (
	"context"
	"sync"
	"time"

	"amqp-supervisor/internal/engine"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/rabbit/settle"
)

// subscription is the messages of a stream that the engine has. It implements engine.Source, with offsets for tags.
// To ack a message is to let the position pass it.
type subscription struct {
	*engine.Subscription
	reader   *reader
	progress *progress
	lost     context.Context // ends with the lead or the term, and nothing more can be saved
	markLost context.CancelFunc
	heldBack sync.WaitGroup // acks that wait until a copy would outlive a crash
	drained  chan struct{}  // closed when the progress has all that it will get

	// Only the reader's goroutine uses these.
	prefetch   int
	isStopping bool
}

func newSubscription(lead context.Context, r *reader, p *progress) *subscription {
	s := &subscription{reader: r, progress: p, drained: make(chan struct{})}
	s.lost, s.markLost = context.WithCancel(lead)
	s.Subscription = r.loop.Engine.AttachBeside(s, 0)
	context.AfterFunc(s.lost, s.Release)
	r.draining.Go(func() {
		defer s.markLost()
		s.Drain()
		s.heldBack.Wait()
		close(s.drained)
	})
	return s
}

func (s *subscription) updatePrefetch() {
	e := s.reader.loop.Engine
	if prefetch := e.FitInMemory(e.Demand()); prefetch != s.prefetch {
		s.prefetch = prefetch
		s.SetPrefetch(prefetch)
		s.progress.setPrefetch(prefetch)
	}
}

// narrowToOne has the first message of a backlog come alone, if the prefetch depends on its size.
func (s *subscription) narrowToOne() {
	s.reader.loop.Engine.Sample(0, false)
	s.updatePrefetch()
}

// noteFirstSize ends what narrowToOne began, also if the filter keeps the message out.
func (s *subscription) noteFirstSize(size int) {
	s.reader.loop.Engine.Sample(size, true)
	s.reader.wake()
}

// lose gives the messages up to the next leader.
func (s *subscription) lose() {
	s.markLost()
	s.Release()
}

// Ack implements engine.Source.
func (s *subscription) Ack(offset uint64) {
	s.progress.finish(int64(offset))
	s.progress.leaveEngine()
}

// Settle implements engine.Source. Every copy goes to a queue of the group's.
func (s *subscription) Settle(ctx context.Context, m engine.Unacked, disposition engine.Disposition) (engine.Receipt, error) {
	d := settle.Delivery{Message: m.Message, Settings: m.Settings, Parked: m.Parked, Released: m.Released, Acker: s, Tag: m.Tag}
	receipt, err := s.reader.work.Settle(ctx, d, disposition)
	if err == nil {
		s.progress.leaveEngine()
	}
	return receipt, err
}

// Risk implements engine.Source. A stream has no delivery limit.
func (*subscription) Risk(*message.Message) engine.Risk { return engine.Safe }

// State implements engine.Source.
func (s *subscription) State() engine.SourceState {
	if s.IsLost() {
		return engine.Closed
	}
	return engine.Open
}

// IsLost implements settle.Acker.
func (s *subscription) IsLost() bool { return s.lost.Err() != nil }

// AckAfter implements settle.Acker.
func (s *subscription) AckAfter(delay time.Duration, offset uint64) {
	if delay == 0 {
		s.progress.finish(int64(offset))
		return
	}
	s.heldBack.Go(func() {
		select {
		case <-time.After(delay):
			s.progress.finish(int64(offset))
		case <-s.lost.Done():
		}
	})
}

// RejectAfter implements settle.Acker. The config allows no dead_letter: reject, and a message that met one would stay pending.
func (*subscription) RejectAfter(time.Duration, uint64) {}
