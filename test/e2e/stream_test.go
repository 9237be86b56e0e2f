package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// stream is the config of s.q as a stream of the group g, with more keys.
func stream(keys string) string { return queue("type: stream, stream: {group: g}, " + keys) }

func (s *scene) declareStream() { s.Declare(s.q, amqp.Table{"x-queue-type": "stream"}) }

// awaitPosition waits until a group is done with all offsets below one, and has no lag.
func (s *scene) awaitPosition(d *rig.Daemon, offset int64) health.QueueReport {
	s.Helper()
	return d.AwaitQueue(s.q, fmt.Sprint("at offset ", offset), func(q *health.QueueReport) bool {
		return q.Stream.Position != nil && *q.Stream.Position == offset && q.Backlog != nil && *q.Backlog == 0
	})
}

func (s *scene) awaitLag(d *rig.Daemon, lag int) {
	s.Helper()
	d.AwaitQueue(s.q, fmt.Sprint(lag, " behind"), func(q *health.QueueReport) bool { return q.Backlog != nil && *q.Backlog == lag })
}

func (s *scene) must(d *rig.Daemon, args ...string) string {
	s.Helper()
	out, status := d.CLI(args...)
	if status != 0 {
		s.Fatalf("%v exits with %d: %s", args, status, out)
	}
	return out
}

func (s *scene) requireAccepted(bodies ...string) {
	s.Helper()
	equal(s.T, "the accepted messages", strings.Join(slices.Sorted(slices.Values(s.handler.Accepted())), " "), strings.Join(slices.Sorted(slices.Values(bodies)), " "))
}

// blockOn keeps the requests with one body waiting until release is called.
func (s *scene) blockOn(body string) (release func()) {
	released := make(chan struct{})
	s.handler.Answer(func(r *rig.Request) int {
		if r.Body != body {
			return 200
		}
		select {
		case <-released:
			return 200
		case <-r.Context().Done():
			return 500
		}
	})
	return sync.OnceFunc(func() { close(released) })
}

func TestStreamIsReadOnceAcrossRestartsWithTheLeastPermissions(t *testing.T) {
	s := newScene(t)
	config := "exchanges: [{name: <Q>}]\n" + stream("bindings: [{exchange: <Q>, routing_key: k}]")
	out, _ := s.check(config)
	permission := func(kind string) string {
		_, rest, _ := strings.Cut(out, "\n  "+kind+" ")
		return strings.Split(rest, "'")[1]
	}
	config += as(s.addUser("secret", permission("configure"), permission("write"), permission("read")))
	out, status := s.check(config, "--connect")
	equal(t, "exit status of "+out, status, 0)
	equal(t, "the stream after a check", s.Inspect(s.q).Messages, -1)

	d := s.start(config)
	// A message that was taken from another stream says where it was there.
	s.Route(s.q, "k", amqp.Publishing{Body: []byte("a")}, amqp.Publishing{Body: []byte("b"), Headers: amqp.Table{"x-stream-offset": int64(77)}})
	s.awaitPosition(d, 2)
	equal(t, "exit status", d.Stop(), 0)
	s.Send(s.q, "c")
	out, status = s.check(config, "--connect")
	equal(t, "exit status of "+out, status, 0)
	s.awaitPosition(s.start(config), 3)

	s.requireAccepted("a", "b", "c")
	for _, r := range s.handler.Requests() {
		equal(t, "the offset of "+r.Body, r.Header.Get("X-Amqp-Stream-Offset"), strconv.Itoa(int(r.Body[0]-'a')))
		equal(t, "redelivered", r.Header.Get("X-Amqp-Redelivered"), "false")
		equal(t, "the queue", r.Header.Get("X-Amqp-Queue"), s.q)
	}
}

func TestStreamGroupsStartAndFailOnTheirOwn(t *testing.T) {
	s := newScene(t)
	s.declareStream()
	s.Send(s.q, "old")
	s.handler.Answer(func(r *rig.Request) int {
		if r.URL.Path == "/first" && r.Body == "new" {
			return 500
		}
		return 200
	})
	var entries []string
	for group, start := range map[string]string{"first": "first", "next": "next", "age": "24h", "time": "2999-01-01T00:00:00Z"} {
		entries = append(entries, fmt.Sprintf("- {name: <Q>, type: stream, stream: {group: %s, start: %s}, retry: {max_attempts: 2}, handler: {url: '<HANDLER>/%[1]s'}}\n", group, start))
	}
	d := s.start("queues:\n" + strings.Join(entries, ""))
	s.Send(s.q, "new")
	s.AwaitDepth(s.q+".first.dead", 1)
	s.handler.Always(200)
	s.must(d, "dead", "replay", s.q+":first")

	var got []string
	for _, r := range s.handler.AwaitRequests(8) {
		got = append(got, r.URL.Path+":"+r.Body+"@"+r.Header.Get("X-Amqp-Stream-Offset")+"#"+r.Attempt())
	}
	slices.Sort(got)
	equal(t, "requests", strings.Join(got, " "),
		"/age:new@1#1 /age:old@0#1 /first:new@1#1 /first:new@1#1 /first:new@1#2 /first:old@0#1 /next:new@1#1 /time:new@1#1")
	// Had a retry or a replay gone to the stream, this would come at a later offset.
	s.Send(s.q, "last")
	equal(t, "the next offset", s.handler.AwaitRequests(9)[8].Header.Get("X-Amqp-Stream-Offset"), "2")
}

