package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// targets is a publish section whose entries all have publishToken.
func targets(entries ...string) string {
	var text strings.Builder
	text.WriteString("publish:\n")
	for _, entry := range entries {
		fmt.Fprintf(&text, "  - {token: %s, %s}\n", publishToken, entry)
	}
	return text.String()
}

const noQueues = "queues: []\n"

func (s *scene) awaitTarget(d *rig.Daemon, name string, state health.State, words ...string) {
	s.Helper()
	var last []health.TargetReport
	isReached := func(t health.TargetReport) bool {
		return t.Name == name && t.State == state && !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(t.Reason, word) })
	}
	if !rig.Poll(rig.Patience, func() bool {
		last = d.Overview().Publish
		return slices.ContainsFunc(last, isReached)
	}) {
		s.Fatalf("the target %s never was %s %q: %+v", name, state, words, last)
	}
}

// declareExchange binds each queue by its own name.
func (s *scene) declareExchange(name, kind string, queues ...string) {
	s.Do(func(ch *amqp.Channel) error { return ch.ExchangeDeclare(name, kind, true, false, false, false, nil) })
	for _, queue := range queues {
		s.Do(func(ch *amqp.Channel) error { return ch.QueueBind(queue, queue, name, false, nil) })
	}
}

// withholdConfirms holds the broker's confirms to the targets until release is called.
func (s *scene) withholdConfirms() (release func()) {
	released := make(chan struct{})
	s.proxy.Filter(func(f *rig.Frame) bool {
		if f.FromBroker && f.Method() == rig.BasicAck {
			<-released
		}
		return true
	})
	release = sync.OnceFunc(func() { close(released) })
	s.Cleanup(release)
	return release
}

func publishInBackground(d *rig.Daemon, path, body string) <-chan published {
	answer := make(chan published, 1)
	go func() { answer <- publishTo(d, path, body) }()
	return answer
}

// publishFromMany has 16 callers publish numbered bodies until stop is called, which returns the status of each body.
func publishFromMany(publish func(body string, number int) int) (answered *atomic.Int64, stop func() map[string]int) {
	var callers sync.WaitGroup
	var mu sync.Mutex
	var isStopped atomic.Bool
	var next atomic.Int64
	answered = new(atomic.Int64)
	statuses := map[string]int{}
	for range 16 {
		callers.Go(func() {
			for !isStopped.Load() && next.Load() < 5000 {
				number := int(next.Add(1))
				status := publish(fmt.Sprint(number), number)
				mu.Lock()
				statuses[fmt.Sprint(number)] = status
				mu.Unlock()
				answered.Add(1)
			}
		})
	}
	return answered, func() map[string]int {
		isStopped.Store(true)
		callers.Wait()
		return statuses
	}
}

// requireTruthful compares answers with what s.q holds.
func (s *scene) requireTruthful(statuses map[string]int) {
	s.Helper()
	stored := map[string]bool{}
	s.Do(func(ch *amqp.Channel) error {
		for {
			delivery, found, err := ch.Get(s.q, true)
			if !found {
				return err
			}
			stored[string(delivery.Body)] = true
		}
	})
	for body, status := range statuses {
		if status != 504 && stored[body] != (status == 201) {
			s.Errorf("message %s got %d, and is stored: %t", body, status, stored[body])
		}
	}
}

func TestAMissingExchangeFailsOnlyItsOwnTarget(t *testing.T) {
	s := newScene(t)
	d := s.launch(targets("name: good, queue: <Q>", "name: bad, exchange: <Q>.x", "name: gone, queue: <Q>.gone"))
	d.AwaitStatus("/readyz", 200)
	s.awaitTarget(d, "bad", health.Refused, "no exchange")
	s.awaitTarget(d, "gone", health.Refused, "no queue")
	equal(t, "Retry-After", requireAnswer(t, publishTo(d, "bad/"+s.q, "lost"), 503, "no exchange").Header.Get("Retry-After"), "1")
	requireAnswer(t, publishTo(d, "gone", "lost"), 503, "no queue")
	requireAnswer(t, publishTo(d, "good", "first"), 201)
	equal(t, "liveness", d.Status("/healthz"), 200)
	equal(t, "strict health", d.Status("/healthz?strict"), 503)
	equal(t, "the state", d.Metric(`supervisor_publish_state{state="refused",target="bad"}`), 1)
	equal(t, "the count", d.Metric(`supervisor_publish_requests_total{outcome="unavailable",target="bad"}`), 1)
	status, _ := d.CLI("status")
	contains(t, status, "PUBLISH TARGET", "no exchange")

	s.declareExchange(s.q+".x", "direct", s.q)
	requireAnswer(t, publishTo(d, "bad/"+s.q, "second"), 201)
	s.handler.AwaitAccepted("first", "second")
}

