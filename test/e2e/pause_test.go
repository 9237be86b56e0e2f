package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// command runs a command that must succeed.
func (s *scene) command(d *rig.Daemon, args ...string) string {
	s.Helper()
	out, status := d.CLI(args...)
	equal(s.T, out, status, 0)
	return out
}

// share repeats a pause or resume until it is not local. A busy broker can take seconds to make the queue for it.
func (s *scene) share(d *rig.Daemon, args ...string) (out string) {
	s.Helper()
	rig.Await(s.T, "the broker to store the command", func() bool {
		out = s.command(d, args...)
		return strings.Contains(out, "on every replica")
	})
	return out
}

func TestAPauseReachesEveryReplicaAndOutlastsThem(t *testing.T) {
	for _, kind := range []string{"classic", "quorum"} {
		t.Run(kind, func(t *testing.T) {
			s := newScene(t).inOwnVHost()
			yaml := queue("retry: {queue_type: " + kind + "}")
			one, other := s.start(yaml), s.start(yaml)
			s.share(one, "pause", s.q, "--reason", "a bad deploy")
			pause := other.AwaitState(s.q, health.Paused, "paused by admin: a bad deploy").Pause
			equal(t, "the pause", *pause, *one.Queue(s.q).Pause)
			equal(t, "local", pause.Local, false)
			equal(t, "the metric", int64(other.Metric(`supervisor_queue_paused_since_timestamp_seconds{queue="`+s.q+`"}`)), pause.At.Unix())

			one.Kill()
			other.Kill()
			s.awaitReplicas(s.q, 0)
			s.Send(s.q, "m")
			subscriptions := s.subscriptions()
			replicas := []*rig.Daemon{s.launch(yaml), s.launch(yaml), s.launch(yaml)}
			for _, d := range replicas {
				d.AwaitOK().AwaitState(s.q, health.Paused, "a bad deploy")
			}
			equal(t, "subscriptions", s.subscriptions(), subscriptions)

			s.share(replicas[0], "resume", s.q)
			s.handler.AwaitAccepted("m")
			s.awaitReplicas(s.q, len(replicas))
		})
	}
}

func TestAReplicaThatWasCutOffLearnsOfAPauseBeforeItSubscribes(t *testing.T) {
	s := newScene(t).inOwnVHost()
	cutOff := s.start("")
	other := s.start("broker: {urls: ['" + suite.Broker.URL() + s.vhost + "']}")
	s.proxy.Refuse(true)
	s.proxy.Cut()
	cutOff.AwaitState(s.q, health.Connecting)
	s.share(other, "pause", s.q)
	s.awaitReplicas(s.q, 0)
	subscriptions := s.subscriptions()
	s.proxy.Refuse(false)
	cutOff.AwaitOK().AwaitState(s.q, health.Paused)
	equal(t, "subscriptions", s.subscriptions(), subscriptions)
}

func TestPausesAtOnceAreAllKeptInFewRecords(t *testing.T) {
	s := newScene(t).inOwnVHost()
	yaml := queue(fairKeys)
	replicas := []*rig.Daemon{s.start(yaml), s.start(yaml)}
	s.share(replicas[0], "pause", s.q, "--key", "first")
	const record = `{"changes": [{"queue": "another", "paused": true, "version": %d}]}`
	var records []string
	for version := range 198 {
		records = append(records, fmt.Sprintf(record, version))
	}
	s.Send(config.PauseQueue, records...)
	var operators sync.WaitGroup
	for i := range 20 {
		operators.Go(func() {
			replicas[i%2].Call(http.MethodPost, fmt.Sprintf("/api/v1/queues/%s/pause?key=%d", s.q, i), rig.AdminToken)
		})
	}
	operators.Wait()
	hasAll := func(q *health.QueueReport) bool { return q.PausedKeys == 21 }
	for _, d := range replicas {
		d.AwaitQueue(s.q, "with all keys paused", hasAll)
	}
	rig.Await(t, "a summary", func() bool {
		state := s.Inspect(config.PauseQueue)
		return state.Consumers == 0 && state.Messages < 30
	})
	for _, d := range replicas {
		d.Kill()
	}
	equal(t, "paused keys after a restart", s.start(yaml).Queue(s.q).PausedKeys, 21)
}

func TestAPauseOutlastsTheDeletionOfItsQueue(t *testing.T) {
	s := newScene(t).inOwnVHost()
	d := s.start("")
	s.share(d, "pause", s.q)
	s.Delete(config.PauseQueue)
	s.AwaitDepth(config.PauseQueue, 1)
	d.Kill()
	s.start("").AwaitState(s.q, health.Paused)
}

func TestAReaderThatHangsStopsNoPause(t *testing.T) {
	s := newScene(t).inOwnVHost()
	one, other := s.start(""), s.start("")
	s.share(one, "resume", s.q)
	reader := s.Channel()
	rig.Check(t, reader.Qos(1, 0, false))
	<-rig.Must(reader.Consume(config.PauseQueue, "", false, false, false, false, nil))(t)
	s.share(one, "pause", s.q)
	other.AwaitState(s.q, health.Paused)
}

