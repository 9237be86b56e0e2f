package pool

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"unicode"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Spare is a connection's channel for calls that may be refused. The broker closes a channel when
// it refuses a call, so those stay off consumers' channels, and Spare opens the next as needed.
type Spare struct {
	conn    *Conn
	mu      sync.Mutex // held by whoever it is lent to
	current *Channel
}

// WithSpare lends the connection's spare channel, to one caller at a time.
func (c *Conn) WithSpare(use func(*Spare) error) error {
	if limit := c.pool.channelLimit; limit.lockIfKnown() {
		defer limit.mu.Unlock()
		if c.role == forCheck {
			// A check leaves the queues' spare channel open. If that leaves no room for its own, the
			// broker closes only the check's connection.
			defer c.spare.close()
		} else {
			c.pool.group.closeSpares(c)
		}
	}
	c.spare.mu.Lock()
	defer c.spare.mu.Unlock()
	return use(&c.spare)
}

func (s *Spare) channel() (ch *Channel, err error) {
	if s.current == nil || s.current.IsClosed() {
		s.current, err = s.conn.openWithinLimit(serving)
	}
	return s.current, err
}

// open opens the channel ahead of need.
func (s *Spare) open() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, err := s.channel()
	return err
}

func (s *Spare) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current != nil {
		s.current.Close()
		s.current = nil
	}
}

func (s *Spare) call(name string, do func(*amqp.Channel) error) error {
	ch, err := s.channel()
	if err != nil {
		return err
	}
	return ch.call(name, declareTimeout, func() error { return do(ch.raw) })
}

// DeclareExchange makes an exchange or, if passive, checks that it exists.
func (s *Spare) DeclareExchange(name, kind string, durable, passive bool, arguments amqp.Table) error {
	return s.call("exchange.declare", func(ch *amqp.Channel) error {
		if passive {
			return ch.ExchangeDeclarePassive(name, kind, durable, false, false, false, arguments)
		}
		return ch.ExchangeDeclare(name, kind, durable, false, false, false, arguments)
	})
}

// DeclareQueue makes a durable queue.
func (s *Spare) DeclareQueue(name string, arguments amqp.Table) (Counts, error) {
	return s.declare(name, Shape{Durable: true, Arguments: arguments})
}

func (s *Spare) declare(name string, shape Shape) (counts Counts, err error) {
	err = s.call("queue.declare", func(ch *amqp.Channel) error {
		queue, err := ch.QueueDeclare(name, shape.Durable, shape.AutoDelete, false, false, shape.Arguments)
		counts = countsOf(queue)
		return err
	})
	return counts, err
}

// Inspect asks about a queue and changes nothing.
func (s *Spare) Inspect(name string) (Counts, error) {
	ch, err := s.channel()
	if err != nil {
		return Counts{}, err
	}
	return ch.Inspect(name)
}

// Bind routes an exchange's messages to a queue.
func (s *Spare) Bind(queue, exchange, key string, arguments amqp.Table) error {
	return s.call("queue.bind", func(ch *amqp.Channel) error { return ch.QueueBind(queue, key, exchange, false, arguments) })
}

// BindExchange routes an exchange's messages to another exchange.
func (s *Spare) BindExchange(destination, source, key string, arguments amqp.Table) error {
	return s.call("exchange.bind", func(ch *amqp.Channel) error { return ch.ExchangeBind(destination, key, source, false, arguments) })
}

// Shape is all that the broker compares when a queue is declared again.
type Shape struct {
	Durable, AutoDelete bool
	Arguments           amqp.Table
}

// ErrCannotAsk means that a question would not be harmless on this kind of broker, or for this name.
var ErrCannotAsk = errors.New("the broker cannot be asked about this queue")

// Version is RabbitMQ's, and empty for another broker.
func (s *Spare) Version() string {
	if !s.conn.isRabbitMQ() {
		return ""
	}
	version, _ := s.conn.client.Properties["version"].(string)
	return version
}

// A refusal that names a queue and its virtual host fits in 255 bytes, as a rule, if those two fit in this.
const shortNames = 64

// CanRefuse reports whether the connection outlasts a refusal that names a queue. RabbitMQ closes it
// over one that is not ASCII: version 3 for most such text, and version 4 where the text is too long.
func (s *Spare) CanRefuse(name string) bool {
	names := name + s.conn.client.Config.Vhost
	isASCII := !strings.ContainsFunc(names, func(r rune) bool { return r > unicode.MaxASCII })
	return isASCII || s.isAtLeast(4, 0) && len(names) <= shortNames
}

func (s *Spare) canAsk(name string) bool { return s.isAtLeast(3, 10) && s.CanRefuse(name) }

func (s *Spare) isAtLeast(major, minor int) bool {
	var itsMajor, itsMinor int
	_, _ = fmt.Sscanf(s.Version(), "%d.%d", &itsMajor, &itsMinor) // what cannot be read counts as old
	return itsMajor > major || itsMajor == major && itsMinor >= minor
}

// Compare returns nil if the queue has that shape, and else the broker's refusal, which names the
// first difference. It cannot create a queue: the broker validates arguments only for a new one,
// and one of these is invalid.
func (s *Spare) Compare(name string, shape Shape) error {
	if !s.canAsk(name) {
		return ErrCannotAsk
	}
	arguments := amqp.Table{}
	maps.Copy(arguments, shape.Arguments)
	arguments[Uncreatable] = "never"
	shape.Arguments = arguments
	_, err := s.declare(name, shape)
	return err
}

// Uncreatable is the argument that Compare adds, with an invalid value. Only a stream compares it.
const Uncreatable = "x-max-age"

// AskType returns a refusal that names the queue's type, and needs only permission to read. It asks
// for a consumer that no queue accepts: a stream wants a prefetch, and the others take no offset.
func (s *Spare) AskType(name string) error {
	if !s.canAsk(name) {
		return ErrCannotAsk
	}
	defer func() {
		if s.current != nil {
			s.current.Close() // no consumer may stay, whatever a later broker makes of this
		}
	}()
	return s.call("basic.consume", func(ch *amqp.Channel) error {
		if err := ch.Qos(0, 0, false); err != nil { // the broker may have a default prefetch
			return err
		}
		_, err := ch.Consume(name, s.conn.pool.NewTag(name), false, false, false, false, amqp.Table{"x-stream-offset": "next"})
		return err
	})
}
