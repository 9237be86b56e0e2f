package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// More than stall_after and fail_after together, at the tests' usual settings.
const probesToFail = 55

func repairs(q health.QueueReport) uint64 {
	return q.Totals.ChannelRepairs + q.Totals.ConnectionRepairs
}

func TestLostConsumerIsReplaced(t *testing.T) {
	for _, kind := range []string{"classic", "quorum"} {
		t.Run(kind, func(t *testing.T) {
			s := newScene(t)
			s.needsAQueue("a lost cursor shows only as a stall")
			d := s.start(queue("type: "+kind) + "health: {}")
			s.awaitResubscribed(func() { equal(t, "lost consumers", s.proxy.LoseConsumers(s.q), 1) })
			s.requireAllDeliver([]string{s.q}, "")
			d.AwaitOK()
			equal(t, "repairs", d.Metric(`supervisor_repairs_total{queue="`+s.q+`",step="channel"}`), 1)
			equal(t, "reconnects", d.Overview().Broker.Reconnects, 0)
			s.requireUniqueTags()
		})
	}
}

func TestLostConsumerIsReplacedBesideASlowRequest(t *testing.T) {
	for _, kind := range []string{"classic", "quorum"} {
		t.Run(kind, func(t *testing.T) {
			s := newScene(t)
			s.needsAQueue("a lost cursor shows only as a stall")
			release := s.handler.Stall()
			s.start(queue("handler: {timeout: 10m}, type: "+kind) + "health: {probe_interval: 100ms, stall_after: 1h}")
			s.Send(s.q, "slow")
			s.handler.AwaitRequests(1)
			s.handler.Always(200)
			s.proxy.LoseConsumers(s.q)
			s.awaitProbes(1)
			s.Send(s.q, "next")
			s.handler.AwaitAccepted("next")
			release(200)
			s.awaitSettled()
			equal(t, "attempts", s.attempts("slow"), "1")
		})
	}
}

func TestLostConsumerIsReplacedWhileAReplicaHidesIt(t *testing.T) {
	s := newScene(t)
	s.needsAQueue("a lost cursor shows only as a stall")
	s.start("")
	s.start("broker: {urls: ['" + suite.Broker.URL() + "']}")
	s.awaitProbes(2)
	s.awaitResubscribed(func() { s.proxy.LoseConsumers(s.q) })
	s.awaitReplicas(s.q, 2)
}

// starve makes the broker look as if it delivered nothing from s.q, until feed is called.
func (s *scene) starve() (feed func()) {
	s.proxy.Filter(func(f *rig.Frame) bool {
		return !f.FromBroker || f.Method() != rig.BasicDeliver && !f.IsContent() || f.ConsumedQueue() != s.q || f.IsOfSurvey()
	})
	return func() { s.proxy.Filter(nil) }
}

func TestStallThatRepairCannotEndFailsAndRecovers(t *testing.T) {
	s := newScene(t)
	feed := s.starve()
	d := s.start(`
broker: {urls: ['<BROKER>'], max_connections: 1}
health: {probe_interval: 100ms, stall_after: 500ms, fail_after: 3s}
queues: [{name: <Q>, prefetch: 2}, {name: <Q>.other}]`)
	s.Send(s.q, rig.Numbers(10)...)
	since := d.AwaitState(s.q, health.Stalled, bySource(s, "delivers none", "sends none")).Since
	d.AwaitStatus("/healthz", 503)
	report := d.AwaitQueue(s.q, "repaired by both steps", func(q *health.QueueReport) bool { return q.Totals.ConnectionRepairs > 0 })
	equal(t, "channel repairs", report.Totals.ChannelRepairs, 1)
	equal(t, "the stall's start", report.Since, since)
	equal(t, "the other queue's repairs", repairs(d.Queue(s.q+".other")), 0)
	if !s.isOnAStream() { // whose quiet work queue is refreshed meanwhile
		equal(t, "the other queue's consumers so far", d.Queue(s.q+".other").Totals.Subscriptions, 1)
	}
	s.requireAllDeliver([]string{s.q + ".other"}, "")
	d.AwaitLog(`"level":"ERROR","msg":"queue is stalled"`)

	feed()
	s.handler.AwaitAccepted(rig.Numbers(10)...)
	d.AwaitOK()
	rig.Await(t, "the way back to the shared connection", func() bool { return len(s.proxy.Connections()) == 2 })
	s.requireAllDeliver([]string{s.q}, "")
}

func TestStallDoesNotFailWhileSomeoneElseConsumes(t *testing.T) {
	s := newScene(t)
	s.needsAQueue("no other consumer takes its messages")
	s.starve()
	d := s.start(queue("prefetch: 1") + "health: {probe_interval: 100ms, stall_after: 1s, fail_after: 4s}")
	s.Send(s.q, rig.Numbers(2000)...)
	since := d.AwaitState(s.q, health.Stalled).Since
	for time.Since(since) < 6*time.Second {
		s.Take(s.q)
		s.awaitProbes(1)
		equal(t, "/healthz", d.Status("/healthz"), 200)
	}
	equal(t, "any repairs", repairs(d.Queue(s.q)) > 0, true)
	d.AwaitStatus("/healthz", 503)
}