func TestAnswersStayTrueWhileAnExchangeAndTheLinkComeAndGo(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q, nil)
	s.declareExchange(s.q+".x", "direct", s.q)
	d := s.start(noQueues + targets("name: events, exchange: <Q>.x"))
	_, stop := publishFromMany(func(body string, _ int) int { return publishTo(d, "events/"+s.q, body).Status })
	counts := func() health.TargetCounts { return d.Overview().Publish[0].Counts }
	awaitMorePublished := func() {
		before := counts().Published
		rig.Await(t, "more messages to be published", func() bool { return counts().Published > before+30 })
	}
	for range 3 {
		awaitMorePublished()
		s.Do(func(ch *amqp.Channel) error { return ch.ExchangeDelete(s.q+".x", false, false) })
		s.awaitTarget(d, "events", health.Refused)
		s.declareExchange(s.q+".x", "direct", s.q)
	}
	awaitMorePublished()
	s.proxy.Cut()
	s.requireTruthful(stop())
	s.awaitTarget(d, "events", health.Publishing)
	requireAnswer(t, publishTo(d, "events/"+s.q, "last"), 201)
}

func TestAReturnFailsOnlyItsOwnMessage(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q, nil)
	s.declareExchange(s.q+".x", "headers")
	s.Do(func(ch *amqp.Channel) error {
		return ch.QueueBind(s.q, "", s.q+".x", false, amqp.Table{"odd": int64(1)})
	})
	d := s.start(noQueues + targets("name: events, exchange: <Q>.x"))
	answered, stop := publishFromMany(func(body string, number int) int {
		status := publishTo(d, "events", body, "X-Amqp-Headers", fmt.Sprintf(`{"odd":%d}`, number%2)).Status
		if want := [2]int{422, 201}[number%2]; status != want {
			t.Errorf("message %d got %d, want %d", number, status, want)
		}
		return status
	})
	rig.Await(t, "answers", func() bool { return answered.Load() >= 200 })
	s.requireTruthful(stop())
}

func TestAFullQueueIsSurelyNotStoredOnlyWhereItIsAlone(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q, nil)
	s.Declare(s.q+".full", amqp.Table{"x-max-length": int64(1), "x-overflow": "reject-publish"})
	s.declareExchange(s.q+".x", "fanout", s.q, s.q+".full")
	d := s.start(noQueues + targets("name: full, queue: <Q>.full", "name: both, exchange: <Q>.x", "name: other, queue: <Q>"))
	requireAnswer(t, publishTo(d, "full", "fits"), 201)
	requireAnswer(t, publishTo(d, "full", "refused"), 503, "the queue is full")
	s.awaitTarget(d, "full", health.Blocked, "the queue is full")
	equal(t, "the id to repeat it with", requireAnswer(t, publishTo(d, "both", "half", "Idempotency-Key", "7"), 504, "full").ID, "7")
	equal(t, "what the other queue took", string(s.Take(s.q).Body), "half")
	requireAnswer(t, publishTo(d, "other", "m"), 201)

	s.Take(s.q + ".full")
	rig.Await(t, "room", func() bool { return publishTo(d, "full", "fits again").Status == 201 })
	d.AwaitOK()
}

func TestAQueueThatMayNotBeAskedAboutGetsNoFalseAnswerOrState(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q, amqp.Table{"x-max-length": int64(0), "x-overflow": "reject-publish"})
	s.requirePermissionToProbe()
	user := s.addUser("secret", "^$", "^amq.default$", "^$")
	d := s.start(as(user) + noQueues + targets("name: out, queue: <Q>, max_delay: 0s"))
	requireAnswer(t, publishTo(d, "out", "m"), 504, "full or has failed")
	s.Do(func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(s.q, false, false, false)
		return err
	})
	requireAnswer(t, publishTo(d, "out", "m"), 503, "does not exist")
	s.awaitTarget(d, "out", health.Blocked, "does not exist")
}