func TestStreamStandbyTakesOverAndRepeatsLittle(t *testing.T) {
	s := newScene(t)
	leader := s.start(stream("prefetch: 32"))
	standby := s.start(stream("prefetch: 32"))
	standby.AwaitState(s.q, health.Standby, "another replica")

	// One slow message keeps the position low, but neither stops the others nor has them repeated.
	release := s.blockOn("0")
	defer release()
	numbers := rig.Numbers(2500)
	s.Send(s.q, numbers...)
	s.handler.AwaitAccepted(numbers[1:]...)
	s.awaitPosition(leader, 0)
	equal(t, "the standby's requests", standby.Queue(s.q).Totals.Ack, 0)
	leader.Kill()
	s.handler.Always(200)
	s.awaitPosition(standby, 2500)

	requests := s.handler.Requests()
	if repeats := len(requests) - len(numbers); repeats < 1 || repeats > 32+1000 {
		t.Fatalf("%d messages were repeated", repeats)
	}
	s.handler.AwaitAccepted("0")
	for _, r := range requests[len(numbers):] {
		equal(t, "redelivered", r.Header.Get("X-Amqp-Redelivered"), "true")
	}
}

func TestStreamReadsNoFurtherThanItCanSave(t *testing.T) {
	s := newScene(t).inOwnVHost()
	d := s.start(stream("prefetch: 32"))
	d.AwaitQueue(s.q, "subscribed to its stream and its work queue", func(q *health.QueueReport) bool { return q.Totals.Subscriptions >= 2 })
	s.proxy.Filter(func(f *rig.Frame) bool { return !f.FromBroker || f.Method() != rig.BasicAck }) // the confirms
	numbers := rig.Numbers(1500)
	s.Send(s.q, numbers...)
	d.AwaitState(s.q, health.Blocked, "position to be saved")
	s.handler.AwaitRequests(1032)
	s.awaitProbesOf(s.q+".g.due", 3)
	equal(t, "requests", len(s.handler.Requests()), 1032)

	s.proxy.Filter(nil)
	s.proxy.Cut()
	s.awaitPosition(d, 1500)
	s.handler.AwaitAccepted(numbers...)
}

func TestStreamPausedReplicaHandsOverAndShowsTheLag(t *testing.T) {
	s := newScene(t)
	first := s.start(stream(""))
	second := s.start(stream(""))
	first.Reload(s.config(stream("paused: true")))
	first.AwaitState(s.q, health.Paused)
	s.Send(s.q, "a")
	s.awaitPosition(second, 1)

	equal(t, "exit status", second.Stop(), 0)
	s.Send(s.q, "b", "c")
	s.awaitLag(first, 2)
	s.requireAccepted("a")
	s.awaitPosition(s.start(stream("")), 3)
	s.requireAccepted("a", "b", "c")
}

func TestStreamReloadToAnotherGroupOrToOrder(t *testing.T) {
	s := newScene(t)
	d := s.start(stream(""))
	s.Send(s.q, "a")
	s.awaitPosition(d, 1)
	d.Reload(s.config(queue("type: stream, stream: {group: h}")))
	s.handler.AwaitRequests(2)
	s.AwaitConsumers(s.q+".g.position", 0)

	s.AwaitConsumers(s.q+".h.due", 1)
	before := d.Queue(s.q).Totals.Subscriptions
	d.Reload(s.config(queue("type: stream, stream: {group: h}, order_by: queue")))
	d.AwaitQueue(s.q, "subscribed to its stream and its work queue", func(q *health.QueueReport) bool { return q.Totals.Subscriptions >= before+2 })
	s.handler.Answer(func(r *rig.Request) int {
		if r.Body == "0" {
			return failingOnce(r)
		}
		return 200
	})
	s.Send(s.q, rig.Numbers(5)...)
	s.awaitPosition(d, 6)
	equal(t, "accepted", strings.Join(s.handler.Accepted(), " "), "a a 0 1 2 3 4")
}

