package stream

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/queue"
	"amqp-supervisor/internal/rabbit/stream/seek"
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
}

// mark identifies one message of a stream. It is part of the stored format.
type mark struct {
	Offset int64  `json:"offset"`
	Digest string `json:"digest"`
}

// ends are the oldest and the newest message of a stream, by which it is known again. Either is nil if the broker sent none.
type ends struct {
	First *mark `json:"first,omitempty"`
	Last  *mark `json:"last,omitempty"`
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

// checkIsEmpty goes by a count that is seconds old, and that a user may not be allowed to ask for.
func (s *stream) checkIsEmpty() error {
	return s.conn.WithSpare(func(ch topology.Declarer) error {
		counts, err := ch.Inspect(s.name())
		switch {
		case pool.Code(err) == amqp.AccessRefused:
			return nil
		case counts.Ready > 1: // the newest segment may have nothing but the hole that it begins with
			return errUnreadable
		default:
			return err
		}
	})
}

// offsetOf finds a place in a stream with those ends. Only the first place can do without the last message.
func (s *stream) offsetOf(ctx context.Context, place config.StreamPlace, known ends) (int64, error) {
	var first, end int64
	if known.First != nil && place.Kind == config.AtFirst {
		return known.First.Offset, nil
	}
	if known.First != nil {
		first = known.First.Offset
		end = known.Last.Offset + 1
	}
	switch {
	case place.Kind == config.AtOffset && (place.Offset < first || place.Offset > end):
		return 0, fmt.Errorf("%w: its oldest message is at %d, and the next will be at %d", seek.ErrNoSuchOffset, first, end)
	case place.Kind == config.AtOffset:
		return place.Offset, nil
	case place.Kind == config.AtNext || first == end:
		return end, nil
	case place.Time.Unix() <= 0:
		return first, nil
	}
	found, err := s.firstFrom(ctx, offsetArguments(place.Time))
	if found == nil {
		return end, err
	}
	return min(found.Offset, end), err
}

func offsetArguments[T string | int64 | time.Time](from T) amqp.Table {
	return amqp.Table{message.StreamOffsetHeader: from}
}

// firstFrom returns nil if the broker sends nothing from there.
func (s *stream) firstFrom(ctx context.Context, from amqp.Table) (first *mark, err error) {
	err = s.peek(ctx, from, 1, func(m mark) {
		if first == nil {
			first = &m
		}
	})
	return first, err
}

// The broker does not say that it has nothing to send. It is taken to have nothing after this long.
const peekPatience = time.Second

// peek visits what the broker sends at once to a new consumer.
func (s *stream) peek(ctx context.Context, from amqp.Table, prefetch int, visit func(mark)) error {
	c, err := s.consume(from, prefetch)
	if err != nil {
		return err
	}
	defer c.channel.Close()
	for began := time.Now(); time.Since(began) < peekPatience && c.Peek(peekPatience/10) == nil; {
		if c.channel.IsClosed() || ctx.Err() != nil {
			break
		}
	}
	// The answer to the cancel comes behind all that is on its way, however narrow the link.
	if err := errors.Join(ctx.Err(), c.Cancel()); err != nil {
		return err
	}
	for delivery := range c.Deliveries {
		body, _ := c.inbox.Take(delivery.DeliveryTag)
		m, err := markOf(delivery, body)
		body.Free()
		if err != nil {
			return err
		}
		visit(m)
	}
	if c.channel.IsClosed() {
		return amqp.ErrClosed // the library has dropped what it had buffered
	}
	return c.Err()
}

// consumer is a consumer of the stream, on a channel of its own.
type consumer struct {
	queue.Consumer
	channel queue.Channel
	inbox   *memlimit.Inbox
}

func (s *stream) consume(from amqp.Table, prefetch int) (c consumer, err error) {
	if c.channel, err = s.conn.Channel(); err != nil {
		return c, err
	}
	c.inbox = s.reader.loop.Engine.NewInbox()
	c.channel.Divert(c.inbox)
	if c.Consumer, err = c.channel.ConsumeWith(s.name(), s.reader.vhost.NewTag(s.name()), prefetch, from); err != nil {
		c.channel.Close()
		return c, fmt.Errorf("consuming: %w", err)
	}
	return c, nil
}

var errNoOffset = errors.New("the broker has sent a message without its offset")

func offsetOf(delivery *amqp.Delivery) (int64, error) {
	if offset, has := delivery.Headers[message.StreamOffsetHeader].(int64); has {
		return offset, nil
	}
	return 0, errNoOffset
}

// A digest covers this much of a body. Those that go to an inbox are larger.
const digestedBytes = 4 << 10

// markOf leaves out headers and other properties, which versions of the broker convert in different ways.
func markOf(delivery *amqp.Delivery, large *memlimit.Body) (mark, error) {
	offset, err := offsetOf(delivery)
	if err != nil {
		return mark{}, err
	}
	digest := sha256.New()
	fmt.Fprintf(digest, "%q", delivery.MessageId)
	if large == nil {
		digest.Write(delivery.Body[:min(len(delivery.Body), digestedBytes)])
	} else if _, err := io.CopyN(digest, large.Reader(), digestedBytes); err != nil {
		return mark{Offset: offset}, nil //nolint:nilerr // a body too large to keep has no digest, and matches any
	}
	return mark{offset, hex.EncodeToString(digest.Sum(nil)[:16])}, nil
}

// contradicts reports whether two marks cannot be of one stream.
func (m *mark) contradicts(other *mark) bool {
	return m.Offset == other.Offset && m.Digest != other.Digest && m.Digest != "" && other.Digest != ""
}
