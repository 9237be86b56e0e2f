package e2e

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// addVHost makes a further virtual host, and returns a client in it.
func (s *scene) addVHost(name string) *rig.Client {
	suite.Broker.Manage(s.T, "PUT", "vhosts/"+url.PathEscape(name), "{}")
	return rig.NewClient(s.T, suite.Broker.URL()+url.PathEscape(name))
}

func TestQueuesOfOneNameInTwoVirtualHostsStayApart(t *testing.T) {
	s := newScene(t).inOwnVHost()
	other := "shop/" + s.q + " eu"
	there, id := s.addVHost(other), s.q+"@"+other
	const exchanges = "exchanges: [{name: bound}, {name: unbound}]\n"
	queues := "queues: [{name: <Q>}, {name: <Q>, vhost: '" + other + "', bindings: [{exchange: bound, routing_key: '#'}]}]\n"
	s.handler.Answer(failing("bad", 400))
	suite.Broker.SetPolicy(t, other, "ttl", `\.dead$`, `{"message-ttl": 600000}`)
	d := s.start(exchanges + queues + withAPI)

	s.Send(s.q, "here")
	there.Route("bound", "key", amqp.Publishing{Body: []byte("there")})
	there.Send(s.q, "bad")
	for _, r := range s.handler.AwaitRequests(3) {
		equal(t, "the queue of "+r.Body, r.Header.Get("X-Amqp-Queue"), s.q)
		equal(t, "whether "+r.Body+" is from the URLs' virtual host", r.Header.Get("X-Amqp-Vhost") == s.vhost, r.Body == "here")
	}
	has := func(c *rig.Client, exchange string) bool {
		return c.Try(func(ch *amqp.Channel) error {
			return ch.ExchangeDeclarePassive(exchange, "topic", true, false, false, false, nil)
		}) == nil
	}
	equal(t, "where the exchanges are", [4]bool{has(s.Client, "bound"), has(there, "bound"), has(s.Client, "unbound"), has(there, "unbound")}, [4]bool{false, true, true, false})
	d.AwaitQueue(id, "at risk, with a dead letter", func(q *health.QueueReport) bool {
		return q.Totals.Dead == 1 && len(q.Risks) > 0 && q.Risks[0].Queue == s.q+".dead@"+other
	})
	equal(t, "risks in the other virtual host", len(d.Queue(s.q).Risks), 0)
	equal(t, "the metric", d.Metric(fmt.Sprintf(`supervisor_messages_total{outcome="dead",queue=%q}`, id)), 1)
	equal(t, "its own probe", d.Status("/healthz?queue="+url.QueryEscape(id)), 200)

	listed, _ := d.CLI("dead", "list", s.q)
	lacks(t, listed, "bad")
	d.CLI("pause", id)
	d.AwaitState(id, health.Paused)
	s.requireAllDeliver([]string{s.q}, "beside a pause")
	d.CLI("resume", id)
	s.handler.Always(200)
	d.CLI("dead", "replay", id)
	s.handler.AwaitAccepted("bad")

	// New URLs wait for a restart, so they move no queue.
	d.Reload(s.config(exchanges + queues + "broker: {urls: ['" + s.proxy.URL() + "later']}"))
	d.AwaitLog("need a restart")
	there.Send(s.q, "after a reload")
	s.requireAllDeliver([]string{s.q}, "after a reload")
	s.handler.AwaitAccepted("after a reload")
	equal(t, "subscriptions", d.Queue(s.q).Totals.Subscriptions, s.firstSubscriptions())

	d.Reload(s.config(""))
	rig.Await(t, "the connections to the other virtual host to close", func() bool { return len(s.proxy.Connections()) <= bySource(s, 3, 5) })
	there.AwaitConsumers(s.workQueue(), 0)
}

