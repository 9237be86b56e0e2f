//go:build long && linux

package bench

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// estate is one build with many queues at default settings, on a broker of its own that was empty.
type estate struct {
	broker *rig.Broker
	daemon *rig.Daemon
	count  int
	began  time.Time
}

func startEstate(b *testing.B, binary rig.Binary, count int) estate {
	broker := rig.Must(rig.StartBroker(rig.BrokerOptions{}))(b)
	b.Cleanup(broker.Close)
	handler := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadRequest) }))
	b.Cleanup(handler.Close)
	path := rig.WriteConfig(b, manyQueues(broker.URL(), fmt.Sprintf("handler: {url: %q}", handler.URL), count))
	began := time.Now()
	return estate{broker, binary.Start(b, path), count, began}
}

// awaitAll asks seldom, since a report on every queue is work for the daemon.
func (e estate) awaitAll(b *testing.B, what string, pass func(health.QueueReport) bool) {
	b.Helper()
	if !rig.Poll(10*rig.Patience, func() bool {
		time.Sleep(500 * time.Millisecond)
		queues := e.daemon.Overview().Queues
		return len(queues) == e.count && !slices.ContainsFunc(queues, func(q health.QueueReport) bool { return !pass(q) })
	}) {
		b.Fatalf("not every queue is %s", what)
	}
}

func (e estate) awaitConsuming(b *testing.B) {
	b.Helper()
	e.awaitAll(b, "consuming", func(q health.QueueReport) bool { return q.State == health.Idle })
}

func (e estate) cpuTimes(b *testing.B) (daemon, broker time.Duration) {
	return cpuTime(b, e.daemon.Process), cpuTime(b, e.broker.Process)
}

func countOnBroker(b *testing.B, broker *rig.Broker, command string) int {
	return strings.Count(rig.Must(broker.Run("rabbitmqctl", command, "--no-table-headers"))(b), "\n")
}

// BenchmarkEstateStart has a target of 30 s.
func BenchmarkEstateStart(b *testing.B) {
	e := startEstate(b, suite.Binary, 2000)
	e.awaitConsuming(b)
	took := time.Since(e.began)
	daemon, broker := e.cpuTimes(b)
	fmt.Printf("\n%d queues on an empty broker: all consuming after %.1f s, for %.1f s of the daemon's CPU and %.1f s of the broker's, its boot included\n",
		e.count, took.Seconds(), daemon.Seconds(), broker.Seconds())
	time.Sleep(20 * time.Second) // the search for wait queues comes after the start
	daemon, broker = e.cpuTimes(b)
	fmt.Printf("20 s later: %.1f s and %.1f s of CPU, peaks of %.0f and %.0f MiB; the broker has %d queues and %d consumers\n",
		daemon.Seconds(), broker.Seconds(), peakMiB(b, e.daemon.Process), peakMiB(b, e.broker.Process),
		countOnBroker(b, e.broker, "list_queues"), countOnBroker(b, e.broker, "list_consumers"))
}

// BenchmarkEstateAtRest runs this build beside the first release. Its target is half of that one's CPU, for the daemon and for the broker.
func BenchmarkEstateAtRest(b *testing.B) {
	const period = 90 * time.Second // three rounds of reconciling, and one of refreshing the consumers
	release := rig.Releases[0]
	builds := []build{{release.String(), rig.Must(release.Build(b.TempDir()))(b)}, thisBuild()}
	estates := make([]estate, len(builds))
	for i, v := range builds {
		e := startEstate(b, v.binary, 500)
		e.awaitConsuming(b)
		client := rig.NewClient(b, e.broker.URL())
		for _, q := range e.daemon.Overview().Queues {
			client.Send(q.Name, "bad")
		}
		e.awaitAll(b, "left with a dead letter", func(q health.QueueReport) bool { return q.Dead != nil && *q.Dead == 1 })
		estates[i] = e
	}
	time.Sleep(30 * time.Second) // until the brokers have finished with the new queues

	daemons, brokers := make([]time.Duration, len(builds)), make([]time.Duration, len(builds))
	for i, e := range estates {
		daemons[i], brokers[i] = e.cpuTimes(b)
	}
	time.Sleep(period)
	fmt.Printf("\n| %d idle queues with a dead letter each | daemon, %% of a core | × release | broker, %% of a core | × release | broker's peak MiB |\n", estates[0].count)
	for i, e := range estates {
		daemon, broker := e.cpuTimes(b)
		daemons[i], brokers[i] = daemon-daemons[i], broker-brokers[i]
		fmt.Printf("| %s | %.2f | %.2f | %.2f | %.2f | %.0f |\n", builds[i].name,
			100*daemons[i].Seconds()/period.Seconds(), daemons[i].Seconds()/daemons[0].Seconds(),
			100*brokers[i].Seconds()/period.Seconds(), brokers[i].Seconds()/brokers[0].Seconds(), peakMiB(b, e.broker.Process))
	}
}
