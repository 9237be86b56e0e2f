package e2e

import (
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
)

func TestAFilteredMessageCostsNoRequestAndNoCopy(t *testing.T) {
	t.Parallel()
	for name, keys := range map[string]string{
		"classic": "", "ordered": "type: quorum, order_by: queue,", "fair": "fair_by: 'body:tier',", "batches": "batch: {size: 5},",
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.handler.Answer(failingOnce)
			d := s.start(queue(keys + ` bindings: [{exchange: amq.topic, routing_key: "<Q>.#"}], filter: {routing_key: "*.order", "body:tier": [gold]}`))
			route := func(key, body string, count int) {
				messages := make([]amqp.Publishing, count)
				for i := range messages {
					messages[i].Body = []byte(body)
				}
				s.Route("amq.topic", s.q+"."+key, messages...)
			}
			route("mail", "text", 200)
			route("order", `{"tier": "tin", "large": "`+strings.Repeat("x", 100_000)+`"}`, 2)
			q := d.AwaitQueue(s.q, "with all filtered", func(q *health.QueueReport) bool { return q.Totals.Filtered == 202 })
			s.awaitSettled()
			equal(t, "the status, requests and letters", fmt.Sprint(q.Status, " ", len(s.handler.Requests()), " ", s.Inspect(s.q+".dead").Messages), "ok 0 0")
			equal(t, "the metric", d.Metric(`supervisor_messages_total{outcome="filtered",queue="`+s.q+`"}`), 202)

			route("order", "text", 1)
			contains(t, fmt.Sprint(s.Take(s.q + ".dead").Headers["x-supervisor-error"]), "not JSON")
			// Its retry comes back under the queue's name, and is judged by its first key.
			route("order", `{"tier": "gold"}`, 1)
			q = d.AwaitQueue(s.q, "with one accepted", func(q *health.QueueReport) bool { return q.Totals.Ack == 1 })
			equal(t, "filtered", q.Totals.Filtered, 202)
		})
	}
}
