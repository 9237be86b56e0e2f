package pool

import (
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A delivery that has not come after this long has gone to someone else.
const browsePatience = 300 * time.Millisecond

// Browse shows look the ready messages of a small queue, and then returns them, except those whose indexes look gives
// back. before is what Inspect has just said. isAll says that nobody else held a message meanwhile.
//
// It takes them as a consumer, so that others who browse can tell from the queue's counts that they do not see all.
func (s *Spare) Browse(name string, before Counts, look func(bodies [][]byte, isAll bool) (remove []int)) error {
	ch, err := s.channel()
	if err != nil {
		return err
	}
	defer ch.Close() // the broker takes the messages back and drops the consumer in one step
	taken, alone, err := ch.take(name, before)
	if err != nil {
		return err
	}
	after, err := ch.Inspect(name)
	if err != nil {
		return err
	}
	bodies := make([][]byte, len(taken))
	for i := range taken {
		bodies[i] = taken[i].Body
	}
	for _, i := range look(bodies, before.Consumers == 0 && len(taken) == before.Ready && after == alone) {
		if err := ch.Ack(taken[i].DeliveryTag, false); err != nil {
			return err
		}
	}
	return nil
}

// take also gives the counts that the queue then has, if nobody else is there.
func (c *Channel) take(name string, before Counts) (taken []amqp.Delivery, alone Counts, err error) {
	if before.Ready == 0 {
		// A quorum queue also counts 0 while it has no leader, as after a restart. A get waits for one.
		err = c.call("basic.get", callTimeout, func() error {
			delivery, found, err := c.raw.Get(name, false)
			if found {
				taken = append(taken, delivery)
			}
			return err
		})
		return taken, Counts{}, err
	}
	if err := c.setPrefetch(min(before.Ready, math.MaxUint16)); err != nil {
		return nil, Counts{}, err
	}
	consumer, err := c.startConsumer(name, c.conn.pool.NewTag(name))
	if err != nil {
		return nil, Counts{}, err
	}
	defer c.conn.inboxes.forget(consumer.tag)
	return receive(consumer.deliveries, before.Ready), Counts{Consumers: 1}, nil
}

func receive(deliveries <-chan amqp.Delivery, count int) (taken []amqp.Delivery) {
	for len(taken) < count {
		select {
		case delivery, isOpen := <-deliveries:
			if !isOpen {
				return taken
			}
			taken = append(taken, delivery)
		case <-time.After(browsePatience):
			return taken
		}
	}
	return taken
}