// On RabbitMQ 3 that takes a new channel.
func TestAQuorumQueueTakesMessagesAgainOnceItsLimitIsLifted(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q, amqp.Table{"x-queue-type": "quorum"})
	s.setPolicy(`{"max-length": 1, "overflow": "reject-publish"}`)
	d := s.start(noQueues + targets("name: out, queue: <Q>"))
	rig.Await(t, "the queue to be full", func() bool { return publishTo(d, "out", "m").Status == 503 })
	suite.Broker.ClearPolicy(t, s.vhost, "policy-of-"+s.q)
	rig.Await(t, "a message to be taken", func() bool { return publishTo(d, "out", "m").Status == 201 })
	s.AwaitDepth(s.q, int(d.Overview().Publish[0].Counts.Published))
}

func TestAnAlarmRefusesPublishesAndStopsNoDelivery(t *testing.T) {
	s := newLoneScene(t)
	s.needsAQueue(needsConfirms)
	s.Declare(s.q+".out", nil)
	// Its target is tried only at the start, so a message is first to meet the alarm.
	const seldom = "health: {probe_interval: 1h}\n"
	d := s.start(queue("paused: true") + targets("name: out, queue: <Q>.out"))
	unaware := s.start(seldom + noQueues + targets("name: out, queue: <Q>.out"))
	s.Send(s.q, "waiting")
	raiseAlarm(t)
	s.awaitTarget(d, "out", health.Blocked, "low on memory")
	requireAnswer(t, publishTo(d, "out", "never"), 503, "low on memory")
	requireAnswer(t, publishTo(unaware, "out", "perhaps"), 504, "low on memory")
	requireAnswer(t, publishTo(unaware, "out", "never"), 503, "low on memory")
	d.CLI("resume", s.q)
	s.handler.AwaitAccepted("waiting")

	rig.Check(t, suite.Broker.SetAlarm(false))
	s.awaitTarget(d, "out", health.Publishing)
	s.awaitNothingHeld(unaware)
	requireAnswer(t, publishTo(d, "out", "after"), 201)
	equal(t, "the first stored", string(s.Take(s.q+".out").Body), "perhaps")
	equal(t, "the second stored", string(s.Take(s.q+".out").Body), "after")
}

func TestAStuckTargetHoldsUpNoOtherNorARetry(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q+".stuck", nil)
	s.handler.Answer(failingOnce)
	d := s.start(targets("name: stuck, queue: <Q>.stuck", "name: good, queue: <Q>"))
	var isHeld atomic.Bool
	released := make(chan struct{})
	s.proxy.Filter(func(f *rig.Frame) bool {
		if bytes.Equal(f.Payload, []byte("held up")) {
			isHeld.Store(true)
			<-released
		}
		return true
	})
	stuck := publishInBackground(d, "stuck", "held up")
	rig.Await(t, "the message to be held up", isHeld.Load)
	requireAnswer(t, publishTo(d, "good", "retried"), 201)
	s.handler.AwaitAccepted("retried")
	s.proxy.CutNamed("publishing for stuck")
	close(released)
	requireAnswer(t, <-stuck, 504)
}

func TestPublishedBodiesCountTowardTheMemoryLimit(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q+".out", nil)
	d := s.start("memory_limit: 64MiB\n" + targets("name: out, queue: <Q>.out", "name: small, queue: <Q>"))
	large := strings.Repeat("x", 4<<20)
	requireAnswer(t, publishTo(d, "out", large+large, "Expect", "100-continue"), 413, "memory_limit")

	body, rest := io.Pipe()
	slow := make(chan published, 1)
	go func() { slow <- publishFrom(d, "out", body) }()
	rig.Must(io.WriteString(rest, large[:3<<19]))(t)
	rig.Await(t, "the body to be counted", func() bool { return d.Metric("supervisor_memory_held_bytes") > 3<<20 })
	requireAnswer(t, publishTo(d, "out", large, "Expect", "100-continue"), 503, "memory_limit")
	requireAnswer(t, publishTo(d, "small", "m"), 201)
	s.handler.AwaitAccepted("m")

	rest.Close()
	requireAnswer(t, <-slow, 201)
	equal(t, "the size of a body of unknown length", len(s.Take(s.q+".out").Body), 3<<19)
	s.awaitNothingHeld(d)
	requireAnswer(t, publishTo(d, "out", large), 201)
}

