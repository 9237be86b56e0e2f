// Package sim runs the supervisor's own logic, from the recovery loop to the policy, against a
// model of a broker and a scripted handler, on the clock of testing/synctest. It shows how the
// rules work together over hours of virtual time. What RabbitMQ really does is for test/e2e.
package sim

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
)

// Broker models the queues of one virtual host.
type Broker struct {
	// OnAck sees each acked message, with how many instances of it remain. It runs under the broker's lock.
	OnAck func(body string, copies int)

	mu          sync.Mutex
	queues      map[string]*queue
	instances   map[string]int // by body, in any queue
	channels    []*channel     // open ones
	conn        *conn
	published   uint64
	refusal     error
	events      []string
	tags        int
	maxChannels int // 0 for any number

	refusesPositions bool
	streamOpenTime   time.Duration
}

type queue struct {
	role      role
	entries   []entry // of a stream
	arguments amqp.Table
	ready     []*stored
	returned  []*stored // of a quorum queue, which redelivers in the order of return
	consumers []*consumer
	turn      int
}

type stored struct {
	amqp.Publishing
	number  uint64
	returns int64
}

// NewBroker returns a broker with no queues.
func NewBroker() *Broker {
	return &Broker{OnAck: func(string, int) {}, queues: map[string]*queue{}, instances: map[string]int{}, conn: newConn()}
}

func (b *Broker) locked(do func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	do()
}

// Publish takes a message after a millisecond, as a real confirm takes time.
func (b *Broker) Publish(_ context.Context, pub pool.Publication) error {
	time.Sleep(time.Millisecond)
	b.mu.Lock()
	defer b.mu.Unlock()
	q := b.queues[pub.Key]
	if q == nil {
		return pool.ErrUnroutable
	}
	if limit, limited := q.arguments["x-max-length"].(int64); limited && int64(q.counts().Ready) >= limit {
		return pool.ErrNacked // as with reject-publish
	}
	if q.role == holdsPositions {
		if b.refusesPositions {
			return pool.ErrNacked
		}
		b.store(q, pub.Message)
		return b.notePosition(pub.Message.Body)
	}
	b.instances[string(pub.Message.Body)]++
	m := b.store(q, pub.Message)
	if ttl, isWaitQueue := q.arguments["x-message-ttl"].(int64); isWaitQueue {
		time.AfterFunc(time.Duration(ttl)*time.Millisecond, func() {
			b.locked(func() {
				q.ready = slices.DeleteFunc(q.ready, func(other *stored) bool { return other == m })
				expired := m.Publishing
				expired.Headers = amqp.Table{"x-death": "expired"}
				maps.Copy(expired.Headers, m.Headers)
				b.store(b.queues[q.arguments["x-dead-letter-routing-key"].(string)], expired)
			})
		})
	}
	return nil
}

// Store is Publish with no wait for a confirm.
func (b *Broker) Store(name string, m amqp.Publishing) {
	b.locked(func() {
		b.instances[string(m.Body)]++
		b.store(b.queues[name], m)
	})
}

// Has reports whether a queue exists.
func (b *Broker) Has(name string) (exists bool) {
	b.locked(func() { exists = b.queues[name] != nil })
	return exists
}

func (b *Broker) store(q *queue, p amqp.Publishing) *stored {
	b.published++
	m := &stored{Publishing: p, number: b.published}
	if q.role == isStream {
		q.appendToStream(m)
	} else {
		q.insert(m)
	}
	q.deliver()
	return m
}

func (b *Broker) removeInstance(body string) {
	if b.instances[body]--; b.instances[body] == 0 {
		delete(b.instances, body)
	}
	b.OnAck(body, b.instances[body])
}

func (q *queue) insert(m *stored) {
	_, byPriority := q.arguments["x-max-priority"]
	i, _ := slices.BinarySearchFunc(q.ready, m, func(a, b *stored) int {
		if byPriority && a.Priority != b.Priority {
			return cmp.Compare(b.Priority, a.Priority)
		}
		return cmp.Compare(a.number, b.number)
	})
	q.ready = slices.Insert(q.ready, i, m)
}

func (q *queue) takeBack(m *stored) {
	if q.role == isStream {
		return
	}
	if m.returns++; q.arguments["x-queue-type"] == "quorum" {
		q.returned = append(q.returned, m)
	} else {
		q.insert(m)
	}
}

