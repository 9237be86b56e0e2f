package sim

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/message"
)

// StreamKeys make a World's queue a stream, whose wait and dead queues have the names of a queue's.
const StreamKeys = "type: stream, stream: {group: g}, side_prefix: " + Queue

// Every offset that this divides is a hole, as at the start of a segment.
const segmentSize = 16

// entry is what a stream has at one offset.
type entry struct {
	*stored       // nil for a hole
	isPassed bool // by a saved position
}

type role uint8

const (
	holdsMessages role = iota
	isStream
	holdsPositions
)

func roleOf(name string, arguments amqp.Table) role {
	switch {
	case arguments["x-queue-type"] == "stream":
		return isStream
	case strings.HasSuffix(name, config.PositionSuffix):
		return holdsPositions
	default:
		return holdsMessages
	}
}

func (q *queue) appendToStream(m *stored) {
	if len(q.entries)%segmentSize == 0 {
		q.entries = append(q.entries, entry{})
	}
	q.entries = append(q.entries, entry{stored: m})
}

// deliverStream gives every consumer every message, and passes over holes without a word.
func (q *queue) deliverStream() {
	for _, c := range q.consumers {
		if time.Now().Before(c.opensAt) {
			continue
		}
		for ; c.unacked < c.prefetch && c.offset < int64(len(q.entries)); c.offset++ {
			if m := q.entries[c.offset].stored; m != nil {
				c.send(m)
			}
		}
	}
}

// startOffset is where a consumer with those arguments begins. Each chunk of the model has one message.
func (q *queue) startOffset(arguments amqp.Table) int64 {
	end := int64(len(q.entries))
	switch from := arguments[message.StreamOffsetHeader]; from {
	case nil:
		return end
	case "first":
		return 0
	case "last":
		return max(end-1, 0)
	default:
		return min(from.(int64), end)
	}
}

// notePosition reads a record as docs/internals/stored-formats.md describes it. A position that passes a message
// is to a stream what an ack is to a queue, so OnAck sees it.
func (b *Broker) notePosition(body []byte) error {
	type span struct{ From, To int }
	var record struct {
		Position struct {
			Next    int
			Pending []span
		}
	}
	if err := json.Unmarshal(body, &record); err != nil {
		return err
	}
	for offset := range record.Position.Next {
		e := &b.queues[Queue].entries[offset]
		isPending := slices.ContainsFunc(record.Position.Pending, func(s span) bool { return s.From <= offset && offset < s.To })
		if e.stored != nil && !e.isPassed && !isPending {
			e.isPassed = true
			b.removeInstance(string(e.Body))
		}
	}
	return nil
}

// Lag counts the stream's messages that no saved position has passed.
func (b *Broker) Lag() (count int) {
	b.locked(func() {
		for _, e := range b.queues[Queue].entries {
			if e.stored != nil && !e.isPassed {
				count++
			}
		}
	})
	return count
}

// RefusePositions has the position queue nack every record, or take them again.
func (b *Broker) RefusePositions(refuses bool) { b.locked(func() { b.refusesPositions = refuses }) }

// OpenStreamsSlowly has each new consumer of a stream wait before it gets anything, as on a slow disk.
func (b *Broker) OpenStreamsSlowly(delay time.Duration) {
	b.locked(func() { b.streamOpenTime = delay })
}
