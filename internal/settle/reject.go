package settle

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/pool"
)

// A dead-letter exchange routes by the key that a message has now, and a copy has its queue's name
// for a key. So a copy that is to be rejected first goes through its queue once more, under the key
// that it was published with.

const (
	keyMemory      = 10 * time.Second
	rememberedKeys = 1024
)

// ErrCannotReject means that a message cannot be given the key that its dead-letter exchange expects.
var ErrCannotReject = errors.New("it cannot be rejected under its first routing key")

// A key that is also a queue's name would send the message to that queue too.
var errKeyTaken = errors.New("a queue may have that key for a name")

// reject reports whether it has rejected the message, rather than sent it round for its key.
func (s *Settler) reject(ctx context.Context, d Delivery, failure message.Failure) (done bool, err error) {
	if !d.KeyChanged || s.traits.Load().DeadLetterKey {
		d.Acker.finish(d.Tag, rejected)
		return true, nil
	}
	cannotPass := func(err error) bool { return IsTooLarge(err) || errors.Is(err, pool.ErrNacked) }
	if err = s.checkKeys(ctx, d); err == nil {
		pub := underKeys(d.Queue, d.Keys(), d.DeadLetter(failure))
		err = s.ackAfter(ctx, d, func(ctx context.Context) error { return s.publishUntilConfirmed(ctx, d, pub, cannotPass) })
		if !cannotPass(err) {
			return false, err
		}
	}
	if s.logLimit.Allow() {
		s.log.Warn("retrying a message past its attempts, since the dead-letter exchange might not route it; dead_letter: queue would end it",
			"routing_key", d.RoutingKey, "message_id", d.PublishersID(d.Settings.IDHeader()), "error", pool.Describe(err))
	}
	return false, fmt.Errorf("%w: %w", ErrCannotReject, err)
}

// checkCopy refuses the first copy of a message that could not be rejected afterwards.
func (s *Settler) checkCopy(ctx context.Context, d Delivery) error {
	if d.Settings.HasDeadQueue() || d.KeyChanged || d.RoutingKey == d.Queue || s.traits.Load().DeadLetterKey {
		return nil
	}
	if err := s.checkKeys(ctx, d); err != nil {
		return fmt.Errorf("%w: %w", ErrCannotReject, err)
	}
	return nil
}

func (s *Settler) checkKeys(ctx context.Context, d Delivery) error {
	ctx, cancel := context.WithTimeout(ctx, copyGrace)
	defer cancel()
	for _, key := range d.Keys() {
		if key == "" || key == d.Queue || s.isFreeKey(key) {
			continue
		}
		if strings.HasPrefix(key, pool.DirectReplyPrefix) || len(key) > config.MaxNameLength {
			return errKeyTaken
		}
		switch _, err := s.publisher.Inspect(ctx, key); {
		case pool.IsAbsent(err):
			s.noteFreeKey(key)
		case err == nil, pool.IsRefusal(err):
			return errKeyTaken
		default:
			return err
		}
	}
	return nil
}

func (s *Settler) isFreeKey(key string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Since(s.freeKeys[key]) < keyMemory
}

func (s *Settler) noteFreeKey(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.freeKeys) >= rememberedKeys {
		clear(s.freeKeys)
	}
	s.freeKeys[key] = time.Now()
}

// underKeys sends a message to a queue by BCC, so that it carries other routing keys than the queue's
// name. It also reaches any queue that one of the keys names.
func underKeys(queue string, keys []string, copied amqp.Publishing) pool.Publication {
	hidden := []any{queue}
	for _, key := range keys[1:] {
		hidden = append(hidden, key)
	}
	copied.Headers["BCC"] = hidden
	return pool.Publication{Key: keys[0], Message: copied, Headroom: brokerHeadroom}
}
