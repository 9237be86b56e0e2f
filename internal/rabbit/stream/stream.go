package stream

import (
	"context"
	"errors"
	"math"
	"reflect"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/queue"
	"amqp-supervisor/internal/rabbit/topology"
)

// stream asks the broker about a stream. AMQP has no call for its offsets, so it consumes a message to learn one.
// One goroutine uses it at a time.
type stream struct {
	reader *reader
	lease  queue.Lease
	conn   queue.Conn

	found      topology.Found
	declared   *topology.Plan // nil if it is to be declared again
	declaredAt time.Time
	wasMissing bool // it has been found not to exist; the caller clears this
	// peekedBytes adds up the bodies that have been fetched to learn offsets. The caller clears this too.
	peekedBytes int
}

func (s *stream) name() string { return s.reader.loop.Settings().Name }

func (s *stream) connect(ctx context.Context) (err error) {
	if s.conn == nil {
		s.conn, err = s.lease.Conn(ctx)
	}
	return err
}

// close has the next use start afresh.
func (s *stream) close() {
	if s.conn != nil {
		s.conn.Release()
	}
	s.conn = nil
	s.declared = nil
	s.found = s.found.Invalidate()
}

// declareIfDue makes the stream with its exchanges and bindings, after trouble, a reload or a reconcile_interval.
func (s *stream) declareIfDue() error {
	plan := s.reader.plan().Stream
	if reflect.DeepEqual(plan, s.declared) && time.Since(s.declaredAt) < s.reader.loop.Health().ReconcileInterval {
		return nil
	}
	s.found = s.found.Clone()
	err := s.conn.WithSpare(func(ch topology.Declarer) error {
		if !ch.CanRefuse(plan.Queue.Name) {
			return plan.Apply(ch, &s.found)
		}
		if _, err := ch.Inspect(plan.Queue.Name); pool.IsAbsent(err) {
			s.wasMissing = true
			s.found = topology.Found{Sides: s.found.Sides}
			if plan.Queue.Passive {
				return err
			}
		}
		return plan.Apply(ch, &s.found)
	})
	if err != nil {
		return err
	}
	s.found.Consumed = true
	s.declared = plan
	s.declaredAt = time.Now()
	return nil
}

// errUnreadable is for a stream that has messages, of which the broker does not send the newest.
var errUnreadable = errors.New("the broker sends none of the stream's newest messages, as happens to compressed sub-batches")

// ends returns errUnreadable beside what it has found.
func (s *stream) ends(ctx context.Context) (found ends, err error) {
	if found.First, err = s.firstFrom(ctx, offsetArguments("first")); err != nil {
		return found, err
	}
	if found.First == nil {
		return found, s.checkIsEmpty()
	}
	// "last" is the start of the last chunk, which may have many messages.
	err = s.peek(ctx, offsetArguments("last"), math.MaxUint16, func(m mark) { found.Last = &m })
	if err == nil && found.Last == nil {
		err = errUnreadable
	}
	return found, err
}

func (s *stream) checkIsEmpty() error {
	length, _, err := s.length()
	if length > 1 { // the newest segment may have nothing but the hole that it begins with
		return errUnreadable
	}
	return err
}

// length is the number of offsets that the stream's leader had up to 5 s ago, or 0 if it has not counted yet.
func (s *stream) length() (length int64, mayAsk bool, err error) {
	err = s.conn.WithSpare(func(ch topology.Declarer) error {
		counts, err := ch.Inspect(s.name())
		length = int64(counts.Ready)
		return err
	})
	if pool.Code(err) == amqp.AccessRefused {
		return 0, false, nil
	}
	return length, true, err
}
