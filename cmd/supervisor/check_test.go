package main

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/rig"
)

const sharedHandler = "defaults: {handler: {url: 'http://ann:hunter2@app/events'}}\n"

func TestCheckShowsWhatWouldBeDeclared(t *testing.T) {
	inTempDir(t)
	writeFile(t, "app.yaml", sharedHandler+`exchanges: [{name: shop}]
queues: [{name: orders, type: quorum, retry: {delays: [1m]}, bindings: [{exchange: shop, routing_key: "order.#"}], handler: {timeout: 30s}}]`)
	got := supervisor("check -c app.yaml")
	got.expectSuccess(t, `exchange shop: topic, durable true
queue orders {"x-queue-type":"quorum"}
  posts to http://app/events, concurrency 8, prefetch 32
  bound to shop by "order.#"
  queue orders.retry.1m {`, "  queue orders.dead {", `
Permissions, for rabbitmqctl set_permissions:
  configure '^(orders|orders\.dead|orders\.retry\..+|shop|supervisor\.pauses)$'
  write     '^(amq\.default|orders)$'
  read      '^(`, `warning: queue "orders": handler.timeout (30s) outlasts`, "Policies were not checked", "The config is valid.\n")
	expect.Lacks(t, got.out, "hunter2", "Virtual host")
}

func TestCheckShowsTheLanesOfAFairQueue(t *testing.T) {
	inTempDir(t)
	writeFile(t, "app.yaml", sharedHandler+"queues: [{name: q, fair_by: 'body:tenant'}]")
	supervisor("check -c app.yaml").expectSuccess(t, "  queues q.set-aside.1 to .8 {", `q\.set-aside\.8|`)
}

func TestCheckShowsAGroupAndAFilterAsTheyWereRead(t *testing.T) {
	inTempDir(t)
	writeFile(t, "app.yaml", sharedHandler+"queues: [{name: q, type: stream, stream: {group: g, start: 24h}, filter: {'body:tier': [gold, 1.0]}}]")
	supervisor("check -c app.yaml").expectSuccess(t, "read by the group g, which starts at 24h", `unless its body:tier is among ["gold" "1.0"]`)
}

func TestCheckListsEveryProblemOfAnInvalidConfig(t *testing.T) {
	inTempDir(t)
	writeFile(t, "app.yaml", "queues: [{name: q, concurency: 2}]")
	got := supervisor("check -c app.yaml")
	got.expectFailure(t, exitUsage, "cannot use app.yaml:\n  queues[0].concurency: is not a key", "\n  queues[0].handler.url: is required")
	expect.Equal(t, got.out, "")
}

func TestCheckPutsEachExchangeWhereAQueueIsBoundToIt(t *testing.T) {
	inTempDir(t)
	writeFile(t, "app.yaml", sharedHandler+`exchanges: [{name: spare}, {name: both}, {name: own}]
queues:
- {name: q, vhost: a, bindings: [{exchange: own}, {exchange: both}]}
- {name: q, vhost: b, bindings: [{exchange: both}]}
- {name: theirs, vhost: b, declare: false, bindings: [{exchange: spare}]}`)
	supervisor("check -c app.yaml").expectSuccess(t,
		"Virtual host \"a\":\nexchange both: topic, durable true\nexchange own: topic, durable true\nqueue q@a",
		"Virtual host \"b\":\nexchange both: topic, durable true\nqueue q@b",
		"Virtual host \"/\":\nexchange spare: topic, durable true\n\nPermissions, for rabbitmqctl set_permissions -p '/':")
}

func TestCheckJudgesByTheDefinitionsOfEachVirtualHost(t *testing.T) {
	inTempDir(t)
	writeFile(t, "app.yaml", sharedHandler+"queues: [{name: q}, {name: q, vhost: shop}]")
	const both = `"vhosts":[{"name":"/"},{"name":"shop"}]`
	const ttl = `"name":"ttl","pattern":".*","apply-to":"queues","definition":{"message-ttl":5}`
	for _, c := range []struct {
		export string
		status int
		want   string
	}{
		{both + `,"policies":[{"vhost":"other",` + ttl + `}]`, 0, ""},
		{both + `,"policies":[{"vhost":"shop",` + ttl + `}]`, exitFailed, `virtual host "shop": messages can be lost`},
		{both + `,"queues":[{"vhost":"/","name":"q","arguments":{"x-queue-type":"stream"}}]`, exitFailed, `virtual host "/": queue "q": `},
		{both + `,"parameters":[{"vhost":"shop","component":"vhost-limits","value":{"max-queues":2}}]`, exitFailed, `"shop": the config needs 5 more queues`},
		{`"vhosts":[{"name":"/"}]`, exitFailed, `it lacks the virtual host "shop"`},
		{`"vhosts":[{"name":"other"}]`, exitUsage, `it lacks the virtual host "/"`},
		{`"queues":5`, exitUsage, "it is not the JSON"},
	} {
		writeFile(t, "export.json", `{"rabbit_version":"4.2.5",`+c.export+"}")
		got := supervisor("check -c app.yaml --definitions export.json")
		got.expectFailure(t, c.status, c.want)
		expect.Equal(t, strings.Count(got.errOut, "\n"), min(c.status, 1))
		expect.Equal(t, strings.Contains(got.out, "The config is valid."), c.status == 0)
	}
}

