package pool

import (
	"math"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A delivery that has not come after this long has gone to someone else.
const browsePatience = 300 * time.Millisecond

// Browse shows look the ready messages of a small queue, and then returns them. If look gives back an index and true,
// only that one is returned, and the others are removed. before is what Inspect has just said.
// isAll says that nobody else held a message meanwhile.
//
// It takes them as a consumer, so that others who browse can tell from the queue's counts that they do not see all.
func (s *Spare) Browse(name string, before Counts, look func(bodies [][]byte, isAll bool) (index int, keepsOnlyThat bool)) error {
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
	index, keepsOnlyThat := look(bodies, before.Consumers == 0 && len(taken) == before.Ready && after == alone)
	if !keepsOnlyThat || len(taken) == 1 {
		return nil
	}
	if err := ch.raw.Reject(taken[index].DeliveryTag, true); err != nil {
		return err
	}
	// One ack takes all or none. Of many, a quorum queue loses those that the channel has not passed on when it closes.
	others := slices.Delete(taken, index, index+1)
	return ch.Ack(others[len(others)-1].DeliveryTag, true)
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