// deliver hands messages to the consumers that have room, in turn.
func (q *queue) deliver() {
	if q.role == isStream {
		q.deliverStream()
		return
	}
	consumers := q.consumers
	if q.arguments["x-single-active-consumer"] == true {
		consumers = consumers[:min(len(consumers), 1)]
	}
	for full := 0; full < len(consumers) && q.counts().Ready > 0; q.turn++ {
		c := consumers[q.turn%len(consumers)]
		if c.unacked >= c.prefetch {
			full++
			continue
		}
		from := &q.ready
		if len(q.returned) > 0 {
			from = &q.returned
		}
		c.send((*from)[0])
		*from, full = (*from)[1:], 0
	}
}

func (q *queue) counts() pool.Counts {
	return pool.Counts{Ready: len(q.ready) + len(q.returned) + len(q.entries), Consumers: len(q.consumers)}
}

// Alarm is never raised.
func (*Broker) Alarm() string { return "" }

// DeclareQueue makes a queue, for a settler.
func (b *Broker) DeclareQueue(_ context.Context, name string, arguments amqp.Table) error {
	_, err := declarer{b}.DeclareQueue(name, arguments)
	return err
}

// Inspect asks about a queue, for a settler.
func (b *Broker) Inspect(_ context.Context, name string) (pool.Counts, error) {
	return declarer{b}.Inspect(name)
}

// Counts is the broker's word on a queue.
func (b *Broker) Counts(name string) (counts pool.Counts) {
	b.locked(func() {
		if q := b.queues[name]; q != nil {
			counts = q.counts()
		}
	})
	return counts
}

// Messages lists what is ready in a queue.
func (b *Broker) Messages(name string) (messages []amqp.Publishing) {
	b.locked(func() {
		for _, m := range slices.Concat(b.queues[name].returned, b.queues[name].ready) {
			messages = append(messages, m.Publishing)
		}
	})
	return messages
}

// Published counts the messages and copies that queues have taken.
func (b *Broker) Published() (count int) {
	b.locked(func() { count = int(b.published) })
	return count
}

// Unacked counts the deliveries that are not settled, apart from those of a stream and its position queue.
func (b *Broker) Unacked() (count int) {
	b.locked(func() {
		for _, ch := range b.channels {
			if ch.queue != nil && ch.queue.role == holdsMessages {
				count += len(ch.unacked)
			}
		}
	})
	return count
}

// Remaining lists the bodies of which some queue still has an instance.
func (b *Broker) Remaining() (bodies []string) {
	b.locked(func() { bodies = slices.Sorted(maps.Keys(b.instances)) })
	return bodies
}

// TakeEvents lists, since the last call, each "consume", "cancel", "close", "return" and "bind",
// and "isolate", "rejoin" and "release" of a connection.
func (b *Broker) TakeEvents() (events []string) {
	b.locked(func() { events, b.events = b.events, nil })
	return events
}

func (b *Broker) note(event string) { b.locked(func() { b.events = append(b.events, event) }) }

// Refuse makes every declare fail with err, until it is nil again.
func (b *Broker) Refuse(err error) { b.locked(func() { b.refusal = err }) }

// LimitChannels has further channels refused while so many are open.
func (b *Broker) LimitChannels(most int) { b.locked(func() { b.maxChannels = most }) }

// CloseChannels closes every channel with an exception.
func (b *Broker) CloseChannels() {
	b.locked(func() {
		for len(b.channels) > 0 {
			b.channels[0].end(&amqp.Error{Code: amqp.PreconditionFailed, Reason: "closed by the model", Server: true, Recover: true})
		}
	})
}

// Cut ends the connection. The next one is there at once.
func (b *Broker) Cut() {
	b.locked(func() {
		b.conn.cut(amqp.ErrClosed)
		b.conn = newConn()
	})
	b.CloseChannels()
}

// LoseConsumers drops a queue's consumers without a word. If hidden, as many that take no
// messages join at the same moment, so the count does not fall.
func (b *Broker) LoseConsumers(name string, hidden bool) {
	b.locked(func() {
		q := b.queues[name]
		for i := range q.consumers {
			q.consumers[i] = &consumer{}
		}
		if !hidden {
			q.consumers = nil
		}
	})
}
