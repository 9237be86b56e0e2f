package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// site is one of two clusters.
type site struct {
	*rig.Client
	broker *rig.Broker
	proxy  *rig.Proxy
}

// twoClusters has one address, which leads to blue at first. Green is the suite's broker.
type twoClusters struct {
	*scene
	blue, green site
	address     *rig.Balancer
	user        string // empty for guest
}

// With this, a daemon notices a move but never makes it within a test.
const staying = "health: {probe_interval: 100ms, stall_after: 2s, fail_after: 1m, reconcile_interval: 1s}\n"

const readOnlyQueue = "declare: false, retry: {mode: memory}, dead_letter: discard"

func TestTwoClusters(t *testing.T) {
	t.Parallel()
	// Both have the same node name, and so the same cluster_name.
	blue := rig.Must(rig.StartBroker(rig.BrokerOptions{Management: true}))(t)
	t.Cleanup(blue.Close)
	newClusters := func(s *scene) *twoClusters {
		c := &twoClusters{
			scene: s,
			blue:  site{rig.NewClient(s.T, blue.URL()), blue, rig.NewProxy(s.T, blue.Addr)},
			green: site{s.Client, suite.Broker, s.proxy},
		}
		c.address = rig.NewBalancer(s.T, c.blue.proxy.Addr)
		return c
	}
	t.Run("under an alarm", func(t *testing.T) { newClusters(newLoneScene(t)).noticesUnderAnAlarm() })
	for name, test := range map[string]func(*twoClusters){
		"follows the address":          (*twoClusters).followsTheAddress,
		"with read permission alone":   (*twoClusters).followsWithReadPermissionAlone,
		"paused queue":                 (*twoClusters).waitsForAPausedQueueAndARequest,
		"address goes back":            (*twoClusters).staysWhenTheAddressGoesBack,
		"publisher is cut":             (*twoClusters).copiesStayWhenThePublisherIsCut,
		"consumers are cut":            (*twoClusters).consumersStayWithThePublisher,
		"both in the URLs":             (*twoClusters).keepsToOneOfTwoURLs,
		"first dials":                  (*twoClusters).firstDialsAgree,
		"at a connection limit":        (*twoClusters).followsAtAConnectionLimit,
		"at a channel limit":           (*twoClusters).followsAtAChannelLimit,
		"at a queue limit":             (*twoClusters).followsAtAQueueLimit,
		"publishing":                   (*twoClusters).publishesToTheNewCluster,
		"publishing, and back":         (*twoClusters).publishesWhereTheAddressGoesBack,
		"delayed messages":             (*twoClusters).leavesDelayedMessagesBehind,
		"check":                        (*twoClusters).checkRefusesBoth,
		"retries and dead letters too": (*twoClusters).movesRetriesAndDeadLetters,
	} {
		t.Run(name, func(t *testing.T) { test(newClusters(newScene(t))) })
	}
}

func (c *twoClusters) sites() []site { return []site{c.blue, c.green} }

// at is the config's broker section for these addresses.
func (c *twoClusters) at(addresses ...string) string {
	login := "guest:guest"
	if c.user != "" {
		login = c.user + ":secret"
	}
	var urls []string
	for _, address := range addresses {
		urls = append(urls, fmt.Sprintf("'amqp://%s@%s/'", login, address))
	}
	return "broker: {urls: [" + strings.Join(urls, ", ") + "]}\n"
}

func (c *twoClusters) logInWith(configure, write, read string) {
	c.user = "user-of-" + c.q
	for _, site := range c.sites() {
		site.broker.AddUser(c.T, "/", c.user, "secret", configure, write, read)
	}
}

// logInFor uses the permissions that check prints for a config.
func (c *twoClusters) logInFor(config string) {
	out, _ := c.check(config)
	least := regexp.MustCompile(`configure +'(.*)'\n +write +'(.*)'\n +read +'(.*)'`).FindStringSubmatch(out)
	c.logInWith(least[1], least[2], least[3])
}

