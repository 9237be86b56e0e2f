package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// The target s.q is an exchange that routes order.# to the queue s.q.
const delayToOwnQueue = `
exchanges: [{name: <Q>.x}]
queues: [{name: <Q>, bindings: [{exchange: <Q>.x, routing_key: "order.#"}]}]
publish: [{name: <Q>, exchange: <Q>.x, token: ` + publishToken + `}]
`

func (s *scene) dueQueue() string { return "delayed." + s.q }

func (s *scene) delay(d *rig.Daemon, key, body, delay string, headers ...string) published {
	return publishTo(d, s.q+"/"+key, body, append(headers, "X-Amqp-Delay", delay)...)
}

// delayPatiently repeats a 503, which a busy broker causes while it makes the queues.
func (s *scene) delayPatiently(d *rig.Daemon, key, body, delay string) (answer published) {
	rig.Poll(rig.Patience, func() bool {
		answer = s.delay(d, key, body, delay)
		return answer.Status != 503
	})
	return answer
}

// delayAll publishes side by side, and wants 201 for each.
func (s *scene) delayAll(d *rig.Daemon, key, delay string, bodies ...string) {
	s.Helper()
	answers := make([]published, len(bodies))
	var requests sync.WaitGroup
	for i, body := range bodies {
		requests.Go(func() { answers[i] = s.delayPatiently(d, key, body, delay) })
	}
	requests.Wait()
	for _, answer := range answers {
		requireAnswer(s.T, answer, 201)
	}
}

func (s *scene) awaitFirstTarget(d *rig.Daemon, what string, pass func(health.TargetReport) bool) (report health.TargetReport) {
	s.Helper()
	if !rig.Poll(rig.Patience, func() bool { report = d.Overview().Publish[0]; return pass(report) }) {
		s.Fatalf("gave up waiting for %s; the target is %s (%s)\n%s", what, report.State, report.Reason, d.Output.Tail())
	}
	return report
}

func (s *scene) awaitDelayed(d *rig.Daemon, waiting, dead int) health.DelayReport {
	s.Helper()
	return s.awaitFirstTarget(d, fmt.Sprintf("%d waiting and %d dead", waiting, dead), func(t health.TargetReport) bool {
		return t.Delayed.Waiting != nil && *t.Delayed.Waiting == waiting && *t.Delayed.Dead == dead
	}).Delayed
}

func TestADelayedMessageArrivesAsItWasPublished(t *testing.T) {
	s := newScene(t)
	d := s.start(delayToOwnQueue)
	s.Declare(s.q+".raw", nil)
	s.Do(func(ch *amqp.Channel) error { return ch.QueueBind(s.q+".raw", "order.paid", s.q+".x", false, nil) })
	equal(t, "the first wait queue before any delay", s.Inspect(s.dueQueue()+".wait.500ms").Messages, -1)

	requireAnswer(t, s.delay(d, "order.paid", "x", "soon"), 400, "must be a duration")
	requireAnswer(t, s.delay(d, "order.paid", "x", "721h"), 400, "max_delay")
	s.delayAll(d, "order.paid", "10m", "reminder")
	equal(t, "messages in the wait queue for 5m", s.Inspect(s.dueQueue()+".wait.5m").Messages, 1)
	equal(t, "a longer wait queue", s.Inspect(s.dueQueue()+".wait.15m").Messages, -1)

	// It takes two waits, and is large enough to be kept apart from its delivery.
	body := strings.Repeat("b", 100<<10)
	due := time.Now().Add(2200 * time.Millisecond)
	answer := requireAnswer(t, s.delay(d, "order.paid", body, due.Format(time.RFC3339Nano), "X-Amqp-Priority", "7", "X-Amqp-Type", "paid",
		"Content-Type", "text/plain", "X-Amqp-Correlation-Id", "c", "X-Amqp-Reply-To", "r", "X-Amqp-Headers", `{"a":{"b":[1]}}`), 201)
	got := s.Take(s.q + ".raw")
	equal(t, "early", time.Now().Before(due), false)
	equal(t, "the body", string(got.Body), body)
	equal(t, "the route", got.Exchange+" "+got.RoutingKey, s.q+".x order.paid")
	equal(t, "the headers", fmt.Sprint(got.Headers), "map[a:map[b:[1]]]")
	equal(t, "the properties",
		fmt.Sprintln(got.MessageId, got.Priority, got.Type, got.ContentType, got.CorrelationId, got.ReplyTo, got.DeliveryMode, got.Timestamp.IsZero()),
		answer.ID+" 7 paid text/plain c r 2 false\n")

	equal(t, "released", s.awaitDelayed(d, 1, 0).Released, 1)
	requireAnswer(t, s.delay(d, "nobody", "x", "2020-01-01T00:00:00Z"), 422)
}

