package engine

import (
	"context"
	"slices"
	"sync"
	"time"

	"amqp-supervisor/internal/engine/blame"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/engine/fair"
	"amqp-supervisor/internal/limits"
)

// request is one try at the handler, for one message or a batch.
type request struct {
	entries       []*entry
	messages      []*delivery.Message // those of the entries
	setup         *setup
	try           blame.Try
	caution       delivery.Caution
	turns         *fair.Turns[*entry] // in which it has started, if any
	permit        limits.Permit
	messageMemory int // the part of the permit that its messages need

	result       delivery.Result
	ended        time.Time
	sharesResult bool        // one result stands for all messages of a batch
	stateBefore  blame.State // of the breaker, just before it learnt of the end

	// These back the slices outside a batch, which saves two allocations.
	oneEntry   [1]*entry
	oneMessage [1]*delivery.Message
}

var spareRequests = sync.Pool{New: func() any { return new(request) }}

func newRequest(setup *setup, entries []*entry) *request {
	r := spareRequests.Get().(*request)
	r.setup = setup
	r.entries = append(r.oneEntry[:0], entries...)
	r.messages = slices.Grow(r.oneMessage[:0], len(entries))
	for _, m := range entries {
		r.messages = append(r.messages, &m.Message)
	}
	return r
}

// recycle is for a request whose messages have all been judged.
func (r *request) recycle() {
	*r = request{}
	spareRequests.Put(r)
}

// post makes the request, and gives back its memory and descriptor.
func (r *request) post(ctx context.Context, meter Meter) {
	r.permit.Use(r.messageMemory)
	r.result = r.send(ctx)
	r.ended = time.Now()
	r.permit.Release()
	if !r.result.IsUnsendable() {
		meter.Request(r.ended.Sub(r.try.Began), &r.result)
	}
}

// send has parked bodies and headers in memory for as long as it lasts.
func (r *request) send(ctx context.Context) delivery.Result {
	defer r.unloadBodies()
	if err := r.loadBodies(); err != nil {
		return unreadable(err)
	}
	// A message with parked headers is never in a batch, so only the first can have any.
	first := r.entries[0]
	unload, err := loadHeaders(&first.Message.Message, first.parkedHeaders)
	if err != nil {
		return unreadable(err)
	}
	defer unload()
	return r.setup.sender.Send(ctx, delivery.Request{Messages: r.messages, Caution: r.caution, Broker: first.sub.broker, Tag: first.tag})
}

func (r *request) loadBodies() (err error) {
	for _, m := range r.entries {
		if !m.parked {
			continue
		}
		if m.Body, err = m.body.Load(); err != nil {
			return err
		}
	}
	return nil
}

func (r *request) unloadBodies() {
	for _, m := range r.entries {
		if m.parked {
			m.Body = nil
		}
	}
}

// unreadable is a hold, since a long hold ends with the broker sending the message again.
func unreadable(err error) delivery.Result {
	return delivery.Result{Reach: delivery.NotSent, Outcome: delivery.Hold, Reason: err.Error()}
}

// resultFor is the result for the i-th message, which has its own after a 207.
func (r *request) resultFor(i int) *delivery.Result {
	if r.result.Each != nil {
		return &r.result.Each[i]
	}
	return &r.result
}
