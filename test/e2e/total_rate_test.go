package e2e

import (
	"math"
	"regexp"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/backlog"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

const (
	totalRate = 20
	sharedKey = "total_rate_limit: 20"
)

// awaitShare waits until a daemon has about that part of totalRate.
func (s *scene) awaitShare(d *rig.Daemon, part float64) {
	s.Helper()
	d.AwaitQueue(s.q, "at its share", func(q *health.QueueReport) bool {
		return q.RateShare != nil && math.Abs(*q.RateShare/totalRate-part) < 0.1
	})
}

func (s *scene) awaitMoreRequests(count int) {
	s.Helper()
	s.handler.AwaitRequests(len(s.handler.Requests()) + count)
}

// requireWithinTotalRate also holds on a machine so busy that requests arrive in bunches, since it counts from the start.
func (s *scene) requireWithinTotalRate(began time.Time) {
	s.Helper()
	for i, at := range s.handler.Times() {
		if allowed := 1.05 * totalRate * at.Sub(began).Seconds(); float64(i) > allowed {
			s.Fatalf("%d requests came within %s", i+1, at.Sub(began))
		}
	}
}

func TestTotalRateLimitHoldsAsReplicasComeFreezeAndDie(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(oneReader)
	s.declareSource(nil)
	s.Send(s.q, rig.Numbers(3000)...)
	stranger := s.Channel()
	rig.Check(t, stranger.Qos(1, 0, false))
	rig.Must(stranger.Consume(s.q, "", false, false, false, false, nil))(t)
	began := time.Now()
	first := s.start(queue(sharedKey))
	second := s.start(queue(sharedKey))
	s.awaitShare(second, 0.5)
	s.awaitShare(first, 0.5)
	s.awaitMoreRequests(40)

	first.Signal(syscall.SIGSTOP)
	s.awaitShare(second, 1)
	first.Signal(syscall.SIGCONT)
	first.AwaitQueue(s.q, "back", func(q *health.QueueReport) bool { return *q.RateShare > 0 })

	s.Delete(s.q + ".rate-shares")
	s.awaitMoreRequests(40)
	second.Kill()
	s.awaitShare(first, 1)
	s.awaitMoreRequests(10)
	s.requireWithinTotalRate(began)
}

func TestStandbyTakesNoShareOfTotalRateLimit(t *testing.T) {
	s := newScene(t)
	config := queue(sharedKey + ", single_active_consumer: true")
	active := s.start(config)
	s.Send(s.q, rig.Numbers(3000)...)
	standby := s.start(config)
	s.awaitMoreRequests(20)
	s.awaitShare(active, 1)
	s.awaitShare(standby, 0)
	active.AwaitQueue(s.q, "limited by its rate", func(q *health.QueueReport) bool { return q.LimitedBy != nil && *q.LimitedBy == backlog.RateLimit })
	active.Stop()
	s.awaitShare(standby, 1)
	s.awaitMoreRequests(10)
}

func TestTotalRateLimitSendsNothingWithoutItsPermission(t *testing.T) {
	s := newScene(t)
	permissions := func(config string) []string {
		out, _ := s.check(config)
		return regexp.MustCompile(`configure +'(.*)'\n +write +'(.*)'\n +read +'(.*)'`).FindStringSubmatch(out)
	}
	before := permissions("")
	user := s.addUser("secret", before[1], before[2], before[3])
	config := queue(sharedKey) + as(user)
	out, status := s.check(config, "--connect")
	equal(t, out, status, 1)
	contains(t, out, s.q+".rate-shares")

	d := s.launch(config)
	d.AwaitState(s.q, health.Blocked, "total_rate_limit", s.q+".rate-shares", "grant the permissions")
	s.Send(s.q, "m")
	d.AwaitQueue(s.q, "given the message", func(q *health.QueueReport) bool { return q.Unacked == 1 })
	s.awaitProbes(3)
	equal(t, "requests", len(s.handler.Requests()), 0)

	needed := permissions(config)
	s.addUser("secret", needed[1], needed[2], needed[3])
	s.handler.AwaitAccepted("m")
	d.AwaitOK()
}

func TestTotalRateLimitComesAndGoesWithAReload(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q+".rate-shares", amqp.Table{"x-queue-type": "classic"})
	d := s.start("")
	d.Reload(s.config(queue("total_rate_limit: 0.001")))
	d.AwaitQueue(s.q, "limited", func(q *health.QueueReport) bool { return q.RateShare != nil && *q.RateShare > 0 })
	s.Send(s.q, "m")
	d.AwaitState(s.q, health.Flowing, "rate limit")
	equal(t, "requests", len(s.handler.Requests()), 0)
	d.Reload(s.config(""))
	s.handler.AwaitAccepted("m")
	s.AwaitConsumers(s.q+".rate-shares", 0)
}

func TestTotalRateLimitMakesDoWithTwoConnections(t *testing.T) {
	s := newScene(t)
	user := s.addUser("secret", ".*", ".*", ".*")
	suite.Broker.SetUserLimit(t, user, "max-connections", 2)
	s.handler.Answer(failingOnce)
	s.start(queue(sharedKey) + as(user))
	s.Send(s.q, "m")
	s.handler.AwaitAccepted("m")
}

func TestTotalRateLimitIsSharedUnderAnAlarm(t *testing.T) {
	s := newLoneScene(t)
	s.needsAQueue(oneReader)
	s.declareSource(nil)
	s.Send(s.q, rig.Numbers(3000)...)
	raiseAlarm(t)
	began := time.Now()
	first := s.launch(queue(sharedKey))
	second := s.launch(queue(sharedKey))
	s.awaitShare(first, 0.5)
	s.awaitShare(second, 0.5)
	s.awaitMoreRequests(20)
	s.requireWithinTotalRate(began)
}
