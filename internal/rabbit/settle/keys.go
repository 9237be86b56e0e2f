package settle

import (
	"context"
	"maps"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/pool"
)

// underKeys publishes with the first key for a routing key. The others go in BCC, which the broker
// routes by and then removes.
func underKeys(exchange string, keys []string, copied amqp.Publishing) pool.Publication {
	if len(keys) > 1 {
		var hidden []any
		for _, key := range keys[1:] {
			hidden = append(hidden, key)
		}
		copied.Headers = maps.Clone(copied.Headers)
		copied.Headers["BCC"] = hidden
	}
	return pool.Publication{Exchange: exchange, Key: keys[0], Message: copied}
}

// namesNoQueue reports whether none of these keys is a queue's name. Only then can a message carry them
// through the default exchange, which sends it to each queue that they name.
func (s *Settler) namesNoQueue(ctx context.Context, keys []string) bool {
	ctx, cancel := context.WithTimeout(ctx, copyGrace)
	defer cancel()
	for _, key := range keys {
		if key == "" || s.notQueues.has(key) {
			continue
		}
		if strings.HasPrefix(key, pool.DirectReplyPrefix) || len(key) > config.MaxNameLength {
			return false
		}
		if _, err := s.publisher.Inspect(ctx, key); !pool.IsAbsent(err) {
			return false
		}
		s.notQueues.add(key)
	}
	return true
}
