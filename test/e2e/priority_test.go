package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

func urgent(body string) amqp.Publishing { return amqp.Publishing{Body: []byte(body), Priority: 9} }

func (s *scene) requirePriorityOfUrgentOnes() {
	s.Helper()
	for _, r := range s.handler.Requests() {
		equal(s.T, "priority 9 on "+r.Body, r.Header.Get("X-Amqp-Priority") == "9", strings.HasPrefix(r.Body, "urgent"))
	}
}

func TestUrgentMessageThatDrawsAHoldBlocksNobody(t *testing.T) {
	for _, prefetch := range []string{"32", "1"} {
		t.Run("prefetch "+prefetch, func(t *testing.T) {
			s := newScene(t)
			s.needsAQueue("it has no priorities")
			s.declareSource(amqp.Table{"x-max-priority": int64(5)})
			s.handler.Answer(failing("urgent", 503))
			// The hold is a long one after half the timeout, which the broker knows nothing of.
			d := s.start(queue("declare: false, arguments: {x-consumer-timeout: 2000}, prefetch: " + prefetch))
			s.Publish(s.q, urgent("urgent"))
			d.AwaitQueue(s.q, "in a long hold", func(q *health.QueueReport) bool { return q.Totals.Subscriptions > 1 })
			s.Send(s.q, rig.Numbers(100)...)
			s.handler.AwaitAccepted(rig.Numbers(100)...)
			s.requirePriorityOfUrgentOnes()
		})
	}
}

func TestUrgentRetriesDoNotKeepOthersPastTheirDelay(t *testing.T) {
	s := newScene(t)
	s.needsAQueue("it has no priorities")
	s.handler.Answer(failingOnce)
	d := s.start(queue("type: quorum, retry: {delays: [3s]}"))
	s.Send(s.q, rig.Numbers(20)...)
	d.AwaitQueue(s.q, "past the first attempts", retried(20))
	for i := range 10 {
		s.Publish(s.q, urgent(fmt.Sprint("urgent ", i)))
		s.awaitProbes(3)
	}
	s.handler.AwaitAccepted("urgent 9")
	equal(t, "retries before that of a message that failed seconds later", slices.Index(s.handler.Accepted(), "urgent 9"), 29)
	s.requirePriorityOfUrgentOnes()
}

func TestUrgentRetryGoesAheadOfTheBacklog(t *testing.T) {
	s := newScene(t)
	s.needsAQueue("it has no priorities")
	release := s.handler.Stall()
	d := s.start("defaults: {handler: {url: '<HANDLER>'}}\n" + queue("arguments: {x-max-priority: 9}, prefetch: 1, retry: {delays: [2s]}"))
	s.Publish(s.q, urgent("urgent"))
	s.handler.AwaitRequests(1)
	d.CLI("pause", s.q)
	s.Send(s.q, rig.Numbers(10)...)
	release(500)
	d.AwaitQueue(s.q, "with a waiting retry", func(q *health.QueueReport) bool { return q.Waiting != nil && *q.Waiting == 1 })
	s.AwaitDepth(s.q, 11)
	s.handler.Always(200)
	d.CLI("resume", s.q)
	equal(t, "the next request", s.handler.AwaitRequests(2)[1].Body, "urgent")
}

func TestUrgentRetryNeedsNoNewPermission(t *testing.T) {
	s := newScene(t)
	s.needsAQueue("it has no priorities")
	s.handler.Answer(failingOnce)
	released := "^" + s.q + `(|\.dead|\.retry\.100ms)$`
	user := s.addUser("secret", released, "^amq.default$", released)
	d := s.start(queue("type: quorum") + "broker: {urls: ['<BROKER>'], username: " + user + ", password: secret}")
	s.Publish(s.q, urgent("urgent"))
	s.handler.AwaitAccepted("urgent")
	s.requirePriorityOfUrgentOnes()
	d.AwaitLog("will not go ahead of the backlog")
	d.AwaitOK()
}