// startOnBoth starts a daemon behind the address, and a replica on green, so that both clusters
// have the same queues with the same counts.
func (c *twoClusters) startOnBoth(config string) *rig.Daemon {
	c.logInFor(config)
	c.start(config + c.at(c.green.broker.Addr))
	return c.start(config + c.at(c.address.Addr))
}

func (c *twoClusters) switchToGreen() { c.address.Target(c.green.proxy.Addr) }

func (c *twoClusters) awaitDials(count int) {
	want := c.address.Dials() + count
	rig.Await(c.T, "more dials", func() bool { return c.address.Dials() >= want })
}

// requireFailuresStayOn sends a message that is retried once and then dead.
func (c *twoClusters) requireFailuresStayOn(home, other site, queue string) {
	c.Helper()
	c.handler.Answer(func(r *rig.Request) int {
		if r.Attempt() == "1" {
			return 500
		}
		return 422
	})
	before := home.Inspect(queue + ".dead").Messages
	home.Send(queue, "bad")
	rig.Await(c.T, "a dead letter", func() bool {
		return home.Inspect(queue+".dead").Messages > before || other.Inspect(queue+".dead").Messages > 0
	})
	equal(c.T, "dead letters on the other cluster", max(other.Inspect(queue+".dead").Messages, 0), 0)
	rig.Await(c.T, "the ack", func() bool { return home.proxy.Unacked(c.workQueueOf(queue)) == 0 })
}

func (c *twoClusters) requireMoveToGreen(d *rig.Daemon) {
	c.Helper()
	c.switchToGreen()
	c.green.Send(c.q, rig.Numbers(100)...)
	d.AwaitState(c.q, health.Moving, "another cluster")
	c.handler.AwaitAccepted(rig.Numbers(100)...)
	d.AwaitOK()
	rig.Await(c.T, "every connection to leave blue", func() bool { return len(c.blue.proxy.Connections()) == 0 })
}

func (c *twoClusters) followsTheAddress() {
	c.green.Declare(c.q, c.sourceArguments(nil))
	c.logInFor("")
	d := c.start(c.at(c.address.Addr))
	c.handler.Answer(failing("bad", 422))
	c.blue.Send(c.q, "bad")
	c.blue.AwaitDepth(c.q+".dead", 1)
	c.requireMoveToGreen(d)
	contains(c.T, d.Output.String(), "moving to the other cluster", "1 in dead queues ("+c.q+" 1)")
}

func (c *twoClusters) followsWithReadPermissionAlone() {
	c.needsAQueue("a group needs queues of its own")
	for _, site := range c.sites() {
		site.Declare(c.q, amqp.Table{"x-queue-type": "quorum", "x-single-active-consumer": true, "x-delivery-limit": int64(1000), "x-dead-letter-exchange": "amq.fanout"})
	}
	c.logInWith("^$", "^$", "^"+c.q+"$")
	d := c.start(queue("type: quorum, "+readOnlyQueue) + c.at(c.address.Addr))
	c.awaitDials(3)
	lacks(c.T, d.Output.String(), "another cluster")
	c.requireMoveToGreen(d)
}

func (c *twoClusters) waitsForAPausedQueueAndARequest() {
	c.green.Declare(c.q, c.sourceArguments(nil))
	paused := c.q + ".paused"
	d := c.start("queues: [{name: <Q>, handler: {timeout: 1m}}, {name: <Q>.paused, paused: true}]\n" + c.at(c.address.Addr))
	c.blue.Send(paused, "a", "b")
	c.switchToGreen()
	c.green.Send(c.q, "green")
	requireStay := func(remains string) {
		d.AwaitState(c.q, health.Moving, remains)
		c.awaitDials(5) // longer than fail_after
		d.AwaitState(c.q, health.Moving, remains)
		equal(c.T, "liveness", d.Status("/healthz"), 200)
		equal(c.T, "strict health", d.Status("/healthz?strict=true"), 503)
		equal(c.T, "requests for the message on green", c.attempts("green"), "")
		if !c.isOnAStream() {
			equal(c.T, "messages on green", c.green.Inspect(c.q).Messages, 1)
		}
	}
	requireStay("2 ready or unacked (" + paused + " 2)")

	release := c.handler.Stall()
	c.blue.Send(c.q, "slow")
	c.handler.AwaitRequests(1)
	if c.isOnAStream() {
		c.command(d, "seek", paused, "--to", "next", "--yes")
	} else {
		c.blue.Take(paused)
		c.blue.Take(paused)
	}
	requireStay("1 ready or unacked (" + c.q + " 1)")
	release(200)
	c.handler.AwaitAccepted("slow", "green")
	equal(c.T, "messages on blue", c.blue.Inspect(c.workQueue()).Messages, 0)
}

