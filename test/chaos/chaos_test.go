// Package chaos draws faults at random under load, and then balances the books.
//
// CHAOS_SEED, CHAOS_MESSAGES and CHAOS_FAULTS size a run. The seed fixes the faults and their
// order, though not what is in flight when each strikes.
package chaos

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

var suite rig.Suite

// A wait queue tries an unconfirmed message again after three minutes unless told otherwise.
var brokerOptions = rig.BrokerOptions{Management: true, Advanced: "{dead_letter_worker_publisher_confirm_timeout, 3000}"}

func TestMain(m *testing.M) { suite.Run(m, brokerOptions) }

const user = "replicas"

const config = `
broker: {urls: [%[1]q], username: ` + user + `, password: secret, heartbeat: 2s, max_connections: 2}
health: {probe_interval: 500ms, stall_after: 3s, fail_after: 10s, reconcile_interval: 2s}
shutdown_timeout: 3s
exchanges: [{name: load, type: direct}]
publish: [{name: %[3]sload, exchange: load, token: ` + publishToken + `}]
defaults:
  retry: {delays: [100ms, 300ms], max_attempts: 3}
  handler: {url: %[2]q, timeout: 1s}
queues:
  - {name: %[3]squorum, type: quorum, concurrency: 16, bindings: [{exchange: load, routing_key: to.%[3]squorum}]}
  - {name: %[3]splain, concurrency: 16, bindings: [{exchange: load, routing_key: to.%[3]splain}]}
  - {name: %[3]sbatched, type: quorum, batch: {size: 20}, concurrency: 2, bindings: [{exchange: load, routing_key: to.%[3]sbatched}]}
  - {name: %[3]sordered, type: classic, order_by: "header:key", concurrency: 16, single_active_consumer: true, bindings: [{exchange: load, routing_key: to.%[3]sordered}]}
  - {name: %[3]sfair, type: quorum, fair_by: "header:tenant", per_key: {rate_limit: 150}, prefetch: 32, bindings: [{exchange: load, routing_key: to.%[3]sfair}]}
  - {name: %[3]sstream, type: stream, stream: {group: g}, side_prefix: %[3]sstream, concurrency: 16, bindings: [{exchange: load, routing_key: to.%[3]sstream}]}
  - {name: %[3]stheirs, declare: false, dead_letter: reject, concurrency: 16}
`

// run is two replicas under load. The first is never restarted, so that a leak has time to show.
type run struct {
	*load
	theirs   string // the queue that someone else has made
	fair     string
	target   string
	stream   string
	random   *rand.Rand
	client   *rig.Client
	binary   rig.Binary
	proxies  [2]*rig.Proxy
	replicas [2]*rig.Daemon
	routes   [2]atomic.Pointer[string] // the replicas' URLs; nil while one is being restarted

	newDelays int
}

var runs atomic.Int64

func newRun(t *testing.T, binary rig.Binary, seed int, delay time.Duration) *run {
	prefix := fmt.Sprintf("run%d.", runs.Add(1)) // an earlier run may have left messages behind
	r := &run{random: rand.New(rand.NewPCG(uint64(seed), 0)), client: rig.NewClient(t, suite.Broker.URL()), binary: binary}
	r.theirs = prefix + "theirs"
	r.fair = prefix + "fair"
	r.target = prefix + "load"
	r.stream = prefix + "stream"
	setQueuePolicy(t, roomyPolicy)
	r.makeExistingQueues(t, prefix)
	suite.Broker.AddUser(t, "/", user, "secret", ".*", ".*", ".*")
	r.load = newLoad(t, []string{suite.Broker.URL()}, delay, prefix+"quorum", prefix+"plain", prefix+"batched", prefix+"ordered", r.fair, r.theirs, r.stream)
	// Only the first replica can see policies, and has a memory limit.
	for i, env := range [][]string{{"SUPERVISOR_BROKER__MANAGEMENT__URL=" + suite.Broker.ManagementURL(), "SUPERVISOR_MEMORY_LIMIT=64MiB"}, nil} {
		r.proxies[i] = rig.NewProxy(t, suite.Broker.Addr)
		r.replicas[i] = binary.Start(t, rig.WriteConfig(t, fmt.Sprintf(config, r.proxies[i].URL(), r.handler.URL, prefix)), env...).AwaitOK()
		r.routes[i].Store(&r.replicas[i].URL)
	}
	return r
}

// makeExistingQueues leaves a dead queue of format 1, and someone's quorum queue whose dead-letter exchange routes by key.
func (r *run) makeExistingQueues(t *testing.T, prefix string) {
	r.client.Declare(prefix+"plain.dead", amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int64(math.MaxInt32)})
	r.client.Declare(r.theirs, amqp.Table{
		"x-queue-type": "quorum", "x-dead-letter-exchange": "their-dlx", "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish",
	})
	r.client.Declare(r.theirs+".dead", amqp.Table{"x-queue-type": "quorum"})
	for name, queue := range map[string]string{exchange: r.theirs, "their-dlx": r.theirs + ".dead"} {
		r.client.Do(func(ch *amqp.Channel) error {
			rig.Check(t, ch.ExchangeDeclare(name, "direct", true, false, false, false, nil))
			return ch.QueueBind(queue, routingKey(r.theirs), name, false, nil)
		})
	}
}

// draw has every kind of fault once, and fills up by weight.
func (r *run) draw(count int) []fault {
	var urn []fault
	for _, f := range faults {
		for range f.weight {
			urn = append(urn, f)
		}
	}
	drawn := append([]fault{}, faults...)
	for len(drawn) < count {
		drawn = append(drawn, urn[r.random.IntN(len(urn))])
	}
	r.random.Shuffle(len(drawn), func(i, j int) { drawn[i], drawn[j] = drawn[j], drawn[i] })
	return drawn
}