func TestCheckConnectReportsBothABrokerAndAnAPIThatAreAway(t *testing.T) {
	inTempDir(t)
	startDaemon(t, answer(503))
	broker := fmt.Sprintf("broker: {urls: ['amqp://app:hunter2@%s'], management: {url: 'http://rabbit.test'}}\n", rig.Loopback(rig.FreePort()))
	writeFile(t, "app.yaml", broker+sharedHandler+"queues: [{name: q}]")
	got := supervisor("check -c app.yaml --connect")
	got.expectFailure(t, exitFailed, "cannot connect to the broker", "cannot read the management API", "answers 503")
	expect.Lacks(t, got.out+got.errOut, "hunter2")
}

// vhostsOf place the queues of a large config.
var vhostsOf = map[string]func(i int) string{
	"a virtual host each": func(i int) string { return fmt.Sprint("v", i) },
	"one virtual host":    func(int) string { return "/" },
}

const checkLargeConfig = "check -c app.yaml --definitions export.json"

// writeLargeConfig gives each queue its own exchange, and its own binding on a dead-letter exchange.
func writeLargeConfig(t testing.TB, size int, vhostOf func(int) string) {
	var exchanges, queues, theirExchanges, theirQueues, theirBindings []string
	for i := range size {
		vhost := vhostOf(i)
		exchanges = append(exchanges, fmt.Sprintf("{name: e%d}", i))
		queues = append(queues, fmt.Sprintf(
			"{name: q%d, vhost: %s, bindings: [{exchange: e%[1]d, routing_key: k%[1]d}], arguments: {x-dead-letter-exchange: dlx}}", i, vhost))
		theirExchanges = append(theirExchanges, fmt.Sprintf(`{"vhost":%q,"name":"dlx","type":"topic"}`, vhost))
		theirQueues = append(theirQueues, fmt.Sprintf(`{"vhost":%q,"name":"d%d"}`, vhost, i))
		theirBindings = append(theirBindings, fmt.Sprintf(`{"vhost":%q,"source":"dlx","destination":"d%d","routing_key":"k%[2]d"}`, vhost, i))
	}
	list := func(items []string) string { return "[" + strings.Join(items, ",\n  ") + "]" }
	writeFile(t, "app.yaml", sharedHandler+"exchanges: "+list(exchanges)+"\nqueues: "+list(queues))
	writeFile(t, "export.json", `{"exchanges":`+list(theirExchanges)+`,"queues":`+list(theirQueues)+`,"bindings":`+list(theirBindings)+"}")
}

// Allocations stand in for work here. A pass that allocates nothing shows only in BenchmarkCheck.
func TestCheckAllocatesInProportionToTheConfig(t *testing.T) {
	inTempDir(t)
	for name, vhostOf := range vhostsOf {
		perQueue := func(size int) uint64 {
			writeLargeConfig(t, size, vhostOf)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			supervisor(checkLargeConfig).expectSuccess(t)
			runtime.ReadMemStats(&after)
			return (after.Mallocs - before.Mallocs) / uint64(size)
		}
		small, large := perQueue(50), perQueue(500)
		if large > small*11/10 {
			t.Errorf("with %s, a queue takes %d allocations among 50, and %d among 500", name, small, large)
		}
	}
}

func BenchmarkCheck(b *testing.B) {
	for name, vhostOf := range vhostsOf {
		for _, size := range []int{400, 4000} {
			b.Run(fmt.Sprint(name, "/", size), func(b *testing.B) {
				inTempDir(b)
				writeLargeConfig(b, size, vhostOf)
				for b.Loop() {
					if got := supervisor(checkLargeConfig); got.status != 0 {
						b.Fatal(got.errOut)
					}
				}
				b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*size), "µs/queue")
			})
		}
	}
}
