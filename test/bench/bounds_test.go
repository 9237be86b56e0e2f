//go:build long && linux

package bench

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/test/rig"
)

func manyQueues(broker, defaults string, count int) string {
	var yaml strings.Builder
	fmt.Fprintf(&yaml, "broker: {urls: [%q]}\nexchanges: [{name: many}]\ndefaults: {%s}\nqueues:\n", broker, defaults)
	for i := range count {
		fmt.Fprintf(&yaml, "  - {name: many%d, bindings: [{exchange: many, routing_key: k%[1]d}]}\n", i)
	}
	return yaml.String()
}

// startMany waits however long the broker takes to make the queues, two for each.
func startMany(b *testing.B, broker string, count int) *rig.Daemon {
	d := suite.Binary.Start(b, rig.WriteConfig(b, manyQueues(broker, "type: classic, handler: {url: 'http://127.0.0.1:1'}", count)))
	rig.Poll(10*rig.Patience, func() bool {
		time.Sleep(500 * time.Millisecond)
		return d.Status("/readyz") == 200
	})
	return d.AwaitOK()
}

func BenchmarkIdle(b *testing.B) {
	d := startMany(b, suite.Broker.URL(), 100)
	const period = time.Minute // two rounds of reconciling
	before := cpuTime(b, d.Process)
	time.Sleep(period)
	fmt.Printf("\n100 idle queues: %.2f%% of a core, peak %.0f MiB\n", 100*(cpuTime(b, d.Process)-before).Seconds()/period.Seconds(), peakMiB(b, d.Process))
}

func BenchmarkMemory(b *testing.B) {
	for _, w := range []workload{{"1000 of 1 KiB", "classic", 1000, 1 << 10, 0}, {"1000000 of 1 KiB", "classic", 1_000_000, 1 << 10, 0}} {
		memory(b, w, 32)
	}
	for _, prefetch := range []int{4, 16} {
		memory(b, workload{"64 of 16 MiB", "classic", 64, 16 << 20, 200 * time.Millisecond}, prefetch)
	}
}

func memory(b *testing.B, w workload, prefetch int) {
	client := rig.NewClient(b, suite.Broker.URL())
	fill(client, w.kind, w.count, w.size)
	defer client.Delete(queue)
	handler := newSink(w.count, w.delay)
	defer handler.Close()
	s := setup{queue: queue, handler: handler.URL, concurrency: config.Concurrency(min(prefetch/2, 8)), prefetch: prefetch}
	d := suite.Binary.Start(b, rig.WriteConfig(b, s.yaml(1)))
	defer d.Kill()
	handler.await(b, d.Process)
	fmt.Printf("\na backlog of %s, prefetch %d: peak %.0f MiB\n", w.name, prefetch, peakMiB(b, d.Process))
}

// BenchmarkRecovery times each fault to the next accepted message, at default settings.
func BenchmarkRecovery(b *testing.B) {
	const name = "recovery"
	client, proxy, handler := rig.NewClient(b, suite.Broker.URL()), rig.NewProxy(b, suite.Broker.Addr), rig.NewHandler(b)
	d := suite.Binary.Start(b, rig.WriteConfig(b, fmt.Sprintf(
		"broker: {urls: [%q]}\nexchanges: [{name: %s}]\nqueues: [{name: %[2]s, type: quorum, bindings: [{exchange: %[2]s}], handler: {url: %q}}]",
		proxy.URL(), name, handler.URL())))
	send := func() bool { return client.Route(name, "", amqp.Publishing{}) }
	fmt.Println("\n| fault | runs | median, s | longest, s |")
	for _, f := range []struct {
		name   string
		runs   int
		strike func()
	}{
		{"connection cut", 5, proxy.Cut},
		{"consumer lost", 5, func() { proxy.LoseConsumers(name) }},
		{"queue deleted", 5, func() { client.Delete(name) }},
		{"binding deleted", 2, func() { client.Do(func(ch *amqp.Channel) error { return ch.QueueUnbind(name, "", name, nil) }) }},
		{"broker restarted, from its first connection", 3, func() { rig.Check(b, suite.Broker.Restart()) }},
		{"handler down for 40 s, from its return", 1, func() {
			handler.Stop()
			send()
			time.Sleep(40 * time.Second)
			handler.Start()
		}},
		{"link frozen", 3, proxy.Freeze},
	} {
		var took []float64
		for range f.runs {
			d.AwaitOK()
			client.AwaitConsumers(name, 1)
			time.Sleep(5*time.Second + rand.N(2*time.Second)) // past any back-off, and anywhere between two probes
			f.strike()
			began, before := time.Now(), len(handler.Accepted())
			rig.Await(b, "recovery from "+f.name, func() bool {
				send()
				return len(handler.Accepted()) > before
			})
			took = append(took, time.Since(began).Seconds())
		}
		fmt.Printf("| %s | %d | %.2f | %.2f |\n", f.name, f.runs, median(took), slices.Max(took))
	}
}

// BenchmarkManyQueues comes last, since it leaves the broker with 2,000 queues.
func BenchmarkManyQueues(b *testing.B) {
	for _, count := range []int{100, 1000} {
		proxy := rig.NewProxy(b, suite.Broker.Addr)
		d := startMany(b, proxy.URL(), count)
		var took, cpu []float64
		for round := range 3 {
			time.Sleep(6 * time.Second) // past any back-off
			began, before := time.Now(), cpuTime(b, d.Process)
			proxy.Cut()
			rig.Await(b, "every consumer", func() bool { return len(proxy.QueueTags()) >= count*(round+2) })
			took, cpu = append(took, time.Since(began).Seconds()), append(cpu, (cpuTime(b, d.Process)-before).Seconds())
			d.AwaitOK()
		}
		fmt.Printf("\n%d queues: all consuming %.2f s after a cut, for %.2f s of CPU; %d channels on %d connections; peak %.0f MiB\n",
			count, median(took), median(cpu), countOnBroker(b, suite.Broker, "list_channels"), len(proxy.Connections()), peakMiB(b, d.Process))
		d.Kill()
	}
}