// play strikes while each share of the messages is on its way. It does not wait for recovery,
// so faults overlap, unless the backlog has grown to several shares.
func (r *run) play(messages int, drawn []fault) {
	share := messages / len(drawn)
	for i, f := range drawn {
		rig.Await(r.t, "progress before "+f.name, func() bool {
			confirmed, _, unseen := r.counts()
			return int(r.allowed.Load())-confirmed+unseen <= 3*share
		})
		_, before, _ := r.counts()
		r.allowed.Add(int64(messages*(i+1)/len(drawn) - messages*i/len(drawn)))
		part := 1 + r.random.IntN(share/2)
		rig.Await(r.t, "delivery before "+f.name, func() bool {
			_, accepted, _ := r.counts()
			return accepted >= before+part
		})
		f.strike(r)
	}
}

// The baseline is from before the first message. Bounded caches fill after it, and maps and Go's records of
// goroutines keep their largest size. This many MiB of heap goal allow for that: a million messages take about 6.
const keptHeapGoal = 8

type footprint struct{ goroutines, files, heapGoal float64 }

// footprint scrapes until that has made garbage for three collections, after which the heap
// goal is twice the live heap. It takes medians, since a scrape or a probe has goroutines too.
func (r *run) footprint() footprint {
	d := r.replicas[0]
	const collections = "go_gc_duration_seconds_count"
	var goroutines, files []float64
	for until := d.Metric(collections) + 3; d.Metric(collections) < until || len(files) < 9; {
		goroutines, files = append(goroutines, d.Metric("go_goroutines")), append(files, d.Metric("process_open_fds"))
	}
	slices.Sort(goroutines)
	slices.Sort(files)
	return footprint{goroutines[len(files)/2], files[len(files)/2], d.Metric("go_memstats_next_gc_bytes") / (1 << 20)}
}

func setting(t *testing.T, name, fallback string) int {
	return rig.Must(strconv.Atoi(cmp.Or(os.Getenv(name), fallback)))(t)
}

func TestChaos(t *testing.T) {
	seed := setting(t, "CHAOS_SEED", "1")
	r := newRun(t, suite.Binary, seed, time.Millisecond)
	rig.Await(t, "the publishing connections", func() bool { return len(r.proxies[0].Connections()) == 4 })
	baseline := r.footprint()
	drawn := r.draw(setting(t, "CHAOS_FAULTS", "21"))
	overHTTP := r.startHTTPLoad()
	r.play(setting(t, "CHAOS_MESSAGES", "20000"), drawn)
	b := r.settle(r.client, rig.Patience)
	kinds := map[string]int{}
	for _, f := range drawn {
		kinds[f.name]++
	}
	t.Logf("seed %d, %d faults: %v", seed, len(drawn), kinds)
	t.Logf("confirmed %d, lost %d, dead %d, repeats %d, longest stop %s", b.confirmed, b.lost, b.dead, b.repeats, r.takeLongestStop())
	if b.lost > 0 {
		t.Fatalf("%d messages are lost, by queue: %v", b.lost, r.lostByQueue())
	}
	overHTTP.settle()
	r.client.AwaitDepth(r.fair+".set-aside.1", 0) // which also shows that there was a flood
	for _, queue := range r.queues {
		if queue != r.stream { // the broker counts no consumers of a stream
			r.client.AwaitConsumers(queue, len(r.replicas))
		}
	}
	r.client.AwaitConsumers(r.stream+".due", 1)
	for _, replica := range r.replicas {
		if totals := replica.Queue(r.stream).Stream.StreamTotals; totals.Missed != (health.Missed{}) || totals.MadeAnew > 0 {
			t.Errorf("a false alarm about the stream: %+v", totals)
		}
	}
	var last footprint
	atBaseline := rig.Poll(2*rig.Patience, func() bool {
		last = r.footprint()
		return last.goroutines <= baseline.goroutines && last.files <= baseline.files && last.heapGoal <= baseline.heapGoal+keptHeapGoal
	})
	t.Logf("goroutines, open files and heap goal in MiB: %.1f before, %.1f after", baseline, last)
	if !atBaseline {
		t.Error("the replica that lived through it all is not back at its baseline")
	}
	// A replica whose last messages failed is failing until it has one accepted.
	rig.Await(t, "both replicas to be ok", func() bool {
		r.allowed.Add(int64(len(r.queues) * len(r.replicas)))
		return r.replicas[0].Status("/healthz?strict=true") == 200 && r.replicas[1].Status("/healthz?strict=true") == 200
	})
}

func TestCheckerCatchesABuildThatAcksEarly(t *testing.T) {
	overlay := rig.Overlay(t,
		rig.Edit{File: "internal/rabbit/queue/subscription.go", Old: "s.acker.Expect(raw.DeliveryTag)", New: "_ = s.channel.Ack(raw.DeliveryTag, false)"},
		rig.Edit{File: "internal/rabbit/acker/acker.go", Old: "finish(tag uint64, how settlement) {", New: "finish(tag uint64, how settlement) {\nreturn"},
	)
	r := newRun(t, rig.Must(rig.Build(t.TempDir(), "-overlay", overlay))(t), 1, 200*time.Millisecond)
	r.play(2000, []fault{sigkill, sigkill})
	if b := r.settle(r.client, 2*time.Second); b.lost == 0 {
		t.Errorf("no loss was found: %+v", b)
	} else {
		t.Logf("found %d of %d messages lost", b.lost, b.confirmed)
	}
}