func (c *twoClusters) staysWhenTheAddressGoesBack() {
	d := c.startOnBoth(staying + queue("type: quorum, single_active_consumer: true"))
	c.switchToGreen()
	d.AwaitState(c.q, health.Moving)
	c.address.Target(c.blue.proxy.Addr)
	d.AwaitOK()
	equal(c.T, "reconnects", d.Overview().Broker.Reconnects, 0)
}

func (c *twoClusters) copiesStayWhenThePublisherIsCut() {
	d := c.startOnBoth(staying + "queues: [{name: <Q>, reply: true}, {name: <Q>.2}]\n")
	c.requireFailuresStayOn(c.blue, c.green, c.q)
	c.switchToGreen()
	equal(c.T, "connections cut", c.blue.proxy.CutNamed("publisher"), 1)
	c.requireFailuresStayOn(c.blue, c.green, c.q)
	d.AwaitState(c.q, health.Moving, "in dead queues ("+c.q)
	summary, _ := d.CLI("dead", "summary", c.q)
	contains(c.T, summary, "422")

	equal(c.T, "connections cut", c.blue.proxy.CutNamed("consumers 1"), 1)
	c.requireFailuresStayOn(c.blue, c.green, c.q)
	c.requireFailuresStayOn(c.blue, c.green, c.q+".2")

	c.handler.Always(200)
	requester := c.blue.Channel()
	replies := rig.Must(requester.Consume("amq.rabbitmq.reply-to", "", true, false, false, false, nil))(c.T)
	rig.Check(c.T, requester.Publish("", c.q, false, false, amqp.Publishing{ReplyTo: "amq.rabbitmq.reply-to"}))
	rig.Await(c.T, "the direct reply", func() bool {
		select {
		case <-replies:
			return true
		default:
			return false
		}
	})

	c.address.Target(c.blue.proxy.Addr)
	d.AwaitOK()
	equal(c.T, "the publisher has a connection again", slices.ContainsFunc(c.blue.proxy.Connections(), func(name string) bool { return strings.HasSuffix(name, "publisher") }), true)
}

func (c *twoClusters) consumersStayWithThePublisher() {
	d := c.startOnBoth(staying + "queues: [{name: <Q>}, {name: <Q>.2}]\n")
	c.requireFailuresStayOn(c.blue, c.green, c.q)
	c.switchToGreen()
	equal(c.T, "connections cut", c.blue.proxy.CutNamed("consumers"), bySource(c.scene, 2, 4))
	c.requireFailuresStayOn(c.blue, c.green, c.q)
	c.requireFailuresStayOn(c.blue, c.green, c.q+".2")
	d.AwaitState(c.q, health.Moving, "in dead queues ("+c.q)
	equal(c.T, "consumers on green", c.green.Inspect(c.workQueue()).Consumers, 1)

	c.blue.proxy.Cut()
	if c.isOnAStream() {
		d.AwaitState(c.q, health.Standby)
	} else {
		c.green.AwaitConsumers(c.q, 2)
	}
	d.AwaitOK().AwaitLog("the last connection to the old cluster has ended")
}

