package e2e

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// ownersTopology routes s.q+".order.N" to s.q, and what s.q dead-letters under such a key to s.q+".dlq".
func (s *scene) ownersTopology(arguments amqp.Table) {
	s.Declare(s.q, arguments)
	s.Declare(s.q+".dlq", nil)
	for exchange, queue := range map[string]string{s.q + ".x": s.q, s.q + ".dlx": s.q + ".dlq"} {
		s.Do(func(ch *amqp.Channel) error {
			rig.Check(s.T, ch.ExchangeDeclare(exchange, "topic", true, false, false, false, nil))
			return ch.QueueBind(queue, s.q+".order.#", exchange, false, nil)
		})
	}
}

func (s *scene) sendOrders(numbers ...string) {
	for _, n := range numbers {
		s.Route(s.q+".x", s.q+".order."+n, amqp.Publishing{Body: []byte(n)})
	}
}

// withoutTheExchange is a login that may make wait queues and copies, and nothing else.
func (s *scene) withoutTheExchange() string {
	return s.addUser("secret", "^"+s.q+`\.retry\.`, `^amq\.default$`, ".*")
}

func TestRejectedRetriesReachTheOwnersDeadQueue(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		kind       string
		byPolicy   bool // which AMQP does not show
		keys       string
		api        bool
		restricted bool
		ownCopies  int // letters that the supervisor keeps as well
	}{
		"by an argument, classic":                 {kind: "classic", ownCopies: -1},
		"by an argument, quorum":                  {kind: "quorum", ownCopies: -1},
		"by a policy that the API shows":          {kind: "quorum", byPolicy: true, api: true, ownCopies: -1},
		"by an unseen policy":                     {kind: "quorum", byPolicy: true, ownCopies: 5},
		"by an unseen policy, with dead_queue":    {kind: "classic", byPolicy: true, keys: ", dead_queue: <Q>.dlq", ownCopies: -1},
		"no write on the exchange, with the API":  {kind: "classic", api: true, restricted: true, ownCopies: -1},
		"no write on the exchange, by dead_queue": {kind: "classic", keys: ", dead_queue: <Q>.dlq", restricted: true, ownCopies: -1},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.needsAQueue("it has no dead-letter exchange")
			arguments := amqp.Table{"x-queue-type": c.kind}
			if c.byPolicy {
				suite.Broker.SetPolicy(t, s.vhost, s.q, "^"+s.q+"$", `{"dead-letter-exchange": "`+s.q+`.dlx"}`)
			} else {
				arguments["x-dead-letter-exchange"] = s.q + ".dlx"
			}
			s.ownersTopology(arguments)
			var env []string
			if c.api {
				env = append(env, "SUPERVISOR_BROKER__MANAGEMENT__URL="+suite.Broker.ManagementURL())
			}
			config := untyped + queue("declare: false, dead_letter: reject, retry: {max_attempts: 3}"+c.keys)
			if c.restricted {
				config += as(s.withoutTheExchange())
			}
			s.handler.Always(500)
			d := s.start(config, env...)
			if c.api {
				d.AwaitLog("policies are checked")
				s.awaitProbes(2)
			}
			s.sendOrders(rig.Numbers(5)...)
			s.AwaitDepth(s.q+".dlq", 5)
			var letter amqp.Delivery
			for range 5 {
				letter = s.Take(s.q + ".dlq")
				equal(t, "the routing key", letter.RoutingKey, s.q+".order."+string(letter.Body))
				equal(t, "attempts", s.attempts(string(letter.Body)), "1 2 3")
				contains(t, fmt.Sprint(letter.Headers["x-death"]), "queue:"+s.q+" ", "reason:rejected")
				contains(t, fmt.Sprint(letter.Headers["x-supervisor-error"]), "500")
			}
			d.AwaitQueue(s.q, "five times dead", func(q *health.QueueReport) bool { return q.Totals.Dead == 5 })
			equal(t, "the supervisor's own dead queue", s.Inspect(s.q+".dead").Messages, c.ownCopies)
			equal(t, "further letters", s.Inspect(s.q+".dlq").Messages, 0)

			s.handler.Always(200)
			s.Publish(s.q, amqp.Publishing{Headers: letter.Headers, Body: letter.Body}) // as the owner would move it back
			s.handler.AwaitAccepted(string(letter.Body))
		})
	}
}