func TestMissingAndForbiddenVirtualHostsStopOnlyTheirOwnQueues(t *testing.T) {
	s := newScene(t)
	missing, forbidden := "missing-"+s.q, "forbidden-"+s.q
	s.addVHost(forbidden)
	user := s.addUser("secret", ".*", ".*", ".*")
	config := as(user) + fmt.Sprintf("queues: [{name: <Q>, vhost: %s}, {name: <Q>, vhost: %s}, {name: <Q>}]\n", missing, forbidden) +
		"health: {probe_interval: 100ms, max_outage: 10ms}"
	d := s.launch(config)
	d.AwaitState(s.q+"@"+missing, health.Refused, missing, "not found")
	lacks(t, d.AwaitState(s.q+"@"+forbidden, health.Refused, forbidden, "refused").Reason, user)
	d.AwaitStatus("/readyz", 200)
	s.requireAllDeliver([]string{s.q}, "")
	equal(t, "the status", d.Overview().Status, health.Degraded)

	out, status := s.check(config, "--connect")
	equal(t, "exit status", status, 1)
	contains(t, out, "Logged in", `virtual host "`+missing+`": cannot connect`, `virtual host "`+forbidden+`": cannot connect`)

	clients := map[string]*rig.Client{missing: s.addVHost(missing), forbidden: s.addVHost(forbidden)}
	for vhost := range clients {
		least := regexp.MustCompile(`-p '?` + vhost + `'?:\n +configure +'(.*)'\n +write +'(.*)'\n +read +'(.*)'`).FindStringSubmatch(out)
		suite.Broker.Manage(t, "PUT", "permissions/"+vhost+"/"+user, fmt.Sprintf(`{"configure": %q, "write": %q, "read": %q}`, least[1], least[2], least[3]))
	}
	d.AwaitOK()
	s.handler.Answer(failingOnce)
	for vhost, client := range clients {
		client.Send(s.q, vhost)
	}
	s.handler.AwaitAccepted(missing, forbidden)
}

func TestVirtualHostsShareAUsersLimits(t *testing.T) {
	t.Parallel()
	// Six queues, a spare channel, and one for publishing in each virtual host.
	for limit, value := range map[string]int{"max-connections": 2, "max-channels": 9} {
		t.Run(limit, func(t *testing.T) {
			s := newScene(t)
			if limit == "max-channels" {
				s.needsAQueue(moreChannels)
			}
			other := "other-" + s.q
			there := s.addVHost(other)
			names, queues := s.manyQueues(5)
			broker := s.limitedUser(limit, value)
			suite.Broker.Manage(t, "PUT", "permissions/"+other+"/user-of-"+s.q, `{"configure": ".*", "write": ".*", "read": ".*"}`)
			s.handler.Answer(failingOnce)
			d := s.start(queues + "  - {name: <Q>, vhost: " + other + "}\n" + broker)
			for _, round := range []string{"first", "after a cut"} {
				there.Send(s.q, round)
				s.requireAllDeliver(names, round)
				s.handler.AwaitAccepted(round)
				equal(t, "the limit is named", slices.ContainsFunc(d.Overview().Broker.Limits, func(l string) bool { return strings.Contains(l, fmt.Sprint(value)) }), true)
				s.proxy.Cut()
			}
		})
	}
}

func TestVirtualHostAtTheEndOfALongConfigGetsItsConnection(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(readsNoMessage)
	other := "other-" + s.q
	s.addVHost(other)
	broker := s.limitedUser("max-connections", 2)
	suite.Broker.Manage(t, "PUT", "permissions/"+other+"/user-of-"+s.q, `{"configure": ".*", "write": ".*", "read": ".*"}`)
	var queues strings.Builder
	for i := range 150 {
		fmt.Fprintf(&queues, "  - {name: <Q>.%d, type: stream, paused: true}\n", i) // with no group, nothing is made for it
	}
	s.launch("queues:\n"+queues.String()+"  - {name: <Q>, vhost: "+other+"}\n"+broker).AwaitState(s.q+"@"+other, health.Idle)
}

func TestForbiddenVirtualHostDoesNotKeepTakingAConnectionAtTheLimit(t *testing.T) {
	s := newScene(t)
	forbidden := "forbidden-" + s.q
	s.addVHost(forbidden)
	d := s.launch("queues: [{name: <Q>}, {name: <Q>, vhost: " + forbidden + "}]\n" + s.limitedUser("max-connections", 2))
	d.AwaitState(s.q+"@"+forbidden, health.Refused, "access to vhost")
	awaitDials := func(count int) int {
		want := s.proxy.Count(rig.ConnectionStartOk) + count
		rig.Await(t, "more dials", func() bool { return s.proxy.Count(rig.ConnectionStartOk) >= want })
		return d.Overview().Broker.Reconnects
	}
	before := awaitDials(4)
	equal(t, "reconnects", awaitDials(6), before)
	d.AwaitState(s.q+"@"+forbidden, health.Refused, "connection limit", "access to vhost")
}