func TestDelayedMessagesThatCannotBeRoutedHoldUpNoneAndCanBeReplayed(t *testing.T) {
	s := newScene(t)
	d := s.start(delayToOwnQueue)
	unbound := rig.Numbers(300) // more than the releaser's prefetch
	s.delayAll(d, "invoice.due", "1s", unbound...)
	s.delayAll(d, "order.paid", "1s", "bound")
	s.handler.AwaitAccepted("bound")
	s.awaitDelayed(d, 0, len(unbound))

	out, _ := d.CLI("dead", "summary", s.dueQueue())
	contains(t, out, "300", "invoice.due", "no queue takes it")
	s.Do(func(ch *amqp.Channel) error { return ch.QueueBind(s.q, "invoice.#", s.q+".x", false, nil) })
	out, _ = d.CLI("dead", "replay", s.dueQueue())
	contains(t, out, "replayed 300 of 300")
	s.handler.AwaitAccepted(append(unbound, "bound")...)
	s.awaitDelayed(d, 0, 0)
	last := s.handler.Requests()[len(unbound)]
	equal(t, "the key after a replay", last.Header.Get("X-Amqp-Routing-Key"), "invoice.due")
	s.requireFirstAttemptsOnly()
}

func TestADelayedMessageWaitsForABindingThatIsStillToBeMade(t *testing.T) {
	s := newScene(t)
	d := s.start(delayToOwnQueue)
	s.delayAll(d, "order.paid", "6s", "m")
	d.Kill()
	s.Do(func(ch *amqp.Channel) error { return ch.QueueUnbind(s.q, "order.#", s.q+".x", nil) })
	var returned atomic.Bool
	s.proxy.Filter(func(f *rig.Frame) bool {
		if f.Method() == rig.BasicReturn && strings.Contains(string(f.Payload), "order.paid") {
			returned.Store(true)
		}
		return f.Method() != rig.QueueBind
	})
	s.launch(delayToOwnQueue)
	rig.Await(t, "the message to come back unrouted", func() bool { return returned.Load() && s.proxy.Unacked(s.dueQueue()) == 0 })
	s.proxy.Filter(nil)
	s.proxy.Cut()
	s.handler.AwaitAccepted("m")
}

func TestAReleaserGivesItsOwnConnectionUpOnceAllIsWell(t *testing.T) {
	s := newScene(t)
	s.start(delayToOwnQueue)
	isAlone := func() bool { return strings.Contains(fmt.Sprint(s.proxy.Connections()), "only for "+s.dueQueue()) }
	s.proxy.Filter(func(f *rig.Frame) bool { return !f.IsProbe() || f.Queue() != s.dueQueue() })
	rig.Await(t, "a connection of its own", isAlone)
	s.proxy.Filter(nil)
	rig.Await(t, "that connection to end", func() bool { return !isAlone() && len(s.proxy.Consumers(s.dueQueue())) == 1 })
}

func TestOnlyTheDelayedMessagesThatNoQueueTookAreDeadLetters(t *testing.T) {
	s := newScene(t)
	d := s.start(`
exchanges: [{name: <Q>.x, type: headers}]
queues: [{name: <Q>, bindings: [{exchange: <Q>.x, arguments: {wanted: "yes"}}]}]
publish: [{name: <Q>, exchange: <Q>.x, token: ` + publishToken + `}]`)
	s.delayAll(d, "", "4m", "makes the queues")
	due := time.Now().Add(time.Second).Format(time.RFC3339Nano)
	var requests sync.WaitGroup
	for i := range 40 {
		requests.Go(func() { s.delay(d, "", fmt.Sprint(i), due, "X-Amqp-Headers", []string{`{"wanted":"yes"}`, `{}`}[i%2]) })
	}
	requests.Wait()
	s.handler.AwaitRequests(20)
	s.awaitDelayed(d, 1, int(20-d.Overview().Publish[0].Counts.Unroutable)) // one that came too late to be delayed got 422

	// What someone puts into the due queue by hand has nowhere to go, and must not go round.
	dead := s.Inspect(s.dueQueue() + ".dead").Messages
	s.Send(s.dueQueue(), "stray")
	s.awaitDelayed(d, 1, dead+1)
}

