package e2e

import (
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/rig"
)

func TestLargeHeadersAreParkedAndReachTheHandlerAndTheDeadQueueWhole(t *testing.T) {
	const count = 100
	s := newScene(t)
	large := func(i int) string { return strings.Repeat(fmt.Sprintf("%04d ", i), 20_000) }
	release := s.handler.Stall()
	d := s.start(leastMemory + queue("type: quorum, order_by: queue, prefetch: 128, handler: {format: json}"))
	messages := make([]amqp.Publishing, count)
	for i := range messages {
		messages[i] = amqp.Publishing{MessageId: fmt.Sprint(i), Headers: amqp.Table{"large": large(i)}}
	}
	s.Publish(s.q, messages...)
	if s.isOnAStream() { // whose prefetch may be lowered before anything has to be parked
		rig.Await(t, "messages in the process", func() bool { return s.unsettled() >= count/4 })
	} else {
		rig.Await(t, "parked headers", func() bool { return d.Metric("supervisor_memory_parked_bytes") > 1<<20 })
	}
	release(400)
	for i, letter := range s.takeAll(s.q+".dead", count) {
		equal(t, "the dead letter has its header", letter.Headers["large"] == large(i), true)
		contains(t, s.handler.Requests()[i].Body, large(i))
	}
	s.awaitNothingHeld(d)
}
