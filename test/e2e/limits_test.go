package e2e

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// limitedUser returns the broker section for a user with a limit.
func (s *scene) limitedUser(limit string, value int) string {
	user := s.addUser("secret", ".*", ".*", ".*")
	suite.Broker.SetUserLimit(s.T, user, limit, value)
	return as(user)
}

func (s *scene) limitQueues(count int) {
	suite.Broker.Manage(s.T, "PUT", "vhost-limits/"+s.vhost+"/max-queues", fmt.Sprintf(`{"value": %d}`, count))
}

func TestManyFailuresAtOnceTakeFewChannels(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(moreChannels)
	release := s.handler.Stall()
	config := s.limitedUser("max-channels", 10) + "queues: [{name: <Q>, concurrency: 60}"
	d := s.start(config + "]")
	bodies := rig.Numbers(60)
	s.Send(s.q, bodies...)
	s.handler.AwaitRequests(len(bodies))
	s.handler.Always(200)
	release(500)
	s.handler.AwaitAccepted(bodies...)
	d.Reload(s.config(config + ", {name: <Q>.other}]"))
	d.AwaitState(s.q+".other", health.Idle)
	s.requireAllDeliver([]string{s.q + ".other"}, "")
	equal(t, "reconnects", d.Overview().Broker.Reconnects, 0)
}

func TestLivesWithinAChannelLimitThatJustFits(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(moreChannels)
	names, queues := s.manyQueues(8)
	s.handler.Answer(failingOnce)
	d := s.start(queues + s.limitedUser("max-channels", len(names)+2))
	s.requireAllDeliver(names, "first")
	status, _ := d.CLI("status")
	contains(t, status, "limit of 10 channels for this user (max-channels)")

	// Once the limit is known, nothing that the daemon does costs a connection.
	reconnects := d.AwaitOK().Overview().Broker.Reconnects
	d.Reload(s.config(queues + as("user-of-"+s.q) + "defaults: {type: classic, prefetch: 9, retry: {delays: [50ms]}, handler: {url: '<HANDLER>'}}"))
	d.AwaitLog("config reloaded")
	d.CLI("pause", names[0])
	d.CLI("resume", names[0])
	s.requireAllDeliver(names, "second")
	equal(t, "reconnects", d.AwaitOK().Overview().Broker.Reconnects, reconnects)
}

func TestQueuesPastAChannelLimitAreRefusedUntilItIsRaised(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(moreChannels)
	names, queues := s.manyQueues(6)
	s.handler.Answer(failingOnce)
	d := s.launch(queues + s.limitedUser("max-channels", 6))
	var working []string
	rig.Await(t, "four queues to work, and two to name the limit", func() bool {
		refused := 0
		working = nil
		for _, q := range d.Overview().Queues {
			if q.State == health.Idle {
				working = append(working, q.Name)
			} else if q.State == health.Refused && strings.Contains(q.Reason, "max-channels") {
				refused++
			}
		}
		return len(working) == 4 && refused == 2
	})
	s.requireAllDeliver(working, "first") // with a retry each, so there is room for publishing
	suite.Broker.SetUserLimit(t, "user-of-"+s.q, "max-channels", 20)
	d.AwaitOK()
	s.requireAllDeliver(names, "second")
}

func TestLivesWithinAConnectionLimit(t *testing.T) {
	t.Parallel()
	for _, limit := range []int{1, 2} {
		t.Run(fmt.Sprint(limit), func(t *testing.T) {
			s := newScene(t)
			names, queues := s.manyQueues(4)
			s.handler.Answer(failingOnce)
			d := s.start(queues + s.limitedUser("max-connections", limit))
			for _, round := range []string{"first", "after a cut"} {
				s.requireAllDeliver(names, round)
				if limit > 1 {
					rig.Await(t, "the publisher's connection", func() bool {
						return slices.ContainsFunc(s.proxy.Connections(), func(name string) bool { return strings.HasSuffix(name, "publisher") })
					})
				}
				s.proxy.Cut()
			}
			d.AwaitOK()
			rig.Await(t, "the dead letters to be listed", func() bool {
				_, status := d.CLI("dead", "list", names[0])
				return status == 0
			})
			status, _ := d.CLI("status")
			contains(t, status, fmt.Sprintf("connection limit (%d) is reached", limit))
		})
	}
}