func TestADelayedMessageWaitsForRoomAndOutlastsItsExchange(t *testing.T) {
	s := newScene(t)
	s.Do(func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare(s.q+".x", "fanout", true, false, false, false, nil)
	})
	s.declareSource(amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
	s.Do(func(ch *amqp.Channel) error { return ch.QueueBind(s.q, "", s.q+".x", false, nil) })
	s.Send(s.q, "in the way")
	d := s.start("queues: []\npublish: [{name: <Q>, exchange: <Q>.x, token: " + publishToken + "}]")
	s.delayAll(d, "", "1s", "patient")
	rig.Await(t, "a wait after a refusal", func() bool {
		return s.Inspect(s.dueQueue()+".wait.3s").Messages+s.Inspect(s.dueQueue()+".wait.10s").Messages > 0
	})
	s.Take(s.q)
	equal(t, "the next message", string(s.Take(s.q).Body), "patient")

	s.delayAll(d, "", "3s", "orphan")
	s.Do(func(ch *amqp.Channel) error { return ch.ExchangeDelete(s.q+".x", false, false) })
	s.awaitDelayed(d, 0, 1)
	out, _ := d.CLI("dead", "list", s.dueQueue())
	contains(t, out, "no exchange")
}

func TestAnotherReplicaReleasesDelayedMessages(t *testing.T) {
	s := newScene(t)
	first := s.start(delayToOwnQueue)
	second := s.start(delayToOwnQueue)
	s.delayAll(first, "order.a", "4m", "much later")
	bodies := rig.Numbers(20)
	s.delayAll(first, "order.a", "2s", bodies...)
	first.Kill()
	s.handler.AwaitAccepted(bodies...)
	s.awaitDelayed(second, 1, 0)
}

func TestAReleaserThatHasStoppedIsNotOK(t *testing.T) {
	s := newScene(t)
	d := s.start(delayToOwnQueue)
	s.proxy.LoseConsumers(s.dueQueue())
	s.delayAll(d, "order.a", "1s", "after a lost consumer")
	s.handler.AwaitAccepted("after a lost consumer")

	s.Delete(s.dueQueue() + ".wait.1s")
	d.AwaitLog("has been deleted")
	s.delayAll(d, "order.a", "1s", "after a deleted wait queue")
	s.handler.AwaitAccepted("after a lost consumer", "after a deleted wait queue")

	s.proxy.Refuse(true)
	s.proxy.Cut()
	s.Delete(s.dueQueue())
	s.Declare(s.dueQueue(), nil)
	s.proxy.Refuse(false)
	report := s.awaitFirstTarget(d, "a refusal", func(t health.TargetReport) bool { return t.State == health.Refused })
	contains(t, report.Reason, "delayed messages are not released", "inequivalent")
	equal(t, "the strict probe", d.Status("/healthz?strict=true"), 503)
	requireAnswer(t, s.delay(d, "order.a", "refused", "1s"), 503, "cannot be delayed")
	s.Delete(s.dueQueue())
	d.AwaitOK()
}

func TestATargetThatTakesNoDelaysMakesNoQueueAndReleasesWhatIsLeft(t *testing.T) {
	s := newScene(t)
	without := strings.Replace(delayToOwnQueue, "token:", "max_delay: 0s, token:", 1)
	d := s.start(without)
	requireAnswer(t, s.delay(d, "order.a", "x", "1s"), 400, "max_delay")
	equal(t, "the due queue", s.Inspect(s.dueQueue()).Messages, -1)

	d.Reload(s.config(delayToOwnQueue))
	d.AwaitLog("config reloaded")
	s.delayAll(d, "order.a", "7s", "left")
	equal(t, "the exit status", d.Stop(), 0)
	s.start(without)
	s.handler.AwaitAccepted("left")
}