func TestShutdownLetsHandlersPublishAndAnswersWhatItHasTaken(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q+".out", nil)
	finish := s.handler.Stall()
	d := s.start(targets("name: out, queue: <Q>.out"))
	s.Send(s.q, "last")
	s.handler.AwaitRequests(1)
	d.Signal(syscall.SIGTERM)
	d.AwaitStatus("/readyz", 503)
	requireAnswer(t, publishTo(d, "out", "follow-up"), 201)

	release := s.withholdConfirms()
	taken := publishInBackground(d, "out", "taken")
	s.AwaitDepth(s.q+".out", 2)
	finish(200)
	rig.Await(t, "new requests to be refused", func() bool {
		return strings.Contains(publishTo(d, "out", "", "Authorization", "").Error, "shutting down")
	})
	release()
	requireAnswer(t, <-taken, 201)
	equal(t, "the exit status", d.Wait(), 0)
}

func TestShutdownSaysWhatItDoesNotKnowAtItsTimeout(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q, nil)
	d := s.start("shutdown_timeout: 3s\n" + noQueues + targets("name: out, queue: <Q>"))
	s.withholdConfirms()
	taken := publishInBackground(d, "out", "taken")
	s.AwaitDepth(s.q, 1)
	d.Signal(syscall.SIGTERM)
	requireAnswer(t, <-taken, 504, "shutting down")
}

func TestReloadChangesTargetsAndAnswersWhatTheyHaveTaken(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q+".old", nil)
	d := s.start(targets("name: moved, queue: <Q>.old", "name: kept, queue: <Q>", "name: removed, queue: <Q>"))
	release := s.withholdConfirms()
	taken := publishInBackground(d, "moved", "taken")
	s.AwaitDepth(s.q+".old", 1)
	d.Reload(s.config(targets("name: moved, queue: <Q>") + "  - {name: kept, queue: <Q>, token: new}\n"))
	d.AwaitLog("config reloaded")
	release()
	requireAnswer(t, <-taken, 201)
	requireAnswer(t, publishTo(d, "removed", "x"), 404)
	requireAnswer(t, publishTo(d, "kept", "x"), 401)
	requireAnswer(t, publishTo(d, "kept", "a", "Authorization", "Bearer new"), 201)
	s.awaitTarget(d, "moved", health.Publishing)
	requireAnswer(t, publishTo(d, "moved", "b"), 201)
	s.handler.AwaitAccepted("a", "b")
	equal(t, "the count over the reload", d.Overview().Publish[0].Counts.Published, 2)
	rig.Await(t, "one connection for each target", func() bool { return strings.Count(fmt.Sprint(s.proxy.Connections()), "publishing for") == 2 })
}

func TestATargetWithNoQueuesDeclaresItsExchangeAndShowsAnOutage(t *testing.T) {
	s := newScene(t).inOwnVHost()
	s.Declare(s.q, nil)
	d := s.start(fmt.Sprintf("broker: {urls: [%q]}\nexchanges: [{name: <Q>.x}]\n", s.proxy.URL()) + noQueues + targets("name: events, exchange: <Q>.x, vhost: "+s.vhost))
	requireAnswer(t, publishTo(d, "events/a", "m"), 422)
	s.Do(func(ch *amqp.Channel) error { return ch.QueueBind(s.q, "#", s.q+".x", false, nil) })
	requireAnswer(t, publishTo(d, "events/a", "m"), 201)
	equal(t, "the delivery mode", s.Take(s.q).DeliveryMode, amqp.Persistent)

	s.proxy.Refuse(true)
	s.proxy.Cut()
	s.awaitTarget(d, "events", health.Connecting, "cannot connect")
	requireAnswer(t, publishTo(d, "events/a", "m"), 503, "cannot connect")
	d.AwaitStatus("/readyz", 503)
	s.proxy.Refuse(false)
	requireAnswer(t, publishTo(d.AwaitOK(), "events/a", "m"), 201)
}