func TestQuietSlowLimitedAndHoldingQueuesAreNoStalls(t *testing.T) {
	s := newScene(t)
	s.handler.Answer(func(r *rig.Request) int {
		if strings.HasSuffix(r.Header.Get("X-Amqp-Queue"), "slow") {
			<-r.Context().Done()
		}
		return 200
	})
	d := s.start(fmt.Sprintf(`
queues:
  - {name: <Q>}
  - {name: <Q>.slow, handler: {timeout: 10m}}
  - {name: <Q>.limited, rate_limit: 0.01}
  - {name: <Q>.holding, retry: {mode: memory}, handler: {url: "http://%s"}}`, rig.Loopback(rig.FreePort())))
	want := map[string]health.State{"": health.Idle, ".slow": health.Flowing, ".limited": health.Flowing, ".holding": health.Holding}
	for suffix := range want {
		if suffix != "" {
			s.Send(s.q+suffix, rig.Numbers(100)...)
		}
	}
	s.awaitProbes(probesToFail)
	for suffix, state := range want {
		report := d.Queue(s.q + suffix)
		equal(t, "state of "+report.Name, report.State, state)
		equal(t, "consumers so far of "+report.Name, report.Totals.Subscriptions, s.firstSubscriptions())
	}
	equal(t, "requests under the limit", d.Queue(s.q+".limited").Totals.Ack, 1)

	status, body := d.Get("/healthz")
	var probe struct {
		Status string
		Queues []map[string]json.RawMessage
	}
	rig.Check(t, json.Unmarshal([]byte(body), &probe))
	equal(t, "/healthz", fmt.Sprint(status, " ", probe.Status), "200 degraded")
	equal(t, "fields", strings.Join(slices.Sorted(maps.Keys(probe.Queues[0])), " "), "backlog in_flight last_success name reason since state")
}

func TestThreeReplicasShareAQueueWithNoFalseStall(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(oneReader)
	s.handler.Answer(func(r *rig.Request) int {
		time.Sleep(map[string]time.Duration{"/1": 5 * time.Millisecond, "/2": 50 * time.Millisecond, "/3": 3 * time.Second}[r.URL.Path])
		return 200
	})
	var replicas []*rig.Daemon
	for _, path := range []string{"/1", "/2", "/3"} {
		replicas = append(replicas, s.start(queue("type: quorum, concurrency: 1, prefetch: 2, handler: {url: '<HANDLER>"+path+"'}")))
	}
	s.Send(s.q, rig.Numbers(1000)...)
	s.handler.AwaitAccepted(rig.Numbers(1000)...)
	equal(t, "requests", len(s.handler.Requests()), 1000)
	for _, d := range replicas {
		report := d.Queue(s.q)
		equal(t, "a share of the work and no repair", report.Totals.Ack > 0 && repairs(report) == 0, true)
	}
}

func TestStandbyTakesOver(t *testing.T) {
	for _, kind := range []string{"classic", "quorum"} {
		t.Run(kind, func(t *testing.T) {
			s := newScene(t)
			defer s.handler.Stall()(200)
			keys := "single_active_consumer: true, type: " + kind
			active := s.start(queue(keys + ", handler: {timeout: 10m}"))
			second := rig.NewHandler(t)
			standby := s.start(queue(keys + ", handler: {url: '" + second.URL() + "'}"))
			s.Send(s.q, rig.Numbers(100)...)
			s.awaitProbes(2 * probesToFail)
			report := standby.Queue(s.q)
			equal(t, "state", report.State, health.Standby)
			equal(t, "consumers so far", report.Totals.Subscriptions, bySource[uint64](s, 1, 0))
			equal(t, "requests of the standby", len(second.Requests()), 0)

			active.Kill()
			second.AwaitAccepted(rig.Numbers(100)...)
			standby.AwaitState(s.q, health.Idle)
		})
	}
}

func TestLoneSingleActiveConsumerCannotHideAStall(t *testing.T) {
	s := newScene(t)
	feed := s.starve()
	d := s.start(queue("single_active_consumer: true, type: quorum, prefetch: 1") + "health: {probe_interval: 100ms, stall_after: 500ms, fail_after: 1s}")
	s.Send(s.q, rig.Numbers(5)...)
	d.AwaitStatus("/healthz", 503)
	feed()
	s.handler.AwaitAccepted(rig.Numbers(5)...)
}

// requirePermissionToProbe acts like 4.2.6, on which a probe needs the permission that a declare needs here.
func (s *scene) requirePermissionToProbe() {
	s.proxy.Filter(func(f *rig.Frame) bool {
		if f.IsProbe() {
			f.AfterQueue()[0] &^= 1
		}
		return true
	})
}

