package settle

import (
	"context"
	"errors"
	"fmt"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/stored"
	"amqp-supervisor/internal/rabbit/topology"
)

// basic.reject cannot be trusted with a dead letter: the broker discards it, and says nothing, if the
// queue has no dead-letter exchange or that exchange has no binding for the key. So with
// dead_letter: reject, a letter takes the first of these ways that is open:
//
//  1. It is published to the exchange, mandatory and confirmed.
//  2. It is copied to the owner's queue that dead_queue names.
//  3. It is rejected, if the management API shows that the exchange routes it.
//  4. It is copied to a dead queue of the supervisor's. If an exchange may exist that could not be
//     tried, it is rejected as well.

// rejection is one dead letter of a queue that rejects.
type rejection struct {
	*Settler
	delivery Delivery
	failure  message.Failure
	route    topology.DeadLettering
}

// tryReject goes through the ways once.
func (s *Settler) tryReject(ctx context.Context, d Delivery, failure message.Failure) (settlement, error) {
	stored.RestoreFirstKey(d.Message)
	r := rejection{Settler: s, delivery: d, failure: failure, route: s.traits.Load().DeadLettering}
	exchangeMayKeepIt := r.route.MayExist()
	if r.route.HasExchange {
		switch err := r.publishToExchange(ctx); {
		case errors.Is(err, pool.ErrUnroutable), pool.Code(err) == amqp.NotFound:
			exchangeMayKeepIt = false
		case pool.Code(err) != amqp.AccessRefused:
			return acked, err
		}
	}
	if d.Settings.OwnersDeadQueue != "" {
		if err := r.copyToOwnersQueue(ctx); pool.Code(err) != amqp.AccessRefused {
			return acked, err
		}
	}
	if exchangeMayKeepIt && r.route.SurelyKeeps(d.RoutingKey) && r.requeueToReject(ctx) {
		return rejectPending, nil
	}
	if exchangeMayKeepIt && r.route.SurelyKeeps(r.presentKey()) {
		return rejected, nil
	}
	if err := s.copyToDeadQueue(ctx, d, failure); err != nil {
		return acked, fmt.Errorf("no dead-letter exchange is known to keep a dead letter, and %w", err)
	}
	switch {
	case !exchangeMayKeepIt:
		return acked, nil
	case d.KeyChanged && r.requeueToReject(ctx):
		return rejectPending, nil
	default:
		return rejected, nil
	}
}

// presentKey is the one by which the broker would route the message if it were rejected now.
func (r rejection) presentKey() string {
	if r.delivery.KeyChanged {
		return r.delivery.Queue
	}
	return r.delivery.RoutingKey
}

func (r rejection) publishToExchange(ctx context.Context) error {
	exchange := r.route.Exchange
	if r.forbidden.has(exchange) {
		return errForbidden
	}
	if r.missing.has(exchange) {
		return pool.ErrUnroutable
	}
	keys := r.route.KeysFor(r.delivery.Keys())
	err := publishLetter(r.delivery, stored.Rejected(r.delivery.Message, r.failure), func(letter amqp.Publishing) error {
		return r.publishOnce(ctx, r.delivery, underKeys(exchange, keys, letter))
	})
	if pool.Code(err) == amqp.NotFound {
		r.missing.add(exchange)
	}
	if pool.Code(err) == amqp.AccessRefused {
		r.forbidden.add(exchange)
		if r.logLimit.Allow() {
			r.log.Warn("dead letters take a detour, since this user may not write to the dead-letter exchange", "exchange", exchange)
		}
	}
	if err != nil {
		return fmt.Errorf("cannot publish to the dead-letter exchange %q: %w", exchange, err)
	}
	return nil
}

// errForbidden stands for a refusal that is remembered, since each costs a channel and an error in the broker's log.
var errForbidden = &amqp.Error{Code: amqp.AccessRefused, Reason: "ACCESS_REFUSED", Server: true, Recover: true}

// copyToOwnersQueue keeps the routing key where it can, as the exchange would.
func (r rejection) copyToOwnersQueue(ctx context.Context) error {
	d := r.delivery
	queue := d.Settings.OwnersDeadQueue
	keys := []string{queue}
	if first := r.route.KeysFor(d.Keys()); r.namesNoQueue(ctx, first) {
		keys = slices.Concat(first, keys)
	}
	return describeCopy(queue, publishLetter(d, stored.Rejected(d.Message, r.failure), func(letter amqp.Publishing) error {
		return r.publishOnce(ctx, d, underKeys("", keys, letter))
	}))
}

// requeueToReject puts the letter at the back of its own queue, to be rejected when it comes again. It then
// has its cause, and the key that it was published with, which a wait queue has changed.
func (r rejection) requeueToReject(ctx context.Context) (sent bool) {
	d := r.delivery
	if !r.namesNoQueue(ctx, d.Keys()) {
		return false
	}
	pub := underKeys("", append(d.Keys(), d.Queue), stored.DeadLetter(d.Message, r.failure))
	pub.Headroom = brokerHeadroom
	return r.publishOnce(ctx, d, pub) == nil
}