func TestTargetsWorkWithThePermissionsThatCheckPrints(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q, nil)
	s.declareExchange(s.q+".x", "topic", s.q)
	config := noQueues + targets("name: events, exchange: <Q>.x", "name: direct, queue: <Q>")
	out, _ := s.check(config)
	least := regexp.MustCompile(`configure +'(.*)'\n +write +'(.*)'\n +read +'(.*)'`).FindStringSubmatch(out)

	out, status := s.check(config+as(s.addUser("secret", least[1], `^amq\.default$`, least[3])), "--connect")
	equal(t, "the exit status without permission", status, 1)
	contains(t, out, `problem: publish target "events": 403`, `publish target "direct" can publish`)

	user := s.addUser("secret", least[1], least[2], least[3])
	suite.Broker.Manage(t, "PUT", "topic-permissions/"+url.PathEscape("/")+"/"+user, fmt.Sprintf(`{"exchange": "%s.x", "write": "^%[1]s$", "read": ""}`, s.q))
	out, status = s.check(config+as(user), "--connect")
	equal(t, "the exit status after "+out, status, 0)
	d := s.start(config + as(user))
	requireAnswer(t, publishTo(d, "events/forbidden", "m"), 422, "topic permissions")
	requireAnswer(t, publishTo(d, "events/"+s.q, "m"), 201)
	requireAnswer(t, publishTo(d, "direct", "m"), 201)
}

func TestTargetsLeaveALimitedUsersConnectionsToQueuesAndRetries(t *testing.T) {
	s := newScene(t)
	s.handler.Answer(failingOnce)
	d := s.launch(targets("name: out, queue: <Q>") + s.limitedUser("max-connections", 2))
	s.awaitTarget(d, "out", health.Connecting, "connection limit")
	requireAnswer(t, publishTo(d, "out", "m"), 503, "connection limit")
	d.AwaitStatus("/readyz", 200)
	s.requireAllDeliver([]string{s.q}, "")
}

func TestATargetLivesWithinAChannelLimitThatJustFits(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(moreChannels)
	names, queues := s.manyQueues(3)
	s.handler.Answer(failingOnce)
	// One for each queue, two for the process, and three for the target.
	d := s.start(queues + targets("name: out, queue: "+names[0]) + s.limitedUser("max-channels", 8))
	s.requireAllDeliver(names, "")
	rig.Await(t, "a publish", func() bool { return publishTo(d, "out", "published").Status == 201 })
	s.handler.AwaitAccepted("published")
	d.AwaitOK()
}

// The old cluster would never drain if the process went on publishing to it.
func (c *twoClusters) publishesToTheNewCluster() {
	c.green.Declare(c.q, c.sourceArguments(nil))
	d := c.start(targets("name: out, queue: <Q>") + c.at(c.address.Addr))
	requireAnswer(c.T, publishTo(d, "out", "blue"), 201)
	c.handler.AwaitAccepted("blue")
	c.switchToGreen()
	c.awaitTarget(d, "out", health.Moving, "now leads to")
	requireAnswer(c.T, publishTo(d, "out", "green"), 201)
	c.handler.AwaitAccepted("green")
	rig.Await(c.T, "every connection to leave blue", func() bool { return len(c.blue.proxy.Connections()) == 0 })
	requireAnswer(c.T, publishTo(d.AwaitOK(), "out", "after"), 201)
	c.handler.AwaitAccepted("after")
}

func (c *twoClusters) publishesWhereTheAddressGoesBack() {
	for _, site := range c.sites() {
		site.Declare(c.q, nil)
	}
	d := c.start(staying + noQueues + targets("name: out, queue: <Q>") + c.at(c.address.Addr))
	c.switchToGreen()
	c.awaitTarget(d, "out", health.Moving)
	requireAnswer(c.T, publishTo(d, "out", "green"), 201)
	c.address.Target(c.blue.proxy.Addr)
	c.awaitTarget(d, "out", health.Publishing)
	requireAnswer(c.T, publishTo(d, "out", "blue"), 201)
	equal(c.T, "on green", string(c.green.Take(c.q).Body), "green")
	equal(c.T, "on blue", string(c.blue.Take(c.q).Body), "blue")
}
