//go:build long

package chaos

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

const clusterConfig = `
broker: {urls: [%s]}
exchanges: [{name: load, type: direct}]
defaults: {type: quorum, handler: {url: %q}}
queues:
  - {name: a, bindings: [{exchange: load, routing_key: to.a}]}
  - {name: b, bindings: [{exchange: load, routing_key: to.b}]}
  - {name: c, bindings: [{exchange: load, routing_key: to.c}], single_active_consumer: true}
`

// Replicas that check each second where their address leads.
const watchingConfig = `
broker: {urls: [%s]}
health: {reconcile_interval: 1s}
defaults: {declare: false, type: quorum, handler: {url: %q}, %s}
queues: [{name: a}, {name: b}]
`

// startWatching starts replicas with a URL for each node and behind a balancer, each with
// permission to publish and without.
func startWatching(t *testing.T, nodes []*rig.Broker, handler string) (replicas []*rig.Daemon) {
	var addresses []string
	for _, node := range nodes {
		addresses = append(addresses, node.Addr)
	}
	balancer := rig.NewBalancer(t, addresses...)
	nodes[0].AddUser(t, "/", "reader", "reader", "^$", "^$", "^(a|b)$")
	for login, keys := range map[string]string{"guest:guest": "", "reader:reader": "retry: {mode: memory}, dead_letter: discard"} {
		for _, listed := range [][]string{addresses, {balancer.Addr}} {
			var urls []string
			for _, address := range listed {
				urls = append(urls, "amqp://"+login+"@"+address)
			}
			path := rig.WriteConfig(t, fmt.Sprintf(watchingConfig, strings.Join(urls, ", "), handler, keys))
			if out, _ := suite.Binary.Run(t, nil, "check", "--connect", "--config", path); strings.Contains(out, "same cluster") {
				t.Errorf("check doubts the cluster:\n%s", out)
			}
			replicas = append(replicas, suite.Binary.Start(t, path).AwaitOK())
		}
	}
	t.Cleanup(func() { t.Logf("%d connections went through the balancer", balancer.Dials()) })
	return replicas
}

func requireNoFalseAlarm(t *testing.T, replicas ...*rig.Daemon) {
	t.Helper()
	for _, replica := range replicas {
		for line := range strings.Lines(replica.Output.String()) {
			if strings.Contains(line, "another cluster") {
				t.Errorf("a false alarm: %s", line)
			}
		}
	}
}

func TestCluster(t *testing.T) {
	nodes := rig.Must(rig.StartCluster(3, brokerOptions))(t)
	var urls []string
	for _, node := range nodes {
		t.Cleanup(node.Close)
		urls = append(urls, node.URL())
	}
	l := newLoad(t, urls, time.Millisecond, "a", "b", "c")
	d := suite.Binary.Start(t, rig.WriteConfig(t, fmt.Sprintf(clusterConfig, strings.Join(urls, ", "), l.handler.URL))).AwaitOK()

	watching := startWatching(t, nodes, l.handler.URL)

	// A steady 300 messages a second, with no flood after the publisher was held up.
	pace := time.NewTicker(100 * time.Millisecond)
	defer pace.Stop()
	go func() {
		for {
			select {
			case <-pace.C:
				confirmed, _, _ := l.counts()
				l.allowed.Store(min(l.allowed.Load()+30, int64(confirmed)+300))
			case <-t.Context().Done():
				return
			}
		}
	}()
	requireFlow := func() {
		t.Helper()
		before := map[string]uint64{}
		for _, queue := range l.queues {
			before[queue] = d.Queue(queue).Totals.Ack
		}
		for _, queue := range l.queues {
			d.AwaitQueue(queue, "delivering", func(q *health.QueueReport) bool { return q.Totals.Ack > before[queue]+100 })
		}
		d.AwaitOK()
	}
	requireFlow()
	l.locked(func() { l.steady = true })

	for _, node := range nodes {
		rig.Must(node.Run("rabbitmq-upgrade", "await_online_quorum_plus_one"))(t)
		rig.Must(node.Run("rabbitmq-upgrade", "drain"))(t)
		node.Stop()
		requireFlow()
		rig.Check(t, node.Start())
		requireFlow()
	}
	t.Logf("rolling restart: longest stop %s", l.takeLongestStop())

	listing := rig.Must(nodes[0].Run("rabbitmqctl", "list_queues", "name", "leader"))(t)
	name := regexp.MustCompile(`(?m)^a\t(\S+)`).FindStringSubmatch(listing)[1]
	leader := nodes[slices.IndexFunc(nodes, func(n *rig.Broker) bool { return n.Node == name })]
	leader.Kill()
	requireFlow()
	t.Logf("killed leader: longest stop %s", l.takeLongestStop())
	rig.Check(t, leader.Start())
	requireFlow()

	nodes[1].Kill()
	nodes[2].Kill()
	lost := time.Now()
	report := d.AwaitQueue("a", "showing the loss", func(q *health.QueueReport) bool { return q.Status != health.OK })
	t.Logf("lost majority: after %s the queue is %s: %s", time.Since(lost).Round(100*time.Millisecond), report.State, report.Reason)
	for time.Since(lost) < 30*time.Second {
		time.Sleep(time.Second) // the length of the outage
		if report = d.Queue("a"); report.Status == health.OK {
			t.Errorf("%s without a majority: %s", report.State, report.Reason)
		}
	}
	t.Logf("lost majority: after 30s the queue is %s: %s", report.State, report.Reason)
	rig.Check(t, nodes[1].Launch())
	rig.Check(t, nodes[2].Start())
	rig.Check(t, nodes[1].AwaitUp())
	regained := time.Now()
	requireFlow()
	t.Logf("regained majority: all queues flowed %s after the nodes took connections", time.Since(regained).Round(100*time.Millisecond))

	requireNoFalseAlarm(t, append(watching, d)...)
	for _, replica := range watching {
		replica.AwaitOK().Stop()
	}

	pace.Stop()
	client := rig.NewClient(t, urls[0])
	b := l.settle(client, rig.Patience)
	t.Logf("confirmed %d, lost %d, dead %d, repeats %d", b.confirmed, b.lost, b.dead, b.repeats)
	if b.lost > 0 {
		t.Errorf("%d messages are lost", b.lost)
	}
	for _, queue := range l.queues {
		client.AwaitConsumers(queue, 1)
	}
}
