package config

import (
	"fmt"
	"testing"

	"amqp-supervisor/test/expect"
)

func TestAQueueIsFoundByEachOfItsNames(t *testing.T) {
	cfg, err := Parse([]byte(`
defaults: {handler: {url: "http://h"}}
queues:
  - {name: audit, type: stream, stream: {group: a}}
  - {name: events, arguments: {x-queue-type: stream}, stream: {group: a}}
  - {name: events, type: stream, stream: {group: b}}
  - {name: orders, vhost: shop}
  - {name: mail}`), nil)
	expect.Equal(t, err, nil)
	var queues []*Queue
	for i := range cfg.Queues {
		queues = append(queues, &cfg.Queues[i])
	}
	for name, want := range map[string]string{
		"audit": "audit", "audit:a": "audit", "audit:a@/": "audit", "audit:b": "no such queue",
		"events:b": "events:b", "events:b@/": "events:b",
		"events": "no such queue; write events:a or events:b", "events@/": "no such queue; write events:a or events:b",
		"orders@shop": "orders@shop", "orders": "no such queue; write orders@shop", "orders@/": "no such queue",
		"mail@/": "mail", "mail:": "no such queue",
	} {
		t.Run(name, func(t *testing.T) {
			i, err := FindQueue(queues, name)
			got := fmt.Sprint(err)
			if err == nil {
				got = queues[i].ID()
			}
			expect.Equal(t, got, want)
		})
	}
}