func TestAPauseQueueThatHangsStopsNoQueueUnderAConnectionLimit(t *testing.T) {
	s := newScene(t)
	s.proxy.Filter(func(f *rig.Frame) bool { return !f.IsProbe() || f.Queue() != config.PauseQueue })
	s.declareSource(nil)
	s.Publish(s.q, amqp.Publishing{Body: []byte("m")})
	d := s.launch(s.limitedUser("max-connections", 1))
	s.handler.AwaitAccepted("m")
	d.AwaitState(s.q, health.Idle, "may be missed")
}

func TestWithoutThePermissionAPauseIsLocal(t *testing.T) {
	s := newScene(t).inOwnVHost()
	own := "^" + s.q + `(\..*)?$`
	d := s.start(as(s.addUser("secret", own, `^amq\.default$`, own)))
	contains(t, s.command(d, "pause", s.q), "local", "403")
	equal(t, "local", d.AwaitState(s.q, health.Paused, "local", "403").Pause.Local, true)
	s.Send(s.q, "m")
	s.command(d, "resume", s.q)
	s.handler.AwaitAccepted("m")
	lacks(t, d.Queue(s.q).Reason, "403")
	equal(t, "reconnects", d.Overview().Broker.Reconnects, 0)
}

func TestPausesInAVirtualHostWhoseNameIsNotASCII(t *testing.T) {
	s := newScene(t)
	s.vhost = "größe-" + s.q
	suite.Broker.Manage(t, "PUT", "vhosts/"+s.vhost, "{}")
	own := "^" + s.q + `(\..*)?$`
	refused := s.start(as(s.addUser("secret", own, `^amq\.default$`, own)))
	one, other := s.start(""), s.start("")
	s.share(one, "pause", s.q)
	other.AwaitState(s.q, health.Paused)
	contains(t, s.command(refused, "pause", s.q), "local")
	lacks(t, one.Output.String()+refused.Output.String(), "broker connection lost")
}

func TestUnderAnAlarmAPauseIsLocalAndThenSpreads(t *testing.T) {
	s := newLoneScene(t).inOwnVHost()
	yaml := "queues: [{name: <Q>}, {name: <Q>.earlier}]"
	one := s.start(yaml)
	s.share(one, "pause", s.q+".earlier")
	rig.Check(t, suite.Broker.SetAlarm(true))
	endAlarm := sync.OnceFunc(func() { rig.Check(t, suite.Broker.SetAlarm(false)) })
	defer endAlarm()
	contains(t, s.command(one, "pause", s.q), "local")
	one.AwaitState(s.q, health.Paused, "local", "alarm")
	other := s.start(yaml)
	equal(t, "what a new replica reads", other.Queue(s.q+".earlier").State, health.Paused)
	equal(t, "the queue there", other.Queue(s.q).State, bySource(s, health.Idle, health.Standby))

	endAlarm()
	other.AwaitState(s.q, health.Paused)
	one.AwaitQueue(s.q, "paused on the broker", func(q *health.QueueReport) bool { return !q.Pause.Local })
}

func TestAPausedKeyIsSetAsideAndOutlastsKills(t *testing.T) {
	s := newScene(t).inOwnVHost()
	s.declareSource(amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 3})
	yaml := queue(fairKeys + ", type: quorum, arguments: {x-delivery-limit: 3}")
	d := s.start(yaml)
	contains(t, s.share(d, "pause", s.q, "--key", "acme", "--reason", "their migration"), "Key acme of "+s.q+" is paused")
	paused := s.sendFor("acme", 200)
	s.handler.AwaitAccepted(s.sendFor("other", 20)...)
	s.awaitSettled()
	for range 4 {
		d.Kill()
		d = s.start(yaml)
	}
	s.handler.AwaitAccepted(s.sendFor("later", 20)...)
	contains(t, s.command(d, "keys", s.q), "acme", "paused by admin: their migration")
	s.share(d, "pause", s.q, "--key", "acme")
	for _, path := range []string{"/api/v1/queues", "/healthz", "/metrics"} {
		_, open := d.Get(path)
		lacks(t, open, "acme")
	}
	lacks(t, fmt.Sprint(s.handler.Accepted()), "acme")

	s.share(d, "resume", s.q, "--key", "acme")
	s.handler.AwaitAccepted(paused...)
}

func TestAPausedKeyThatCannotMoveIsNotOK(t *testing.T) {
	s := newScene(t).inOwnVHost()
	s.needsAQueue("the test needs a single active consumer, which has no lanes")
	d := s.start(queue(fairKeys + ", single_active_consumer: true, retry: {mode: memory}"))
	s.share(d, "pause", s.q, "--key", "acme")
	paused := s.sendFor("acme", 50)
	d.AwaitState(s.q, health.Blocked, "paused keys fill the prefetch")
	s.share(d, "resume", s.q, "--key", "acme")
	s.handler.AwaitAccepted(paused...)
}

func TestAPauseOutlastsARestartOfTheBrokerAndEveryReplica(t *testing.T) {
	s := newLoneScene(t).inOwnVHost()
	d := s.start("")
	s.share(d, "pause", s.q)
	s.Send(s.q, "m")
	d.Kill()
	subscriptions := s.subscriptions()
	s.proxy.Refuse(true)
	d = s.launch("")
	rig.Check(t, suite.Broker.Ctl("stop_app"))
	s.proxy.Refuse(false) // it connects as early as the broker lets it
	rig.Check(t, suite.Broker.Ctl("start_app"))
	d.AwaitOK().AwaitState(s.q, health.Paused)
	equal(t, "subscriptions", s.subscriptions(), subscriptions)
}
