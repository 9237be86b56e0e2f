package stream

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/message"
)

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
