package stream

import (
	"context"
	"crypto/rand"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/rabbit/stream/seek"
)

// Seek asks the leader of a group to go on from a place, whichever replica that is or will be.
// A move that may skip messages is made only with allowSkip.
func (b *Broker) Seek(ctx context.Context, id string, place config.StreamPlace, allowSkip bool) (seek.Result, error) {
	r := b.readerOf(id)
	if r == nil {
		return seek.Result{}, seek.ErrNoGroup
	}
	request, err := r.locate(ctx, place)
	if err != nil {
		return seek.Result{}, err
	}
	result := seek.Result{From: r.published.Load().report.Position, To: request.Offset}
	isAtFirst := request.Ends.First == nil || result.To == request.Ends.First.Offset
	result.MaySkip = !isAtFirst && (result.From == nil || *result.From < result.To)
	if result.MaySkip && !allowSkip {
		return result, nil
	}
	err = r.write(record{Seek: &request})
	result.Moved = err == nil
	return result, err
}

// locate uses a connection of its own, which a message that the broker cannot send may end.
func (r *reader) locate(ctx context.Context, place config.StreamPlace) (request seekRequest, err error) {
	s := &stream{reader: r}
	if s.conn, err = r.vhost.DialOrBorrow(ctx, "seek in "+s.name()); err != nil {
		return request, err
	}
	defer s.close()
	request.ID = rand.Text()
	if request.Ends, err = s.ends(ctx); err != nil {
		return request, err
	}
	request.Offset, err = s.offsetOf(place, request.Ends)
	return request, err
}
