//go:build long && linux

package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// startOn starts this build on the queue, with more keys. A stream is read by a new group.
func startOn(b *testing.B, kind, keys string, handler *sink) *rig.Daemon {
	if kind == "stream" {
		keys += fmt.Sprintf(", stream: {group: g%d}", time.Now().UnixNano())
	}
	return suite.Binary.Start(b, writeStreamConfig(b, kind, keys, handler))
}

func writeStreamConfig(b *testing.B, kind, keys string, handler *sink) string {
	return rig.WriteConfig(b, fmt.Sprintf("broker: {urls: [%q]}\nqueues: [{name: %s, type: %s, handler: {url: %q}, %s}]",
		suite.Broker.URL(), queue, kind, handler.URL, keys))
}

// BenchmarkStreamBacklog is BenchmarkBacklog's quorum queue beside a stream.
func BenchmarkStreamBacklog(b *testing.B) {
	const count = 40_000
	client := rig.NewClient(b, suite.Broker.URL())
	kinds := []string{"quorum", "stream"}
	results := inTurns(b, kinds, func(kind string) []float64 {
		fill(client, kind, count, 1<<10)
		handler := newSink(count, 0)
		defer handler.Close()
		d := startOn(b, kind, "concurrency: 64, prefetch: 255", handler)
		defer d.Kill()
		rate := handler.await(b, d.Process)
		return []float64{rate, float64(cpuTime(b, d.Process).Microseconds()) / count, peakMiB(b, d.Process)}
	})
	fmt.Println("\n| | messages a second | x quorum | CPU a message, µs | peak MiB |")
	for i, r := range results {
		fmt.Printf("| %s | %.0f | %.2f | %.1f | %.0f |\n", kinds[i], r[0], r[0]/results[0][0], r[1], r[2])
	}
}

// BenchmarkStreamLength reads a thousand messages of a short stream and of a long one, at a pace that leaves the rest waiting.
func BenchmarkStreamLength(b *testing.B) {
	client := rig.NewClient(b, suite.Broker.URL())
	fmt.Println("\n| messages in the stream | peak MiB |")
	for _, length := range []int{1000, 10_000_000} {
		fill(client, "stream", 0, 1<<10)
		native := suite.Broker.OpenNativeStream(b, queue)
		for range length / 1000 {
			native.PublishSubBatch(false, slices.Repeat([]string{`{"n":1}`}, 1000)...)
		}
		handler := newSink(1000, 50*time.Millisecond)
		d := startOn(b, "stream", "concurrency: 8", handler)
		handler.await(b, d.Process)
		fmt.Printf("| %d | %.0f |\n", length, peakMiB(b, d.Process))
		d.Kill()
		handler.Close()
	}
}

// BenchmarkStreamTakeover kills the replica that reads a backlog, and times the gap until the standby has a message accepted.
func BenchmarkStreamTakeover(b *testing.B) {
	const count, kills = 40_000, 10
	client := rig.NewClient(b, suite.Broker.URL())
	fill(client, "stream", 0, 1<<10)
	handler := newSink(count, 10*time.Millisecond)
	defer handler.Close()
	path := writeStreamConfig(b, "stream", "stream: {group: takeover}", handler)
	leader := suite.Binary.Start(b, path).AwaitOK()
	client.Publish(queue, slices.Repeat([]amqp.Publishing{newMessage(1<<10, "{")}, count)...)
	var gaps []time.Duration
	for range kills {
		standby := suite.Binary.Start(b, path)
		standby.AwaitState(queue, health.Standby)
		killed := time.Now()
		leader.Kill()
		standby.AwaitQueue(queue, "reading", func(q *health.QueueReport) bool { return q.Totals.Ack > 0 })
		gaps = append(gaps, time.Since(killed))
		leader = standby
	}
	leader.AwaitQueue(queue, "done", func(q *health.QueueReport) bool { return q.Stream.Position != nil && *q.Stream.Position == count })
	handler.mu.Lock()
	defer handler.mu.Unlock()
	fmt.Printf("\n%d takeovers: median %s, longest %s; %d repeats each\n", kills, median(gaps).Round(time.Millisecond),
		slices.Max(gaps).Round(time.Millisecond), (handler.count-count)/kills)
}
