package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

func TestImportedQueueIsLeftAloneUntilItIsLetGo(t *testing.T) {
	s := newScene(t).inOwnVHost()
	s.needsAQueue(aboutPolicies)
	suite.Broker.SetPolicy(t, s.vhost, "dlx", "^orders$", `{"dead-letter-exchange": "amq.direct"}`)
	s.Declare("orders", amqp.Table{"x-queue-type": "quorum", "x-single-active-consumer": true, "x-max-length": 100})
	s.Declare("rejects", nil)
	s.Do(func(ch *amqp.Channel) error {
		return errors.Join(ch.QueueBind("orders", "placed", "amq.topic", false, nil), ch.QueueBind("rejects", "placed", "amq.direct", false, nil))
	})
	s.Route("amq.topic", "placed", amqp.Publishing{Body: []byte("good")}, amqp.Publishing{Body: []byte("bad")})
	s.handler.Answer(failing("bad", 500))

	export := rig.WriteConfig(t, suite.Broker.Manage(t, "GET", "definitions/"+s.vhost, ""))
	imported, status := suite.Binary.Run(t, nil, "import", export, "--handler", s.handler.URL())
	equal(t, imported, status, 0)
	folder := filepath.Dir(rig.WriteConfig(t, s.config("queues:\ndefaults: {retry: {delays: [50ms], max_attempts: 2}}")))
	save := func(yaml string) { rig.Check(t, os.WriteFile(folder+"/imported.yaml", []byte(yaml), 0o600)) }
	save(imported)
	out, status := suite.Binary.Run(t, nil, "check", "--config", folder, "--connect", "--definitions", export)
	equal(t, out, status, 0)

	d := suite.Binary.Start(t, folder)
	d.AwaitState("orders", health.Paused)
	equal(t, "consumers so far", d.Queue("orders").Totals.Subscriptions, 0)
	equal(t, "messages", s.Inspect("orders").Messages, 2)

	save(strings.Replace(imported, "paused: true", "paused: false", 1))
	s.handler.AwaitAccepted("good")
	equal(t, "the owner's dead letter", string(s.Take("rejects").Body), "bad")
	equal(t, "attempts", s.attempts("bad"), "1 2")
}