func TestADelayIsRefusedUnderAPolicyThatWouldLoseIt(t *testing.T) {
	s := newScene(t).inOwnVHost()
	suite.Broker.SetPolicy(t, s.vhost, "tidy", `^delayed\.`, `{"expires": 3600000}`)
	config := "broker: {urls: ['<BROKER>'], management: {url: '<API>'}}\nqueues: []\npublish: [{name: <Q>, exchange: amq.topic, token: " + publishToken + "}]"
	d := s.start(config)
	s.awaitFirstTarget(d, "a risk", func(t health.TargetReport) bool {
		return slices.ContainsFunc(t.Delayed.Risks, func(r health.Risk) bool { return r.Loses && r.Policy == "tidy" })
	})
	requireAnswer(t, s.delay(d, "a", "x", "72h"), 503, "expires")
	out, status := s.check(config, "--connect")
	equal(t, "the status of check", status, 1)
	contains(t, out, "deleted with the delayed messages", "set_policy")
}

// killBesideDelayedMessages kills the broker while one message's queue is new, and after another's has become durable.
func killBesideDelayedMessages(s *scene, broker *rig.Broker) {
	d := s.start(delayToOwnQueue)
	s.delayAll(d, "order.a", "10s", "confirmed")
	unsure := make(chan published)
	go func() { unsure <- s.delay(d, "order.a", "unsure", "4m") }()
	s.AwaitDepth(s.dueQueue()+".wait.1m", 1)
	broker.Kill()
	requireAnswer(s.T, <-unsure, 504)
	rig.Check(s.T, broker.Start())
	s.handler.AwaitAccepted("confirmed")
}

func TestThePrintedPermissionsAllowDelayedMessages(t *testing.T) {
	s := newScene(t)
	config := "broker: {urls: ['<BROKER>'], username: <Q>, password: secret}" + delayToOwnQueue
	suite.Broker.AddUser(t, "/", s.q, "secret", "^"+s.q, "^"+s.q+"|^amq", "^"+s.q)
	out, status := s.check(config, "--connect")
	equal(t, "the status of check", status, 1)
	contains(t, out, "set the target's max_delay to 0s")
	d := s.start(config)
	requireAnswer(t, publishTo(d, s.q+"/order.a", "now"), 201)
	requireAnswer(t, s.delay(d, "order.a", "refused", "1s"), 503, "403")

	printed := regexp.MustCompile(`configure +'(.*)'\s+write +'(.*)'\s+read +'(.*)'`).FindStringSubmatch(out)
	suite.Broker.AddUser(t, "/", s.q, "secret", printed[1], printed[2], printed[3])
	s.delayAll(d, "order.a", "2s", "later")
	s.delayAll(d, "unbound", "1s", "dead")
	s.handler.AwaitAccepted("now", "later")
	s.awaitDelayed(d, 0, 1)
	equal(t, "the metric of dead letters", d.Metric(`supervisor_publish_delayed_dead_messages{target="`+s.q+`"}`), 1)
	out, _ = d.CLI("dead", "replay", s.dueQueue())
	contains(t, out, "replayed 1 of 1")
	out, status = s.check(config, "--connect")
	equal(t, "the status of check, which says "+out, status, 0)
}

func (c *twoClusters) leavesDelayedMessagesBehind() {
	c.green.Declare(c.q, c.sourceArguments(nil))
	d := c.start(staying + targets("name: <Q>, queue: <Q>") + c.at(c.address.Addr))
	c.delayAll(d, "", "4m", "blue")
	c.awaitDelayed(d, 1, 0)
	c.switchToGreen()
	d.AwaitState(c.q, health.Moving, "1 waiting and 0 dead in "+c.dueQueue())
	c.awaitTarget(d, c.q, health.Moving, "now leads to")
	c.blue.AwaitConsumers(c.dueQueue(), 0)
	c.delayAll(d, "", "1s", "green")
	c.blue.proxy.Cut()
	c.handler.AwaitAccepted("green")

	// As a shovel would carry it.
	left := c.blue.Take(c.dueQueue() + ".wait.1m")
	c.green.Publish(c.dueQueue(), amqp.Publishing{Headers: left.Headers, Body: left.Body})
	c.green.AwaitDepth(c.dueQueue()+".wait.1m", 1)
}