func (c *twoClusters) keepsToOneOfTwoURLs() {
	c.start(c.at(c.green.broker.Addr))
	d := c.start(c.at(c.blue.proxy.Addr, c.green.proxy.Addr))
	home, other := c.blue, c.green
	if len(home.proxy.Consumers(c.q)) == 0 {
		c.Fatal("the first URL was not the first to answer")
	}
	for _, name := range []string{"publisher", "consumers"} {
		c.requireFailuresStayOn(home, other, c.q)
		reconnects := d.Overview().Broker.Reconnects
		home.proxy.CutNamed(name) // after which the next URL is tried first
		rig.Await(c.T, "the reconnect", func() bool { return d.Overview().Broker.Reconnects > reconnects })
	}
	c.requireFailuresStayOn(home, other, c.q)
	lacks(c.T, d.Output.String(), "queue is moving")
	equal(c.T, "consumers on the other cluster", len(other.proxy.QueueTags()), 0)
}

func (c *twoClusters) firstDialsAgree() {
	c.address.Target(c.blue.proxy.Addr, c.green.proxy.Addr)
	names, queues := c.manyQueues(4)
	c.launch(staying + queues + c.at(c.address.Addr))
	home, other := c.blue, c.green
	rig.Await(c.T, "every queue to be consumed on one cluster", func() bool {
		home, other = other, home
		return !slices.ContainsFunc(names, func(name string) bool {
			return len(home.proxy.Consumers(name)) != 1 || len(other.proxy.Consumers(name)) != 0
		})
	})
	for _, name := range names {
		c.requireFailuresStayOn(home, other, name)
	}
}

func (c *twoClusters) startWithLimit(limit string, value int) *rig.Daemon {
	c.green.Declare(c.q, c.sourceArguments(nil))
	c.logInWith(".*", ".*", ".*")
	for _, site := range c.sites() {
		site.broker.SetUserLimit(c.T, c.user, limit, value)
	}
	// With the default stall_after, no quiet subscription is refreshed within the test.
	d := c.start("health: {probe_interval: 100ms, fail_after: 3s, reconcile_interval: 1s}\n" + c.at(c.address.Addr))
	c.requireFailuresStayOn(c.blue, c.green, c.q)
	c.handler.Always(200)
	return d
}

func (c *twoClusters) followsAtAConnectionLimit() {
	d := c.startWithLimit("max-connections", 1)
	lacks(c.T, d.Output.String(), "another cluster")
	c.requireMoveToGreen(d)
}

func (c *twoClusters) followsAtAChannelLimit() {
	c.needsAQueue(moreChannels)
	d := c.startWithLimit("max-channels", 3)
	c.awaitDials(2)
	before := d.AwaitOK().Overview()
	c.awaitDials(3)
	after := d.Overview()
	equal(c.T, "reconnects", after.Broker.Reconnects, before.Broker.Reconnects)
	equal(c.T, "subscriptions", after.Queues[0].Totals.Subscriptions, before.Queues[0].Totals.Subscriptions)
	c.requireMoveToGreen(d)
}

func (c *twoClusters) followsAtAQueueLimit() {
	c.needsAQueue(moreChannels)
	vhost := "vhost-" + c.q
	for _, site := range []*site{&c.blue, &c.green} {
		site.broker.Manage(c.T, "PUT", "vhosts/"+vhost, "{}")
		site.Client = rig.NewClient(c.T, site.broker.URL()+vhost)
		site.Declare(c.q, c.sourceArguments(nil))
	}
	d := c.start(queue("retry: {mode: memory}") + "broker: {urls: ['" + c.address.URL() + vhost + "']}\n")
	c.blue.broker.Manage(c.T, "PUT", "vhost-limits/"+vhost+"/max-queues", `{"value": 2}`)
	c.awaitDials(3)
	equal(c.T, "reconnects", d.Overview().Broker.Reconnects, 0)
	c.requireMoveToGreen(d)
}