func TestQueueLimitIsNamedAndExistingQueuesAreConsumed(t *testing.T) {
	s := newScene(t).inOwnVHost()
	s.needsAQueue(moreChannels)
	s.declareSource(nil)
	s.limitQueues(1)
	s.handler.Answer(failingOnce)
	const queues = "queues: [{name: <Q>}, {name: <Q>.new}]\n"
	d := s.launch(queues)
	for _, name := range []string{s.q, s.q + ".new"} {
		lacks(t, d.AwaitState(name, health.Refused, "queue limit", "max-queues").Reason, "delete", "declare: false")
	}
	s.requireAllDeliver([]string{s.q}, "")
	out, status := s.check(queues+withAPI, "--connect")
	equal(t, "exit status", status, 1)
	contains(t, out, "needs 5 more queues")

	s.limitQueues(6)
	d.AwaitOK()
}

func TestMessageAboveTheSizeLimitIsRetriedInPlace(t *testing.T) {
	s := newLoneScene(t)
	s.declareSource(nil)
	once, never := "once "+strings.Repeat("x", 5000), "never "+strings.Repeat("x", 5000)
	s.Send(s.q, once, "small")
	s.Send(s.q, never)
	setLimit := func(bytes int) {
		rig.Check(t, suite.Broker.Ctl("eval", fmt.Sprintf("application:set_env(rabbit, max_message_size, %d), persistent_term:put(max_message_size, %[1]d).", bytes)))
	}
	setLimit(2000)
	defer setLimit(128 << 20)
	s.handler.Answer(func(r *rig.Request) int {
		if r.Body == never {
			return 400
		}
		return failingOnce(r)
	})
	d := s.launch("")
	s.handler.AwaitAccepted(once, "small")
	d.AwaitState(s.q, health.Blocked, "max_message_size of 2000")
	var published atomic.Int64
	s.proxy.Filter(func(f *rig.Frame) bool {
		if f.Method() == rig.BasicPublish && !strings.Contains(string(f.Payload), s.q+".position") {
			published.Add(1)
		}
		return true
	})
	s.awaitProbes(25)
	equal(t, "publishes", published.Load(), 0)
	d.Stop()
	s.awaitBacklog(1)
}

func TestFullDeadQueueRefuses(t *testing.T) {
	t.Parallel()
	releasedForm := amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int64(2147483647)}
	for name, c := range map[string]struct {
		config   string
		existing amqp.Table
		lost     int
	}{
		"quorum":                          {untyped, nil, 0},
		"classic":                         {"", nil, 0},
		"of format 1, with policies seen": {untyped + withAPI, releasedForm, 0},
		"of format 1, by AMQP alone":      {untyped, releasedForm, 2},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			if c.existing != nil {
				s.Declare(s.q+".dead", c.existing)
			}
			s.setPolicy(`{"max-length": 5}`)
			s.handler.Always(400)
			d := s.start(c.config)
			if strings.Contains(c.config, withAPI) {
				s.awaitRisk(d, s.q+".dead", "max-length")
			}
			for i, body := range rig.Numbers(12) {
				s.Send(s.q, body)
				s.handler.AwaitRequests(i + 1)
			}
			d.AwaitState(s.q, health.Blocked, s.q+".dead", "full")
			suite.Broker.ClearPolicy(t, s.vhost, "policy-of-"+s.q)
			if c.lost > 0 {
				d.Stop() // nothing tells it that the policy has gone
				s.launch(c.config)
			}
			s.AwaitDepth(s.q+".dead", 12-c.lost)
		})
	}
}
