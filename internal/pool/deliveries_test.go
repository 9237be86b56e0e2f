package pool

import (
	"testing"
	"testing/synctest"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/expect"
)

// consumerOf has an AMQP consumer for each list of delivery tags. All are cancelled but the last, if live.
func consumerOf(live bool, consumers ...[]uint64) *Consumer {
	c := &Consumer{channel: &Channel{conn: new(Conn), raw: &amqp.Channel{}}}
	link := &c.oldest
	for i, tags := range consumers {
		deliveries := make(chan amqp.Delivery, len(tags))
		for _, tag := range tags {
			deliveries <- amqp.Delivery{DeliveryTag: tag}
		}
		if !live || i < len(consumers)-1 {
			close(deliveries)
		}
		c.newest = &amqpConsumer{deliveries: deliveries}
		*link, link = c.newest, &c.newest.successor
	}
	return c
}

func TestDeliveriesMergeByTagAndEndAtAMissingOne(t *testing.T) {
	for name, c := range map[string]struct {
		consumers [][]uint64
		live      bool
		want      []uint64
		err       error
	}{
		"one after the other":         {consumers: [][]uint64{{1, 2}, {3}}, want: []uint64{1, 2, 3}},
		"interleaved":                 {consumers: [][]uint64{{3, 5}, {1, 2, 4, 7}, {6, 8}}, want: []uint64{1, 2, 3, 4, 5, 6, 7, 8}},
		"empty consumers":             {consumers: [][]uint64{{}, {1}, {}, {2}}, want: []uint64{1, 2}},
		"the first is missing":        {consumers: [][]uint64{{2}}, live: true, err: ErrDeliveryMissed},
		"missing after a cancel":      {consumers: [][]uint64{{1}, {3}}, live: true, want: []uint64{1}, err: ErrDeliveryMissed},
		"missing from both":           {consumers: [][]uint64{{1, 3}, {4}}, live: true, want: []uint64{1}, err: ErrDeliveryMissed},
		"missing, the successor idle": {consumers: [][]uint64{{1, 3}, {}}, live: true, want: []uint64{1}, err: ErrDeliveryMissed},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				consumer := consumerOf(c.live, c.consumers...)
				var got []uint64
				for delivery := range consumer.Deliveries {
					got = append(got, delivery.DeliveryTag)
				}
				expect.Equal(t, got, c.want)
				expect.Equal(t, consumer.Err(), c.err)
				expect.Equal(t, consumer.Replace("late"), ErrConsumerEnded)
			})
		})
	}
}

func TestDeliveriesAllocateNothing(t *testing.T) {
	const runs = 100
	tags := make([]uint64, runs+1) // AllocsPerRun warms up once
	for i := range tags {
		tags[i] = uint64(i + 1)
	}
	consumer := consumerOf(false, tags)
	var last uint64
	takeOne := func(delivery *amqp.Delivery) bool {
		last = delivery.DeliveryTag
		return false
	}
	expect.Equal(t, testing.AllocsPerRun(runs, func() { consumer.Deliveries(takeOne) }), 0)
	expect.Equal(t, last, runs+1)
}
