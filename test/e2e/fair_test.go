package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// A small prefetch makes a few hundred messages a flood.
const fairKeys = "fair_by: 'body:tenant.id', concurrency: 2, prefetch: 32"

// sendFor publishes JSON bodies that name a tenant, and returns them.
func (s *scene) sendFor(tenant string, count int) (bodies []string) {
	for number := range count {
		bodies = append(bodies, fmt.Sprintf(`{"number":%d,"tenant":{"id":%q}}`, number, tenant))
	}
	s.Send(s.q, bodies...)
	return bodies
}

// refuseTenant answers 503 to one tenant, until the function that it returns is called.
func (s *scene) refuseTenant(tenant string) (recovers func()) {
	var recovered atomic.Bool
	s.handler.Answer(func(r *rig.Request) int {
		if strings.Contains(r.Body, `"`+tenant+`"`) && !recovered.Load() {
			return http.StatusServiceUnavailable
		}
		return http.StatusOK
	})
	return func() { recovered.Store(true) }
}

func setAside(least int) func(*health.QueueReport) bool {
	return func(q *health.QueueReport) bool { return q.SetAside >= least && *q.Backlog >= q.SetAside }
}

func (s *scene) hasLanes() bool {
	return s.Try(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclarePassive(s.q+".set-aside.1", true, false, false, false, nil)
		return err
	}) == nil
}

func TestAFloodIsSetAsideAndOthersPassIt(t *testing.T) {
	for _, kind := range []string{"classic", "quorum"} {
		t.Run(kind, func(t *testing.T) {
			s := newScene(t)
			// Only the limit holds the flood back, so it is still there when the others are done.
			d := s.start(queue(fairKeys + ", per_key: {rate_limit: 20}, type: " + kind))
			s.handler.AwaitAccepted(s.sendFor("early", 3)...)
			equal(t, "lanes while nobody waits", s.hasLanes(), false)

			flood := s.sendFor("flood", 2000)
			s.handler.AwaitAccepted(s.sendFor("quiet", 3)...)
			d.AwaitQueue(s.q, "with the flood set aside", setAside(500))
			out, _ := d.CLI("keys", s.q)
			equal(t, "the flood in "+out, regexp.MustCompile(`(?m)^flood +flooding`).MatchString(out), true)
			_, open := d.Get("/api/v1/queues")
			lacks(t, open, `"flood"`)

			d.Reload(s.config(queue(fairKeys + ", type: " + kind)))
			s.handler.AwaitAccepted(flood...)
			d.AwaitQueue(s.q, "empty", func(q *health.QueueReport) bool { return q.Backlog != nil && *q.Backlog == 0 && q.Unacked == 0 })
			equal(t, "accepted", len(s.handler.Accepted()), 2006)
		})
	}
}

func TestAFailingTenantIsHeldAloneAndOutlivesAKill(t *testing.T) {
	s := newScene(t)
	recovers := s.refuseTenant("down")
	d := s.start(queue(fairKeys + ", retry: {max_attempts: 1}"))
	down := s.sendFor("down", 300)
	s.handler.AwaitAccepted(s.sendFor("up", 20)...)
	d.AwaitQueue(s.q, "with the tenant set aside", setAside(200))
	lacks(t, d.AwaitState(s.q, health.Holding, "503", "1 key of fair_by is held").Reason, "down")
	d.Kill()

	// The next process has no fair_by, and finds the lanes all the same.
	recovers()
	s.start(queue("retry: {max_attempts: 1}"))
	s.handler.AwaitAccepted(down...)
	s.requireFirstAttemptsOnly()
}

func TestADeletedLaneIsMadeAgain(t *testing.T) {
	s := newScene(t)
	recovers := s.refuseTenant("down")
	d := s.start(queue(fairKeys))
	first := s.sendFor("down", 100)
	d.AwaitQueue(s.q, "with the tenant set aside", setAside(40))
	recovers()
	s.handler.AwaitAccepted(first...)
	s.Delete(s.q + ".set-aside.1")
	rig.Await(t, "the lane", s.hasLanes)
	if !s.isOnAStream() { // the loss of a quorum lane can end the connection, and empty lanes are then not consumed
		s.AwaitConsumers(s.q+".set-aside.1", 1)
	}
}

func TestWithoutLanesAFailingTenantStillMakesWay(t *testing.T) {
	s := newScene(t)
	s.needsAQueue("the test needs a single active consumer, which has no lanes")
	s.refuseTenant("down")
	d := s.start(queue(fairKeys + ", single_active_consumer: true"))
	s.sendFor("down", 200)
	s.handler.AwaitAccepted(s.sendFor("up", 5)...)
	contains(t, d.Queue(s.q).Reason, "fair_by reaches only as far as the prefetch")
	equal(t, "lanes", s.hasLanes(), false)
}

func TestBodySelectorsNameTheIDAndThePath(t *testing.T) {
	s := newScene(t)
	s.handler.Always(http.StatusUnprocessableEntity)
	d := s.start(queue("id_from: 'body:order.id', order_by: 'body:kind', handler: {url: '<HANDLER>/{body:kind}'}"))
	s.Send(s.q, `{"kind": "paid up", "order": {"id": 9007199254740993}}`)
	request := s.handler.AwaitRequests(1)[0]
	equal(t, "the path", request.URL.EscapedPath(), "/paid%20up")
	equal(t, "the id", request.Header.Get("Idempotency-Key"), "9007199254740993")

	s.Send(s.q, "no JSON")
	s.AwaitDepth(s.q+".dead", 2)
	out, _ := d.CLI("dead", "list", s.q)
	contains(t, out, `id "9007199254740993"`, "{body:kind} in handler.url is missing")
}

func TestGoodMessagesPassARunOfBadOnes(t *testing.T) {
	for _, status := range []int{500, 404, 504} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			s := newScene(t)
			s.handler.Answer(func(r *rig.Request) int {
				if strings.HasPrefix(r.Body, "bad") {
					return status
				}
				return http.StatusOK
			})
			d := s.start(queue("type: quorum, retry: {max_attempts: 2}"))
			for _, number := range rig.Numbers(100) {
				s.Send(s.q, "bad "+number)
			}
			d.AwaitQueue(s.q, "past every bad message", func(q *health.QueueReport) bool {
				return q.Status == health.Degraded && slices.ContainsFunc(s.handler.Requests(), func(r *rig.Request) bool { return r.Body == "bad 99" })
			})
			equal(t, "dead letters while nothing is accepted", d.Queue(s.q).Totals.Dead <= 10, true)
			sent := 0
			rig.Await(t, "the bad ones to end", func() bool {
				sent++
				s.Send(s.q, fmt.Sprint(sent))
				s.handler.AwaitAccepted(fmt.Sprint(sent))
				return d.Queue(s.q).Totals.Dead == 100
			})
		})
	}
}

func TestAMessageThatCrashesTheHandlerBehindEnvoyEnds(t *testing.T) {
	s := newScene(t)
	s.handler.Answer(func(r *rig.Request) int {
		if r.Body != "poison" {
			return http.StatusOK
		}
		r.Writer.WriteHeader(http.StatusServiceUnavailable)
		fmt.Fprint(r.Writer, "upstream connect error or disconnect/reset before headers. reset reason: connection termination")
		return 0
	})
	s.start(queue("retry: {max_attempts: 3}"))
	s.Send(s.q, "poison", "good")
	equal(t, "the dead letter", string(s.Take(s.q+".dead").Body), "poison")
	equal(t, "attempts", s.attempts("poison"), "1 2 3")
}