func TestStreamSeek(t *testing.T) {
	s := newScene(t)
	leader := s.start(stream(""))
	standby := s.start(stream(""))
	s.Send(s.q, "a", "b", "c")
	s.awaitPosition(leader, 3)
	s.must(leader, "seek", s.q, "--to", "2")
	s.handler.AwaitRequests(4)
	s.must(standby, "seek", s.q, "--to", "first")
	s.handler.AwaitRequests(7)
	s.awaitPosition(leader, 3)
	equal(t, "exit status", standby.Stop(), 0)

	s.must(leader, "pause", s.q)
	s.awaitProbesOf(s.q+".g.due", 10) // it may first offer the lead to the standby that it last heard of
	s.Send(s.q, "d", "e")
	s.awaitLag(leader, 2)
	for to, words := range map[string]string{"next": "Skip up to 2 messages", "6": "no such offset", "soon": "is no place"} {
		out, status := leader.CLI("seek", s.q, "--to", to)
		contains(t, out, words)
		equal(t, "it has failed", status != 0, true)
	}
	contains(t, s.must(leader, "seek", s.q, "--to", "next", "--yes"), "offset 5")
	s.must(leader, "resume", s.q)
	s.Send(s.q, "f")
	s.awaitPosition(leader, 6)
	s.requireAccepted("a", "b", "c", "c", "a", "b", "c", "f")
	equal(t, "what was missed", leader.Queue(s.q).Stream.StreamTotals, health.StreamTotals{})
}

func TestStreamThatIsAQueueOrHasNoGroupIsRefused(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q, nil)
	s.Send(s.q, "a")
	s.launch(stream("declare: false")).AwaitState(s.q, health.Refused, "it is not a stream")
	out, status := s.check(stream("declare: false"), "--connect")
	equal(t, "exit status", status, 1)
	contains(t, out, "it is not a stream")

	d := s.start(queue("type: stream, paused: true"))
	for _, command := range [][]string{{"retry", s.q}, {"dead", "list", s.q}} {
		out, _ := d.CLI(command...)
		contains(t, out, "has no stream.group yet")
	}
	s.must(d, "resume", s.q)
	d.AwaitState(s.q, health.Refused, "stream.group")
	equal(t, "requests", len(s.handler.Requests()), 0)
}

func TestStreamGroupsArePausedAndRetriedApart(t *testing.T) {
	s := newScene(t)
	s.handler.Answer(failingOnce)
	d := s.start("queues: [{name: <Q>, type: stream, stream: {group: a}}, {name: <Q>, type: stream, stream: {group: b}, retry: {delays: [1h]}}]")
	s.must(d, "pause", s.q+":a")
	s.Send(s.q, "m")
	s.AwaitDepth(s.q+".b.retry.1h", 1)
	s.must(d, "retry", s.q+":b")
	s.handler.AwaitAccepted("m")
	equal(t, "attempts", s.attempts("m"), "1 2")
	d.AwaitQueue(s.q+":a", "paused with a backlog", func(q *health.QueueReport) bool {
		return q.State == health.Paused && q.Backlog != nil && *q.Backlog == 1 && q.AgeSeconds != nil
	})
}

func TestStreamPausedKeyHoldsUpNeitherOtherKeysNorThePosition(t *testing.T) {
	s := newScene(t)
	d := s.start(stream("fair_by: 'header:tenant', prefetch: 16"))
	s.must(d, "pause", s.q, "--key", "a")
	numbers := rig.Numbers(60)
	for _, number := range numbers {
		s.Publish(s.q, amqp.Publishing{Body: []byte(number), Headers: amqp.Table{"tenant": "a"}})
	}
	s.Send(s.q, "other")
	s.handler.AwaitAccepted("other")
	s.requireAccepted("other")
	s.must(d, "resume", s.q, "--key", "a")
	s.awaitPosition(d, 61)
	s.handler.AwaitAccepted(numbers...)
}

func TestStreamPolicyThatWouldDropThePositionIsARisk(t *testing.T) {
	s := newScene(t)
	suite.Broker.SetPolicy(t, s.vhost, "policy-of-"+s.q, "^"+s.q+`\.g\.position$`, `{"message-ttl": 60000}`)
	out, status := s.check(stream("")+"broker: {urls: ['<BROKER>'], management: {url: '<API>'}}\n", "--connect")
	equal(t, "exit status", status, 1)
	contains(t, out, s.q+".g.position", "the group then begins at stream.start")
}
