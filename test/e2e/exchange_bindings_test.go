package e2e

import (
	"regexp"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

func TestExchangesAreBoundToExchangesWithTheLeastPermissions(t *testing.T) {
	s := newScene(t)
	config := `
exchanges:
  - {name: <Q>.audit, type: fanout, bindings: [{exchange: <Q>.all, routing_key: "audit.#"}]}
  - {name: <Q>.shop, bindings: [{exchange: <Q>.all, routing_key: "order.#"}]}
  - {name: <Q>.all, bindings: [{exchange: <Q>.theirs}, {exchange: <Q>.shop, routing_key: "#"}]}
` + queue(`bindings: [{exchange: <Q>.shop, routing_key: "#"}]`)
	out, status := s.check(config, "--connect")
	equal(t, out, status, 1)
	contains(t, out, `problem: exchange "`+s.q+`.theirs"`)
	least := regexp.MustCompile(`configure +'(.*)'\n +write +'(.*)'\n +read +'(.*)'`).FindStringSubmatch(out)
	d := s.launch(config + as(s.addUser("secret", least[1], least[2], least[3])))
	d.AwaitState(s.q, health.Refused, s.q+".theirs", "have its owner declare it")

	s.Do(func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare(s.q+".theirs", "fanout", true, false, false, false, nil)
	})
	d.AwaitOK()
	awaitRouted := func(key string) {
		rig.Await(t, "a route for "+key, func() bool { return s.Route(s.q+".theirs", key, amqp.Publishing{Body: []byte(key)}) })
	}
	awaitRouted("order.first")
	equal(t, "another key is routed", s.Route(s.q+".theirs", "other", amqp.Publishing{}), false)
	s.Do(func(ch *amqp.Channel) error { return ch.ExchangeDelete(s.q+".all", false, false) })
	awaitRouted("order.restored")
	s.handler.AwaitAccepted("order.first", "order.restored")

	// This exchange leads to no queue of the config.
	s.Declare(s.q+".auditors", nil)
	s.Do(func(ch *amqp.Channel) error { return ch.QueueBind(s.q+".auditors", "", s.q+".audit", false, nil) })
	awaitRouted("audit.login")
}
