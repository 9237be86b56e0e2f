package pool

import (
	"cmp"
	"fmt"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool/frame"
)

// PipelineDepth is the most messages that a Pipeline's user may have unconfirmed.
const PipelineDepth = 256

// Pipeline is a channel that publishes in order without waiting for each confirm, and that takes
// messages in portions. One goroutine uses it.
type Pipeline struct {
	*Channel
	returns    chan amqp.Return
	unroutable map[string]bool // by routing key
	exception  func() *amqp.Error
}

// Pipeline opens one, which the caller closes.
func (c *Conn) Pipeline() (*Pipeline, error) {
	ch, err := c.Channel()
	if err != nil {
		return nil, err
	}
	p := &Pipeline{
		Channel: ch, unroutable: map[string]bool{}, returns: ch.raw.NotifyReturn(make(chan amqp.Return, PipelineDepth)),
		exception: sync.OnceValue(func() *amqp.Error { return <-ch.closes }),
	}
	if err := ch.call("confirm.select", callTimeout, func() error { return ch.raw.Confirm(false) }); err != nil {
		ch.Close()
		return nil, err
	}
	return p, nil
}

// Err says why the channel has ended, and is nil while it is open.
func (p *Pipeline) Err() error {
	if !p.IsClosed() {
		return nil
	}
	return cmp.Or(p.conn.Err(), error(cmp.Or(p.exception(), amqp.ErrClosed)))
}

// CheckHeaders returns ErrTooLarge for a message whose headers would make the broker close the connection.
func (c *Conn) CheckHeaders(message *amqp.Publishing, headroom int) error {
	if frame.HeaderSize(message)+headroom > c.frameMax() {
		return fmt.Errorf("%w: its headers do not fit in the broker's frame_max of %d", ErrTooLarge, c.frameMax())
	}
	return nil
}

// Receipt stands for a message that a Pipeline has sent.
type Receipt struct {
	queue   string
	confirm *amqp.DeferredConfirmation
}

// Send publishes to a queue by way of the default exchange.
func (p *Pipeline) Send(queue string, message amqp.Publishing) (Receipt, error) {
	if err := p.conn.CheckHeaders(&message, 0); err != nil {
		return Receipt{}, err
	}
	confirm, err := p.raw.PublishWithDeferredConfirm("", queue, true, false, message)
	return Receipt{queue, confirm}, cmp.Or(p.Err(), err)
}

// Await returns nil once the broker has confirmed the message as routed. It outwaits an alarm.
func (p *Pipeline) Await(r Receipt) error {
	if !p.conn.awaitConfirm(r.confirm) {
		return fmt.Errorf("%w within %s", ErrUnconfirmed, confirmTimeout)
	}
	for len(p.returns) > 0 {
		p.unroutable[(<-p.returns).RoutingKey] = true
	}
	switch {
	case p.unroutable[r.queue]:
		return ErrUnroutable
	case r.confirm.Acked():
		return nil
	default:
		return cmp.Or(p.Err(), ErrNacked)
	}
}

// Requeue returns a delivery to its queue, which counts toward a delivery limit.
func (p *Pipeline) Requeue(tag uint64) error { return p.raw.Reject(tag, true) }

// Portion is a consumer that is sent a fixed number of messages, as long as none of them is acked
// before Cancel. That bounds what arrives, however many messages the channel holds already.
type Portion struct {
	// Deliveries ends with the channel, and after Cancel.
	Deliveries <-chan amqp.Delivery
	Size       int
	channel    *Channel
	consumer   *amqpConsumer
}

// Portion asks for the next messages of a queue.
func (p *Pipeline) Portion(queue string, size int) (*Portion, error) {
	if err := p.setPrefetch(size); err != nil {
		return nil, err
	}
	// When the channel closes, a quorum queue on RabbitMQ 3 takes back the portions in the order of their tags.
	s, err := p.startConsumer(queue, p.conn.pool.tag(queue, fmt.Sprintf("%012d", p.conn.pool.tags.Add(1))))
	if err != nil {
		return nil, err
	}
	return &Portion{s.deliveries, size, p.Channel, s}, nil
}

// Cancel ends the consumer. Its messages stay with the channel.
func (p *Portion) Cancel() error { return p.channel.cancelConsumer(p.consumer) }
