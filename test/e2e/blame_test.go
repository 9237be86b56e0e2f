package e2e

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// restartAfterCrashes plays the part of a process manager, until there is a dead letter.
func (s *scene) restartAfterCrashes(d *rig.Daemon, crashes <-chan struct{}) {
	s.Helper()
	rig.Await(s.T, "a dead letter", func() bool {
		select {
		case <-crashes:
			s.handler.Stop()
			s.awaitProbes(5)
			s.handler.Start()
		default:
		}
		return d.Queue(s.q).Totals.Dead > 0
	})
}

func TestMessageThatKillsTheHandlerEndsAndTakesNoOtherAlong(t *testing.T) {
	for _, keys := range []string{"type: quorum", "order_by: queue", "order_by: 'header:key'", "retry: {mode: memory}"} {
		t.Run(keys, func(t *testing.T) {
			s := newScene(t)
			crashes := make(chan struct{}, 100)
			var crashed atomic.Bool
			s.handler.Answer(func(r *rig.Request) int {
				if r.Body == "poison" {
					crashed.Store(true)
					crashes <- struct{}{}
				} else if !strings.HasPrefix(r.Body, "bystander") || crashed.Load() {
					return 200
				}
				<-r.Context().Done()
				return 0
			})
			d := s.start("defaults: {retry: {delays: [100ms], max_attempts: 3}, handler: {url: '<HANDLER>'}}\n" + queue(keys))
			good := []string{"bystander 1", "bystander 2", "bystander 3"}
			if keys == "order_by: queue" {
				good = nil
			}
			s.Publish(s.q, keyed(good...)...)
			s.handler.AwaitRequests(len(good))
			s.Publish(s.q, keyed("poison")...)
			s.Publish(s.q, keyed(rig.Numbers(20)...)...)
			good = append(good, rig.Numbers(20)...)
			s.restartAfterCrashes(d, crashes)
			s.handler.AwaitAccepted(good...)
			letter := s.Take(s.q + ".dead")
			equal(t, "the dead letter", fmt.Sprint(string(letter.Body), " ", letter.Headers["x-supervisor-attempts"]), "poison 3")
			equal(t, "tries", len(strings.Fields(s.attempts("poison"))), 3)
			for _, body := range good {
				equal(t, "later attempts of "+body, strings.Trim(s.attempts(body), "1 "), "")
			}
		})
	}
}

func TestHeadThatAlwaysTimesOutEndsAfterAHold(t *testing.T) {
	s := newScene(t)
	s.handler.Stop()
	s.handler.Answer(hangingOn("head"))
	d := s.start(queue("order_by: queue, retry: {max_attempts: 3}, handler: {timeout: 1s}"))
	s.Send(s.q, "head", "next")
	d.AwaitState(s.q, health.Holding, "refuses")
	s.handler.Start()
	s.handler.AwaitAccepted("next")
	equal(t, "attempts", s.attempts("head"), "1 2 3")
	equal(t, "the dead letter", string(s.Take(s.q+".dead").Body), "head")
}

func hangingOn(prefix string) func(*rig.Request) int {
	return func(r *rig.Request) int {
		if strings.HasPrefix(r.Body, prefix) {
			<-r.Context().Done()
			return 0
		}
		return 200
	}
}

func TestSeveralHangingMessagesEndWhileTheOthersFlow(t *testing.T) {
	s := newScene(t)
	s.handler.Answer(hangingOn("hang"))
	d := s.start(queue("retry: {max_attempts: 2}, handler: {timeout: 2s}"))
	s.Send(s.q, append([]string{"hang 1", "hang 2", "hang 3"}, rig.Numbers(100)...)...)
	d.AwaitQueue(s.q, "done", func(q *health.QueueReport) bool { return q.Totals.Dead == 3 && q.Totals.Ack == 100 })
	equal(t, "attempts", s.attempts("hang 2"), "1 2")
}

// forwarder accepts connections in the handler's place, and closes each after use has run.
func (s *scene) forwarder(use func(net.Conn)) (stop func()) {
	s.handler.Stop()
	listener := rig.Listen(s.T, s.handler.Addr)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				use(conn)
				conn.Close()
			}()
		}
	}()
	return func() {
		listener.Close()
		s.handler.Start()
	}
}

func TestHandlerThatIsDownBehindAForwarderIsAnOutage(t *testing.T) {
	atOnce, afterReading := func(net.Conn) {}, func(conn net.Conn) { _, _ = conn.Read(make([]byte, 4096)) }
	for name, c := range map[string]struct {
		keys  string
		count int
		use   func(net.Conn)
	}{
		"a backlog":                   {"type: quorum", 300, atOnce},
		"one message":                 {"type: quorum", 1, atOnce},
		"in order":                    {"order_by: queue", 20, atOnce},
		"one that reads, then closes": {"concurrency: 1", 300, afterReading},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			stop := s.forwarder(c.use)
			d := s.start(queue("paused: true, retry: {max_attempts: 1}, " + c.keys))
			s.Send(s.q, rig.Numbers(c.count)...)
			d.CLI("resume", s.q)
			holds := d.AwaitState(s.q, health.Holding).Totals.Hold
			d.AwaitQueue(s.q, "probing", held(holds+4))
			stop()
			s.handler.AwaitAccepted(rig.Numbers(c.count)...)
			equal(t, "dead letters", d.Queue(s.q).Totals.Dead, 0)
		})
	}
}

func TestHangsAndGatewayTimeoutsForAllAreAnOutage(t *testing.T) {
	for name, answer := range map[string]func(*rig.Request) int{"a hang": hangingOn(""), "504": func(*rig.Request) int { return http.StatusGatewayTimeout }} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.handler.Answer(answer)
			d := s.start(queue("concurrency: 4, retry: {max_attempts: 1}, handler: {timeout: 1s}"))
			s.Send(s.q, rig.Numbers(50)...)
			equal(t, "state", d.AwaitQueue(s.q, "probing", held(7)).State, health.Holding)
			s.handler.Always(200)
			s.handler.AwaitAccepted(rig.Numbers(50)...)
			equal(t, "dead letters", d.Queue(s.q).Totals.Dead, 0)
		})
	}
}
