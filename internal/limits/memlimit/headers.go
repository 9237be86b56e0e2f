package memlimit

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"time"

	"amqp-supervisor/internal/message"
)

// These are the types of a header's value that gob does not know by itself.
func init() {
	gob.Register(message.Headers{})
	gob.Register([]any{})
	gob.Register(message.Decimal{})
	gob.Register(time.Time{})
}

// KeepOrPark charges size for a message's headers if there is room, and else parks them. It returns
// nil unless it has parked them. Headers that cannot be parked are charged anyway.
func (s *Share) KeepOrPark(headers message.Headers, size int) *Body {
	if s.tryCharge(size) {
		return nil
	}
	parked, err := s.parkHeaders(headers)
	if err != nil {
		s.budget.parkLogs.Do(func() { s.budget.warnCannotPark(err) })
		s.Charge(size)
	}
	return parked
}

func (s *Share) parkHeaders(headers message.Headers) (*Body, error) {
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(headers); err != nil {
		return nil, err
	}
	parked := &Body{share: s, size: encoded.Len()}
	if err := parked.park(); err != nil {
		return nil, err
	}
	if _, err := parked.file.Write(encoded.Bytes()); err != nil {
		parked.Free()
		return nil, err
	}
	return parked, nil
}

// Headers reads back what KeepOrPark has parked.
func (b *Body) Headers() (message.Headers, error) {
	var headers message.Headers
	if err := gob.NewDecoder(b.Reader()).Decode(&headers); err != nil {
		return nil, fmt.Errorf("reading parked headers: %w", err)
	}
	return headers, nil
}