func TestLetterThatNoExchangeWouldRouteIsKept(t *testing.T) {
	t.Parallel()
	for name, exchange := range map[string]string{"no exchange": "", "a missing one": ".missing", "one that is bound by another key": ".dlx"} {
		for way, broker := range map[string]string{"with the API": withAPI, "without": ""} {
			t.Run(name+", "+way, func(t *testing.T) {
				s := newScene(t)
				s.needsAQueue("it has no dead-letter exchange")
				arguments := amqp.Table{}
				if exchange != "" {
					arguments["x-dead-letter-exchange"] = s.q + exchange
				}
				s.ownersTopology(arguments)
				s.handler.Always(422)
				d := s.start(broker + queue("declare: false, dead_letter: reject"))
				s.Send(s.q, "m")
				s.awaitCounts(d, 0, 1)
				contains(t, s.dead(d, "summary"), "422")
				s.awaitSettled()
				s.handler.Always(200)
				s.dead(d, "replay")
				s.handler.AwaitAccepted("m")
			})
		}
	}
}

func TestLetterStaysUnackedWhereNoCopyIsAllowed(t *testing.T) {
	s := newScene(t)
	s.needsAQueue("it has no dead-letter exchange")
	s.ownersTopology(amqp.Table{"x-dead-letter-exchange": s.q + ".dlx"})
	s.handler.Always(422)
	login := as(s.addUser("secret", "^$", "^$", ".*"))
	d := s.start(login+queue("declare: false, dead_letter: reject, retry: {mode: memory}"), "SUPERVISOR_BROKER__MANAGEMENT__URL="+suite.Broker.ManagementURL())
	s.sendOrders("routed")
	s.Send(s.q, "not routed")
	equal(t, "the dead letter", string(s.Take(s.q+".dlq").Body), "routed")
	d.AwaitState(s.q, health.Blocked, "no dead-letter exchange is known to keep", "403")
	d.Stop()
	equal(t, "what stays in the queue", string(s.Take(s.q).Body), "not routed")
}

func TestLettersThatAreShovelledBackDieAgain(t *testing.T) {
	s := newScene(t)
	s.needsAQueue("it has no dead-letter exchange")
	s.ownersTopology(amqp.Table{"x-dead-letter-exchange": s.q + ".dlx"})
	s.sendOrders("0")
	s.Do(func(ch *amqp.Channel) error {
		byAnOldConsumer, _, err := ch.Get(s.q, false)
		rig.Check(t, err)
		return byAnOldConsumer.Reject(false)
	})
	s.handler.Always(500)
	s.start(queue("declare: false, dead_letter: reject, retry: {max_attempts: 2}"))
	s.sendOrders("1")
	for range 2 {
		s.AwaitDepth(s.q+".dlq", 2)
		letters := map[string]amqp.Publishing{}
		for range 2 {
			letter := s.Take(s.q + ".dlq")
			equal(t, "the routing key", letter.RoutingKey, s.q+".order."+string(letter.Body))
			letters[string(letter.Body)] = amqp.Publishing{Headers: letter.Headers, Body: letter.Body}
		}
		equal(t, "different letters", len(letters), 2)
		s.Publish(s.q, slices.Collect(maps.Values(letters))...)
	}
	s.AwaitDepth(s.q+".dlq", 2)
}

func TestKeyThatNamesAQueueSendsNoLetterThere(t *testing.T) {
	t.Parallel()
	for keys, keptIn := range map[string]string{"": ".dead", ", dead_queue: <Q>.dlq": ".dlq"} {
		t.Run(keptIn, func(t *testing.T) {
			s := newScene(t)
			s.needsAQueue("it has no dead-letter exchange")
			s.ownersTopology(nil)
			namesake := s.q + ".order.0"
			s.Declare(namesake, nil)
			s.handler.Always(500)
			d := s.start(queue("declare: false, dead_letter: reject, retry: {max_attempts: 2}" + keys))
			s.sendOrders("0")
			d.AwaitQueue(s.q, "dead", func(q *health.QueueReport) bool { return q.Totals.Dead == 1 })
			equal(t, "the letter", string(s.Take(s.q+keptIn).Body), "0")
			equal(t, "messages in the queue that has the key for its name", s.Inspect(namesake).Messages, 0)
		})
	}
}

func TestDiscardThrowsDeadLettersAway(t *testing.T) {
	s := newScene(t)
	arguments := amqp.Table{"x-dead-letter-exchange": s.q + ".dlx"}
	if s.isOnAStream() {
		arguments = s.sourceArguments(nil)
	}
	s.ownersTopology(arguments)
	s.handler.Always(422)
	d := s.start(queue("declare: false, dead_letter: discard"))
	s.sendOrders("0")
	d.AwaitQueue(s.q, "dead", func(q *health.QueueReport) bool { return q.Totals.Dead == 1 })
	s.awaitSettled()
	equal(t, "the dead queues", fmt.Sprint(s.Inspect(s.q+".dlq").Messages, s.exists(s.q+".dead")), "0 false")
}
