package e2e

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/ops/deadletter"
	"amqp-supervisor/internal/rabbit/stored"
	"amqp-supervisor/test/rig"
)

// oneAtATime is a quorum queue whose messages reach the handler, and so fail, in the order of their publishing.
var oneAtATime = strings.Replace(boundQueue, "type: quorum", "type: quorum, order_by: queue", 1)

// startWithDeadLetters starts a daemon, and has its handler turn down some messages.
func (s *scene) startWithDeadLetters(config string, bodies ...string) *rig.Daemon {
	s.Helper()
	s.handler.Always(400)
	d := s.start(config)
	messages := make([]amqp.Publishing, len(bodies))
	for i, body := range bodies {
		messages[i] = amqp.Publishing{Body: []byte(body), MessageId: body}
	}
	s.Route(s.q+".x", "order.1", messages...)
	s.AwaitDepth(s.q+".dead", len(bodies))
	return d
}

var failedAt = time.Date(2026, 1, 5, 10, 0, 0, 0, time.UTC)

// storedLetters are as the daemon stores them, a millisecond apart. change may be nil.
func (s *scene) storedLetters(count int, change func(int, *message.Message, *message.Failure)) []amqp.Publishing {
	letters := make([]amqp.Publishing, count)
	for i, body := range rig.Numbers(count) {
		m := message.Message{Queue: s.q, Exchange: "shop", RoutingKey: "order.1", Body: []byte(body), Attempts: 3, Headers: message.Headers{}}
		failure := message.Failure{Status: 400, Error: "handler answers 400", At: failedAt.Add(time.Duration(i) * time.Millisecond)}
		if change != nil {
			change(i, &m, &failure)
		}
		letters[i] = stored.DeadLetter(&m, failure)
	}
	return letters
}

// inFormat1 takes the stamps away, which leaves whole seconds to order the letters by.
func inFormat1(letters []amqp.Publishing) []amqp.Publishing {
	for _, letter := range letters {
		delete(letter.Headers, "x-supervisor-letter")
		delete(letter.Headers, "x-supervisor-place")
	}
	return letters
}

func (s *scene) deadRoute(rest string) string {
	return "/api/v1/queues/" + url.PathEscape(s.q) + "/dead" + rest
}

// answer is what a route of the dead letters says with a 200.
func answer[T any](s *scene, d *rig.Daemon, method, rest string) (result T) {
	s.Helper()
	status, body := d.Call(method, s.deadRoute(rest), rig.AdminToken)
	if status != 200 {
		s.Fatalf("%s answers %d: %s", rest, status, body)
	}
	rig.Check(s.T, json.Unmarshal([]byte(body), &result))
	return result
}

func (s *scene) list(d *rig.Daemon, query string) deadletter.Listing {
	s.Helper()
	return answer[deadletter.Listing](s, d, "GET", "?"+query)
}

// listAll follows the pages to the end.
func (s *scene) listAll(d *rig.Daemon) (letters []deadletter.Letter) {
	s.Helper()
	for page := s.list(d, "limit=1000"); ; page = s.list(d, "limit=1000&after="+page.Next) {
		if letters = append(letters, page.Messages...); page.Next == "" {
			return letters
		}
	}
}

func bodiesOf(letters []deadletter.Letter) string {
	bodies := make([]string, len(letters))
	for i := range letters {
		bodies[i] = *letters[i].Body
	}
	return strings.Join(bodies, " ")
}

func idsOf(letters []deadletter.Letter) (ids []string) {
	for i := range letters {
		ids = append(ids, letters[i].ID)
	}
	return ids
}

func numbersUpTo(count int) string { return strings.Join(rig.Numbers(count), " ") }

// dead runs a dead command that must succeed.
func (s *scene) dead(d *rig.Daemon, verb string, flags ...string) string {
	s.Helper()
	out, status := d.CLI(append([]string{"dead", verb, s.q}, flags...)...)
	equal(s.T, fmt.Sprintf("the exit status of dead %s, which says %q", verb, out), status, 0)
	return out
}

// deadFails runs a dead command that must end with a status and some words.
func (s *scene) deadFails(d *rig.Daemon, want int, words string, args ...string) string {
	s.Helper()
	out, status := d.CLI(append([]string{"dead", args[0], s.q}, args[1:]...)...)
	equal(s.T, fmt.Sprintf("the exit status of %v, which says %q", args, out), status, want)
	contains(s.T, out, words)
	return out
}

func (s *scene) spawnDead(d *rig.Daemon, verb string, flags ...string) *rig.Process {
	s.Helper()
	return s.spawn(d, append([]string{"dead", verb, s.q}, flags...)...)
}

func (s *scene) spawn(d *rig.Daemon, args ...string) *rig.Process {
	s.Helper()
	args = append(args, "--addr", d.URL)
	p := rig.Must(rig.Spawn(suite.Binary.Command([]string{"SUPERVISOR_ADMIN_TOKEN=" + rig.AdminToken}, args...)))(s.T)
	s.Cleanup(p.Kill)
	return p
}

// takeAll empties a queue, and returns the messages in the broker's order.
func (s *scene) takeAll(queue string, count int) (messages []amqp.Delivery) {
	s.Helper()
	s.AwaitDepth(queue, count)
	s.Do(func(ch *amqp.Channel) error {
		deliveries, err := ch.Consume(queue, "", true, false, false, false, nil)
		for err == nil && len(messages) < count {
			messages = append(messages, <-deliveries)
		}
		return err
	})
	return messages
}

func (s *scene) takeBodies(queue string, count int) string {
	s.Helper()
	var bodies []string
	for _, m := range s.takeAll(queue, count) {
		bodies = append(bodies, strings.TrimSpace(string(m.Body[:min(len(m.Body), 20)])))
	}
	return strings.Join(bodies, " ")
}
