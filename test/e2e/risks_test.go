package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// export writes the definitions of the scene's virtual host to a file.
func (s *scene) export() (path string) {
	return rig.WriteConfig(s.T, suite.Broker.Manage(s.T, "GET", "definitions/"+s.vhost, ""))
}

func TestArgumentsThatLoseMessagesFailTheCheck(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		queue, dead amqp.Table
		words       string
	}{
		"a ttl":                      {amqp.Table{"x-message-ttl": 9000}, nil, `queue "orders": with x-message-ttl: 9000`},
		"a missing exchange":         {amqp.Table{"x-message-ttl": 9000, "x-dead-letter-exchange": "gone"}, nil, `"gone" does not exist`},
		"a length on the dead queue": {nil, amqp.Table{"x-max-length": 5}, `queue "rejects": with x-max-length: 5`},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t).inOwnVHost()
			s.needsAQueue(aboutPolicies)
			s.Declare("orders", c.queue)
			s.Declare("rejects", c.dead)
			keys := ""
			if c.dead != nil {
				keys = ", dead_letter: reject, dead_queue: rejects"
			}
			queues := "queues: [{name: orders, declare: false" + keys + "}]\n"
			for _, way := range [][]string{{withAPI, "--connect"}, {"", "--connect"}, {"", "--definitions", s.export()}} {
				out, status := s.check(queues+way[0], way[1:]...)
				equal(t, out, status, 1)
				contains(t, out, "risk of loss", c.words)
			}
		})
	}
}

func TestRetryThatExpiresNeedsABindingByTheQueuesName(t *testing.T) {
	s := newScene(t).inOwnVHost()
	s.needsAQueue(aboutPolicies)
	s.Declare(s.q, amqp.Table{"x-message-ttl": 60000, "x-dead-letter-exchange": "amq.direct"})
	s.Declare("rejects", nil)
	bind := func(queue, key, exchange string) {
		s.Do(func(ch *amqp.Channel) error { return ch.QueueBind(queue, key, exchange, false, nil) })
	}
	bind(s.q, "placed", "amq.topic")
	bind("rejects", "placed", "amq.direct")

	imported, status := suite.Binary.Run(t, nil, "import", s.export(), "--handler", s.handler.URL())
	equal(t, imported, status, 0)
	contains(t, imported, "mode: memory")
	for _, flags := range [][]string{nil, {"--definitions", s.export()}} {
		out, status := s.check(imported, flags...)
		equal(t, out, status, 0)
	}

	d := s.start(withAPI + queue("declare: false"))
	s.awaitRisk(d, s.q, "back from a wait queue")
	bind("rejects", s.q, "amq.direct")
	d.AwaitLog("no risk on the broker remains")
}

func TestClassicWaitQueueIsARiskThatItsRemedyEnds(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(aboutPolicies)
	wait := s.q + ".retry.100ms"
	s.Declare(wait, amqp.Table{"x-queue-type": "classic", "x-message-ttl": 100, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": s.q})
	out, status := s.check(queue("retry: {queue_type: classic}"), "--connect")
	equal(t, out, status, 0)
	contains(t, out, `risk: queue "`+wait+`": it is a classic wait queue`)
	out, status = s.check(untyped, "--connect")
	equal(t, out, status, 1)

	s.handler.Answer(failingOnce)
	d := s.start(untyped)
	s.requireAllDeliver([]string{s.q}, "through the classic one")
	s.awaitRisk(d, wait, "classic wait queue")
	s.applyRemedies(out)
	s.requireAllDeliver([]string{s.q}, "through the new one")
	d.AwaitQueue(s.q, "free of risks", func(q *health.QueueReport) bool { return len(q.Risks) == 0 })
	contains(t, suite.Broker.Manage(t, "GET", "queues/%2F/"+wait+"?columns=type", ""), "quorum")
}

func TestImportGivesTheTypesThatTheBrokerMakesOfAFile(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(aboutPolicies)
	for i, vhostKeys := range []string{`"metadata": {"default_queue_type": "quorum"}`, `"default_queue_type": "quorum"`} {
		vhost := fmt.Sprint("loaded-", s.q, "-", i)
		file := strings.NewReplacer("<QUEUE>", `"vhost": "`+vhost+`", "durable": true, "auto_delete": false`).Replace(`{
			"rabbit_version": "3.13.7", "vhosts": [{"name": "` + vhost + `", ` + vhostKeys + `}], "queues": [
			{"name": "untyped", <QUEUE>, "arguments": {}},
			{"name": "says-quorum", "type": "quorum", <QUEUE>, "arguments": {}},
			{"name": "says-classic", "type": "classic", <QUEUE>, "arguments": {}},
			{"name": "says-both", "type": "quorum", <QUEUE>, "arguments": {"x-queue-type": "classic"}}]}`)
		suite.Broker.Manage(t, "POST", "definitions", file)
		imported, status := suite.Binary.Run(t, nil, "import", rig.WriteConfig(t, file), "--handler", s.handler.URL())
		equal(t, imported, status, 0)
		queues := rig.Must(config.Parse([]byte(imported), nil))(t).Queues
		equal(t, "queues", len(queues), 4)
		for _, q := range queues {
			var made struct{ Type string }
			rig.Check(t, json.Unmarshal([]byte(suite.Broker.Manage(t, "GET", "queues/"+vhost+"/"+q.Name+"?disable_stats=true", "")), &made))
			equal(t, "the type of "+q.ID(), q.Type, made.Type)
		}
	}
}

func TestQuorumQueueThatAcceptsAClassicDeclareKeepsItsMessages(t *testing.T) {
	t.Parallel()
	broker := rig.Must(rig.StartBroker(rig.BrokerOptions{
		Management: true, Config: "quorum_queue.property_equivalence.relaxed_checks_on_redeclaration = true",
	}))(t)
	t.Cleanup(broker.Close)
	broker.SetPolicy(t, "/", "limit", `^q\d+$`, `{"delivery-limit": 5}`)
	api := "broker: {urls: ['<BROKER>'], management: {url: '" + broker.ManagementURL() + "'}}\n"
	for name, config := range map[string]string{
		"untyped, with the API": untyped + api + queue("declare: false"),
		"untyped":               untyped + queue("declare: false"),
		"declared as classic":   queue("type: classic"),
		"classic, with the API": api + queue("type: classic"),
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.needsAQueue(aboutPolicies)
			s.Client, s.proxy = rig.NewClient(t, broker.URL()), rig.NewProxy(t, broker.Addr)
			s.Declare(s.q, amqp.Table{"x-queue-type": "quorum"})
			bodies := rig.Numbers(20)
			s.Send(s.q, bodies...)
			s.handler.Always(503)
			for range 8 {
				d := s.launch(config)
				d.AwaitQueue(s.q, "holding, or empty", func(q *health.QueueReport) bool {
					return q.State == health.Holding || q.State == health.Idle
				})
				equal(t, "exit status", d.Stop(), 0)
			}
			s.handler.Always(200)
			s.launch(config)
			s.handler.AwaitAccepted(bodies...)

			// A classic declare is not compared with this argument, so it shows only if the type is right.
			s.q += ".no-return"
			s.Declare(s.q, amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 0})
			out, status := s.check(config, "--connect")
			equal(t, out, status, 1)
			contains(t, out, "with x-delivery-limit: 0")
		})
	}
}
