package settle

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/pool"
)

const (
	// A requester's queue gets this long to take a reply. The request holds a place in the
	// prefetch meanwhile, which other requesters need.
	replyPatience = 2 * time.Second
	// A missing confirm may be the link's fault, which takes this long to show as a lost connection.
	confirmPatience = 30 * time.Second
	// An address that has cost a reply gets only one try, until it takes one or this long has passed.
	refusalLifetime = time.Minute
)

// Reply publishes the handler's answer to the requester, and acks the request. A reply that the
// requester's own queue will not take is dropped. Trouble with the broker as a whole is waited out.
func (s *Settler) Reply(ctx context.Context, d Delivery, reply *delivery.Reply) error {
	d.Parked = nil // a reply has a body of its own
	pub := pool.Publication{Key: d.ReplyTo, Optional: true, Message: amqp.Publishing{
		CorrelationId: d.CorrelationID, ContentType: reply.ContentType, ContentEncoding: reply.ContentEncoding,
		Body: reply.Body, DeliveryMode: amqp.Persistent,
	}}
	return s.publishThenAck(ctx, d, "", func(ctx context.Context) error {
		began := time.Now()
		gaveUp := false
		giveUp := func(err error) bool {
			patience := replyPatience
			if errors.Is(err, pool.ErrUnconfirmed) {
				patience = confirmPatience
			}
			gaveUp = isAboutTheReply(err) && (s.refusing.has(d.ReplyTo) || time.Since(began) >= patience)
			return gaveUp
		}
		try := func() error { return describeReply(s.publishOnce(ctx, d, pub)) }
		err := s.untilConfirmed(d, "a reply", try, giveUp)
		if err != nil && !gaveUp {
			return err
		}
		s.noteReply(d, err)
		return nil
	})
}

func isAboutTheReply(err error) bool {
	return errors.Is(err, pool.ErrNacked) || errors.Is(err, pool.ErrUnconfirmed) || IsTooLarge(err) || pool.Code(err) == amqp.PreconditionFailed
}

// describeReply leaves out the address, which comes from the message.
func describeReply(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot publish a reply: %w", err)
}

func (s *Settler) noteReply(d Delivery, err error) {
	if err == nil {
		s.refusing.remove(d.ReplyTo)
		return
	}
	s.refusing.add(d.ReplyTo)
	s.meter.ReplyDropped()
	if s.logLimit.Allow() {
		s.log.Warn("reply dropped", "reply_to", d.ReplyTo, "correlation_id", d.CorrelationID, "error", pool.Describe(err))
	}
}
