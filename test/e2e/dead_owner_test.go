package e2e

import (
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/ops/deadletter"
	"amqp-supervisor/test/rig"
)

// startWithOwnersDeadQueue makes s.q and a neighbour, whose letters alternate in one dead queue.
func (s *scene) startWithOwnersDeadQueue(arguments amqp.Table, count int) *rig.Daemon {
	s.Helper()
	s.Declare(s.q+".dlq", arguments)
	s.Do(func(ch *amqp.Channel) error {
		rig.Check(s.T, ch.ExchangeDeclare(s.q+".dlx", "fanout", true, false, false, false, nil))
		rig.Check(s.T, ch.ExchangeDeclare(s.q+".x", "topic", true, false, false, false, nil))
		for queue, key := range map[string]string{s.q: "order.*", s.q + ".neighbour": "mail.*"} {
			s.Declare(queue, amqp.Table{"x-dead-letter-exchange": s.q + ".dlx"})
			rig.Check(s.T, ch.QueueBind(queue, key, s.q+".x", false, nil))
		}
		return ch.QueueBind(s.q+".dlq", "", s.q+".dlx", false, nil)
	})
	s.handler.Answer(func(r *rig.Request) int {
		if r.Body == "1" {
			return 500
		}
		return 400
	})
	d := s.start(queue("declare: false, dead_letter: reject, dead_queue: <Q>.dlq, retry: {max_attempts: 2}"))
	for i, body := range rig.Numbers(count) {
		s.Route(s.q+".x", "mail.1", amqp.Publishing{Body: []byte("other" + body), Headers: amqp.Table{"n": int16(i)}, UserId: "guest"})
		s.Do(func(ch *amqp.Channel) error {
			other, _, err := ch.Get(s.q+".neighbour", false)
			rig.Check(s.T, err)
			return other.Reject(false)
		})
		s.AwaitDepth(s.q+".dlq", 2*i+1)
		s.Route(s.q+".x", "order.1", amqp.Publishing{Body: []byte(body), Headers: amqp.Table{"own": "yes"}})
		s.AwaitDepth(s.q+".dlq", 2*i+2)
	}
	return d
}

func TestTheCommandsWorkOnAnOwnersDeadQueueAndLeaveOtherLettersAlone(t *testing.T) {
	for _, kind := range []string{"quorum", "classic"} {
		t.Run(kind, func(t *testing.T) {
			s := newScene(t)
			s.needsAQueue("it has no dead-letter exchange")
			d := s.startWithOwnersDeadQueue(amqp.Table{"x-queue-type": kind}, 6)
			letters := s.listAll(d)
			equal(t, "the letters", bodiesOf(letters), numbersUpTo(6))
			for _, l := range letters {
				equal(t, "the origin", fmt.Sprintf("%s %s %s", l.Exchange, l.RoutingKey, l.Headers), s.q+`.x order.1 {"own":"yes"}`)
			}
			contains(t, s.dead(d, "summary"), "handler answers 400", "handler answers 500", "6 dead letters")
			equal(t, "the ids", fmt.Sprint(idsOf(s.listAll(d))), fmt.Sprint(idsOf(letters)))
			equal(t, "exported", strings.Count(s.dead(d, "export"), "\n"), 6)

			s.handler.Always(200)
			contains(t, s.dead(d, "replay", "--limit", "2"), "replayed 2 of 2")
			s.handler.AwaitAccepted("0", "1")
			equal(t, "attempts", s.attempts("1"), "1 2 1")
			for _, r := range s.handler.Requests() {
				equal(t, "the request", r.Header.Get("X-Amqp-Routing-Key")+" "+r.Header.Get("X-Amqp-Headers"), `order.1 {"own":"yes"}`)
			}
			contains(t, s.dead(d, "drop", "--all", "--yes"), "dropped 4 of 4")

			for i, other := range s.takeAll(s.q+".dlq", 6) {
				equal(t, "the neighbour's letter", fmt.Sprint(string(other.Body), other.Exchange, other.RoutingKey, other.UserId), fmt.Sprint("other", i, s.q, ".dlx", "mail.1", "guest"))
				lacks(t, fmt.Sprint(other.Headers), "x-supervisor")
			}
		})
	}
}

func TestLooksLoseNoLetterOfAnOwnersDeadQueue(t *testing.T) {
	for policy, looks := range map[string]int{`{"max-length": 1000}`: 25, `{"delivery-limit": 5}`: 8, `{"delivery-limit": 0}`: 2} {
		t.Run(policy, func(t *testing.T) {
			s := newScene(t)
			s.needsAQueue("it has no dead-letter exchange")
			suite.Broker.SetPolicy(t, s.vhost, "dlq-"+s.q, "^"+s.q+`\.dlq$`, policy)
			d := s.startWithOwnersDeadQueue(amqp.Table{"x-queue-type": "quorum", "x-single-active-consumer": looks > 20}, 3)
			ids := idsOf(s.listAll(d))
			for range looks {
				equal(t, "the ids", fmt.Sprint(idsOf(s.listAll(d))), fmt.Sprint(ids))
			}
			s.dead(d, "drop", "--all", "--yes")
			for i, other := range s.takeAll(s.q+".dlq", 3) {
				equal(t, "the neighbour's letter", fmt.Sprintf("%s %#v", other.Body, other.Headers["n"]), fmt.Sprintf("other%d %[1]d", i))
				contains(t, fmt.Sprint(other.Headers["x-death"]), "queue:"+s.q+".neighbour", "routing-keys:[mail.1]")
			}
		})
	}
}

func TestWithoutDeadQueueTheCommandsSayWhatToSet(t *testing.T) {
	s := newScene(t)
	s.needsAQueue("it has no dead-letter exchange")
	s.deadFails(s.start(queue("dead_letter: discard")), 1, "discard", "summary")
	config := queue("dead_letter: reject, dead_queue: <Q>.missing")
	s.deadFails(s.start(config), 1, "no queue '"+s.q+".missing'", "list")
	out, status := s.check(config, "--connect")
	equal(t, "check", status, 1)
	contains(t, out, s.q+`\.missing`, "no queue")
}

func TestAUserWhoMayNotPublishCostsNoLetterAReturn(t *testing.T) {
	s := newScene(t).inOwnVHost()
	s.needsAQueue("it has no dead-letter exchange")
	s.setPolicy(`{"delivery-limit": 0}`)
	d := s.startWithOwnersDeadQueue(amqp.Table{"x-queue-type": "quorum"}, 1)
	suite.Broker.AddUser(t, s.vhost, "reader-"+s.q, "secret", "^$", "^$", ".*")
	reader := s.start("broker: {urls: ['<BROKER>'], username: reader-<Q>, password: secret}\n" +
		queue("declare: false, dead_letter: reject, dead_queue: <Q>.dlq, retry: {mode: memory}"))
	s.deadFails(reader, 1, "grant write on amq.default", "list")
	equal(t, "letters", answer[deadletter.Summary](s, d, "GET", "/summary").Total, 1)
	s.AwaitDepth(s.q+".dlq", 2)
}

func TestAProbeThatIsDeadLetteredIsNotSentAgain(t *testing.T) {
	s := newScene(t)
	s.needsAQueue("it has no dead-letter exchange")
	s.Declare(s.q+".beyond", nil)
	d := s.startWithOwnersDeadQueue(amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 2, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": s.q + ".beyond"}, 1)
	for range 4 {
		equal(t, "the letters", bodiesOf(s.listAll(d)), "0")
	}
	s.AwaitDepth(s.q+".dlq", 2)
	equal(t, "messages behind the dead queue", s.Inspect(s.q+".beyond").Messages, 1)
}
