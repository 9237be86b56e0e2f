//go:build long && linux

package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"amqp-supervisor/test/rig"
)

// BenchmarkNarrowLink drains quorum queues at default settings, and times that from the start of the process.
func BenchmarkNarrowLink(b *testing.B) {
	fmt.Println("\n| Mbit/s | queues | messages | the link's own time, s | drained after, s | ratio | reconnects |")
	for _, link := range []struct{ megabits, queues, count, size int }{
		{2, 1, 40, 1_000_000},
		{10, 1, 50, 2_000_000},
		{100, 1, 200, 2_000_000},
		{100, 4, 50, 2_000_000},
	} {
		client := rig.NewClient(b, suite.Broker.URL())
		var entries []string
		for i := range link.queues {
			name := fmt.Sprint("narrow", i)
			fillWith(client, name, "quorum", nil)
			for range link.count {
				client.Publish(name, newMessage(link.size, "{"))
			}
			entries = append(entries, "{name: "+name+", declare: false}")
		}
		messages := link.queues * link.count
		handler := newSink(messages, 0)
		proxy := rig.NewProxy(b, suite.Broker.Addr)
		proxy.Narrow(int64(link.megabits) * rig.Megabit)
		config := fmt.Sprintf("broker: {urls: [%q]}\ndefaults: {handler: {url: %q}}\nqueues: [%s]", proxy.URL(), handler.URL, strings.Join(entries, ", "))

		began := time.Now()
		d := suite.Binary.Start(b, rig.WriteConfig(b, config))
		handler.await(b, d.Process)
		took := time.Since(began).Seconds()
		own := float64(messages*link.size) * 8 / float64(link.megabits*rig.Megabit)
		fmt.Printf("| %d | %d | %d of %d MB | %.0f | %.1f | %.2f | %d |\n",
			link.megabits, link.queues, messages, link.size/1_000_000, own, took, took/own, d.Overview().Broker.Reconnects)
		d.Stop()
		handler.Close()
	}
}
