package stream

import (
	"errors"
	"fmt"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/rabbit/stream/seek"
)

// offsetOf finds a place in a stream with those ends. Only the first place can do without the last message.
func (s *stream) offsetOf(place config.StreamPlace, known ends) (int64, error) {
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
	return s.offsetAt(place.Time, known.Last)
}

var errSilent = errors.New("the broker is too slow to say where that time is in the stream")

// offsetAt finds the first message from a time on, or else the end. Silence alone could be a slow broker, and messages
// would be skipped. So a second consumer asks for the last message: a channel serves its consumers together, and
// once that one has its message, the first has been served too.
func (s *stream) offsetAt(from time.Time, last *mark) (int64, error) {
	c, err := s.consume(offsetArguments(from), 1)
	if err != nil {
		return 0, err
	}
	defer c.channel.Close()
	witness, err := c.channel.ConsumeWith(s.name(), s.reader.vhost.NewTag(s.name()), 1, offsetArguments(last.Offset))
	if err != nil {
		return 0, err
	}
	if err := c.channel.CatchUp(); err != nil {
		return 0, err
	}
	witness.Peek(peekPatience)
	// The answers to the cancels come behind all that is on its way.
	if err := errors.Join(witness.Cancel(), c.Cancel()); err != nil {
		return 0, err
	}
	end := last.Offset + 1
	if first := c.Peek(peekPatience); first != nil {
		offset, err := offsetOf(first)
		return min(offset, end), err
	}
	if witness.Peek(peekPatience) == nil || c.channel.IsClosed() {
		return 0, errSilent
	}
	return end, nil
}
