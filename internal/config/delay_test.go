package config

import (
	"strings"
	"testing"

	"amqp-supervisor/test/expect"
)

func TestTheQueuesOfDelayedMessagesAreTheTargetsOwn(t *testing.T) {
	const (
		start  = "defaults: {handler: {url: 'http://h/'}}\npublish:\n- {name: t, exchange: x, token: a}\n"
		inUse  = "uses for something else"
		isFine = ""
	)
	for rest, want := range map[string]string{
		"queues: [{name: delayed.t}]":                                       inUse,
		"queues: [{name: delayed.t.wait.1h, declare: false}]":               inUse,
		"queues: [{name: q, side_prefix: delayed.t}]":                       inUse,
		"- {name: t.dead, exchange: x, token: b}":                           inUse,
		"- {name: u, queue: delayed.t, token: b}":                           inUse,
		"- {name: " + strings.Repeat("n", 237) + ", exchange: x, token: b}": "1 bytes too long",
		"- {name: t.eu, exchange: x, token: b}":                             isFine,
		"queues: [{name: delayed.t, vhost: other}]":                         isFine,
		"queues: [{name: delayed.t.dead, declare: false}]":                  isFine,
	} {
		_, err := Parse([]byte(start+rest), nil)
		if (err == nil) != (want == isFine) {
			t.Fatalf("%s: got the error %v", rest, err)
		}
		if err != nil {
			expect.Contains(t, err.Error(), want)
		}
	}
}