func (c *twoClusters) noticesUnderAnAlarm() {
	c.needsAQueue(needsConfirms)
	c.blue.Declare(c.q, c.sourceArguments(nil))
	c.blue.Send(c.q, "before")
	rig.Check(c.T, c.blue.broker.SetAlarm(true))
	defer func() { rig.Check(c.T, c.blue.broker.SetAlarm(false)) }()
	d := c.start(staying + c.at(c.address.Addr))
	c.handler.AwaitAccepted("before")
	c.start(c.at(c.green.broker.Addr))
	c.blue.proxy.CutNamed("consumers")
	c.awaitDials(3)
	lacks(c.T, d.AwaitOK().Output.String(), "another cluster")
	c.switchToGreen()
	d.AwaitState(c.q, health.Moving)

	out, status := c.check(c.at(c.blue.proxy.Addr, c.green.proxy.Addr), "--connect")
	equal(c.T, "exit status", status, 1)
	contains(c.T, out, "different clusters")
}

func (c *twoClusters) checkRefusesBoth() {
	c.needsAQueue(readsNoMessage)
	down := rig.Loopback(rig.FreePort())
	requireCheck := func(config string, want int, addresses ...string) string {
		c.Helper()
		out, status := c.check(config+c.at(addresses...), "--connect")
		if status != want || strings.Contains(out, "different clusters") != (want == 1) {
			c.Fatalf("check of %v exits with %d:\n%s", addresses, status, out)
		}
		return out
	}
	c.logInFor("")
	lacks(c.T, requireCheck("", 1, down, c.blue.proxy.Addr, c.blue.broker.Addr, c.green.proxy.Addr), "secret")
	requireCheck("", 0, c.blue.proxy.Addr, down, c.blue.broker.Addr)

	c.logInWith("^$", "^$", "^"+c.q+"$")
	for _, site := range c.sites() {
		site.Declare(c.q, c.sourceArguments(nil))
	}
	contains(c.T, requireCheck(queue(readOnlyQueue), 0, c.blue.proxy.Addr, c.green.proxy.Addr), "cannot be shown to lead to the same cluster")
	rig.Must(c.blue.Channel().Consume(c.q, "", false, false, false, false, nil))(c.T)
	requireCheck(queue(readOnlyQueue), 1, c.blue.proxy.Addr, c.green.proxy.Addr)
	requireCheck(queue(readOnlyQueue), 0, c.blue.proxy.Addr, c.blue.broker.Addr)
}

// movesRetriesAndDeadLetters takes the steps of docs/guide/moving-clusters.md.
func (c *twoClusters) movesRetriesAndDeadLetters() {
	config := queue("retry: {delays: [1h]}")
	c.green.Declare(c.q, c.sourceArguments(nil))
	d := c.start(config + c.at(c.address.Addr))
	c.handler.Answer(func(r *rig.Request) int { return map[string]int{"retried": 500, "dead": 422}[r.Body] })
	c.blue.Send(c.q, "retried", "dead")
	c.blue.AwaitDepth(c.q+".retry.1h", 1)
	c.blue.AwaitDepth(c.q+".dead", 1)
	c.handler.Always(200)
	c.requireMoveToGreen(d)
	contains(c.T, d.Output.String(), "1 in wait queues ("+c.q+" 1), 1 in dead queues")

	old := c.start(config + c.at(c.blue.broker.Addr))
	old.AwaitQueue(c.q, "counting the retry", func(q *health.QueueReport) bool { return q.Waiting != nil && *q.Waiting == 1 })
	retry := c.blue.Take(c.q + ".retry.1h") // its hour is over
	c.blue.Publish(c.workQueue(), amqp.Publishing{Headers: retry.Headers, Body: retry.Body})
	c.handler.AwaitAccepted("retried")
	equal(c.T, "attempts", c.attempts("retried"), "1 2")

	out, status := old.CLI("dead", "export", c.q)
	equal(c.T, "the export's exit status", status, 0)
	letters := filepath.Join(c.TempDir(), "letters.jsonl")
	rig.Check(c.T, os.WriteFile(letters, []byte(regexp.MustCompile(`(?m)^\{.*\n`).FindString(out)), 0o600))
	_, status = d.CLI("dead", "import", c.q, letters, "--keep-dead")
	equal(c.T, "the import's exit status", status, 0)
	summary, _ := d.CLI("dead", "summary", c.q)
	contains(c.T, summary, "422")
	equal(c.T, "the letter on green", string(c.green.Take(c.q+".dead").Body), "dead")
}
