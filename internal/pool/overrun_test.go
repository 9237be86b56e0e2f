package pool_test

import (
	"errors"
	"strings"
	"testing"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/rig"
)

func TestUnansweredCallClosesItsConnection(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q, nil)
	silent, _ := s.conn(s.pool.Lease("silent"))
	live, _ := s.conn(s.pool.Lease("live"))
	channels := map[*pool.Conn]*pool.Channel{silent: rig.Must(silent.Channel())(t), live: rig.Must(live.Channel())(t)}
	s.drop(rig.QueueDeclareOk)
	results := map[*pool.Conn]<-chan error{}
	for conn, ch := range channels {
		results[conn] = inBackground(func() error {
			_, err := ch.Inspect(s.q)
			return err
		})
	}
	rig.Await(t, "both calls", func() bool { return s.proxy.Probes(s.q) == 2 })
	rig.Must(live.Channel())(t)

	for conn, result := range results {
		overrun, _ := errors.AsType[*pool.OverrunError](receive(s, "the call's end", result))
		expect.Equal(t, overrun, &pool.OverrunError{Call: "a passive queue.declare", Heard: conn == live})
		receive(s, "the connection's end", conn.Done())
		if _, blamed := errors.AsType[*pool.OverrunError](conn.Err()); blamed || !strings.Contains(conn.Err().Error(), "did not answer") {
			t.Errorf("the connection's other users get %#v", conn.Err())
		}
	}
}
