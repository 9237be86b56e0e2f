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

const clusterStreamConfig = `
broker: {urls: [%s]}
exchanges: [{name: load, type: direct}]
queues: [{name: s, type: stream, stream: {group: g}, side_prefix: s, bindings: [{exchange: load, routing_key: to.s}], handler: {url: %q}}]
`

func TestClusterWithAStream(t *testing.T) {
	nodes := rig.Must(rig.StartCluster(3, brokerOptions))(t)
	var urls []string
	for _, node := range nodes {
		t.Cleanup(node.Close)
		urls = append(urls, node.URL())
	}
	l := newLoad(t, urls, time.Millisecond, "s")
	path := rig.WriteConfig(t, fmt.Sprintf(clusterStreamConfig, strings.Join(urls, ", "), l.handler.URL))
	replicas := []*rig.Daemon{suite.Binary.Start(t, path).AwaitOK(), suite.Binary.Start(t, path).AwaitOK()}
	// during has messages on their way while a fault strikes, and then waits for as many more.
	during := func(name string, fault func()) {
		t.Helper()
		l.allowed.Add(1000)
		fault()
		want := int(l.allowed.Add(1000))
		rig.Await(t, "the stream to flow after "+name, func() bool {
			confirmed, _, unseen := l.counts()
			return confirmed >= want && unseen == 0
		})
		t.Logf("%s: longest stop %s", name, l.takeLongestStop())
	}
	during("the start", func() {})

	for _, queue := range []string{"s", "s.position", "s"} {
		listing := rig.Must(nodes[0].Run("rabbitmqctl", "list_queues", "name", "leader"))(t)
		name := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(queue) + `\t(\S+)`).FindStringSubmatch(listing)[1]
		leader := nodes[slices.IndexFunc(nodes, func(n *rig.Broker) bool { return n.Node == name })]
		during("a kill of the leader of "+queue, leader.Kill)
		during("its return", func() { rig.Check(t, leader.Start()) })
		rig.Must(leader.Run("rabbitmq-upgrade", "await_online_quorum_plus_one"))(t)
	}

	b := l.settle(rig.NewClient(t, urls[0]), rig.Patience)
	t.Logf("confirmed %d, lost %d, dead %d, repeats %d", b.confirmed, b.lost, b.dead, b.repeats)
	if b.lost > 0 {
		t.Errorf("%d messages are lost", b.lost)
	}
	for _, replica := range replicas {
		if totals := replica.AwaitOK().Queue("s").Stream.StreamTotals; totals.Missed != (health.Missed{}) || totals.MadeAnew > 0 {
			t.Errorf("a false alarm about the stream: %+v", totals)
		}
	}
}