func TestUserWhoMayNotInspectStillConsumes(t *testing.T) {
	s := newScene(t)
	s.declareSource(nil)
	s.requirePermissionToProbe()
	user := s.addUser("secret", "^$", "^$", "^"+s.q+"$")
	d := s.start("broker: {urls: ['<BROKER>'], username: " + user + ", password: secret}\n" + queue("declare: false, retry: {mode: memory}, dead_letter: reject"))
	d.AwaitLog("not inspect")
	s.awaitResubscribed(func() { s.proxy.LoseConsumers(s.q) })
	s.Send(s.q, "m")
	s.handler.AwaitAccepted("m")
	_, body := d.Get("/healthz")
	contains(t, body, `"backlog":null`, `"status":"ok"`)
}

func TestStuckLoopShowsOnHealthz(t *testing.T) {
	s := newScene(t).inOwnVHost()
	// A command is logged before it is carried out, so the pauses come from another replica.
	other := s.start("broker: {urls: ['" + suite.Broker.URL() + s.vhost + "']}")
	// Once nobody reads the log and its pipe is full, whatever logs is stuck for real.
	log, pipe, err := os.Pipe()
	rig.Check(t, err)
	defer log.Close()
	defer pipe.Close()
	d := suite.Binary.StartLoggingTo(t, pipe, rig.WriteConfig(t, s.config(""))).AwaitOK()
	go func() { _, _ = pipe.Write(make([]byte, 4<<20)) }()
	for paused := true; d.Queue(s.q).State != health.Stalled; paused = !paused {
		other.Call("POST", "/api/v1/queues/"+s.q+map[bool]string{true: "/pause", false: "/resume"}[paused], rig.AdminToken)
		probes := s.proxy.Probes(s.q)
		rig.Await(t, "a sign of life, or none", func() bool { return s.proxy.Probes(s.q) > probes+1 || d.Queue(s.q).State == health.Stalled })
	}
	d.AwaitStatus("/healthz", 503)
	d.AwaitState(s.q, health.Stalled, "own loop")

	go func() { _, _ = io.Copy(io.Discard, log) }()
	d.AwaitStatus("/healthz", 200)
}

func TestProbesAnswerWhileTheBrokerIsSilent(t *testing.T) {
	s := newScene(t)
	d := s.start("shutdown_timeout: 2s")
	s.proxy.Filter(func(*rig.Frame) bool { return false })
	d.AwaitState(s.q, health.Connecting)
	equal(t, "/healthz", d.Status("/healthz"), 200)
	d.Signal(syscall.SIGTERM)
	equal(t, "exit status", d.Wait(), 0)
}

func TestSlowClientIsCutOff(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(readsNoMessage)
	d := s.start("")
	conn := rig.Must(net.Dial("tcp", strings.TrimPrefix(d.URL, "http://")))(t)
	defer conn.Close()
	rig.Must(io.WriteString(conn, "GET /healthz HTTP/1.1\r\nHost: x\r\n"))(t)
	equal(t, "/healthz for others", d.Status("/healthz"), 200)
	rig.Check(t, conn.SetDeadline(time.Now().Add(rig.Patience)))
	rig.Must(io.ReadAll(conn))(t)
}

func TestKeyWhoseFollowersFillThePrefetchIsReported(t *testing.T) {
	s := newScene(t)
	s.handler.Answer(failing("a\x1b/0", 500))
	d := s.start(queue("order_by: 'header:key', prefetch: 4, retry: {delays: [5m]}"))
	s.Publish(s.q, keyed("a\x1b/0")...)
	d.AwaitQueue(s.q, "past the failure", retried(1))
	s.Publish(s.q, keyed("b/0", "a\x1b/1", "a\x1b/2", "a\x1b/3", "c/0")...)
	s.handler.AwaitAccepted("b/0")
	reason := d.AwaitState(s.q, health.Failing, "3 more", "500").Reason
	contains(t, d.ReasonWithToken(s.q), `key "a\x1b"`)
	due := rig.Must(time.Parse(time.RFC3339, regexp.MustCompile(`due at ([^,]+)`).FindStringSubmatch(reason)[1]))(t)
	equal(t, "the time that is named", due.Sub(s.handler.Requests()[0].At).Round(time.Minute), 5*time.Minute)
	s.awaitProbes(probesToFail)
	equal(t, "strict /healthz", d.Status("/healthz?strict=true"), 503)
	equal(t, "/healthz", d.Status("/healthz"), 200)
}

func TestHandlerThatHangsIsNotSaidToTakeMessages(t *testing.T) {
	s := newScene(t)
	d := s.start(queue("handler: {timeout: 10m}"))
	s.requireAllDeliver([]string{s.q}, "")
	release := s.handler.Stall()
	s.Send(s.q, rig.Numbers(50)...)
	d.AwaitState(s.q, health.Failing, "unusually long")
	release(200)
	d.AwaitOK()
}

func TestRunOfDeadLettersIsFailingUntilOneIsAccepted(t *testing.T) {
	s := newScene(t)
	s.handler.Always(422)
	d := s.start("")
	s.Send(s.q, rig.Numbers(3)...)
	d.AwaitState(s.q, health.Failing, "422")
	s.awaitProbes(probesToFail)
	equal(t, "state long after", d.Queue(s.q).State, health.Failing)
	s.handler.Always(200)
	s.Send(s.q, "good")
	d.AwaitOK()
}
