//go:build long && linux

package bench

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/rig"
)

// squeeze is a way for large messages to meet a process that is limited to 512 MiB.
type squeeze struct {
	name, format string
	afterSmall   bool // each queue begins with a small message, so the large ones meet its full prefetch
	env          []string
}

// BenchmarkMemoryLimit has 20 queues of 16 MiB messages, whose handler is down for 40 s and then up,
// beside a queue of small messages whose handler works.
func BenchmarkMemoryLimit(b *testing.B) {
	fmt.Println("\n| 20 queues of 16 MiB messages | peak, MiB | most parked, MiB | drained in, s | small messages | their longest wait, s |")
	for _, s := range []squeeze{
		{name: "raw", format: "raw"},
		{name: "JSON", format: "json"},
		{name: "JSON, after a small message", format: "json", afterSmall: true},
		{name: "JSON, with no folder to park in", format: "json", env: []string{"TMPDIR=/nonexistent"}},
	} {
		s.run(b)
	}
}

func (s squeeze) run(b *testing.B) {
	const queues, each = 20, 6
	client, small := rig.NewClient(b, suite.Broker.URL()), rig.NewHandler(b)
	var up atomic.Bool
	var accepted atomic.Int64
	large := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if size, _ := io.Copy(io.Discard, r.Body); !up.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else if time.Sleep(100 * time.Millisecond); size >= 16<<20-1024 {
			accepted.Add(1)
		}
	}))
	defer large.Close()

	var yaml strings.Builder
	fmt.Fprintf(&yaml, "memory_limit: 512MiB\nbroker: {urls: [%q]}\ndefaults: {type: classic, handler: {url: %q, format: %s}}\nqueues:\n  - {name: small, handler: {url: %q, format: raw}}\n",
		suite.Broker.URL(), large.URL, s.format, small.URL())
	// The broker's own limit is 16 MiB, and a copy has to pass it too.
	backlog := slices.Repeat([]amqp.Publishing{{Body: make([]byte, 16<<20-1024), DeliveryMode: amqp.Persistent}}, each)
	if s.afterSmall {
		backlog = slices.Insert(backlog, 0, amqp.Publishing{})
	}
	for i := range queues {
		name := fmt.Sprint("large", i)
		fillWith(client, name, "classic", backlog)
		defer client.Delete(name)
		fmt.Fprintf(&yaml, "  - name: %s\n", name)
	}
	d := suite.Binary.Start(b, rig.WriteConfig(b, yaml.String()), s.env...)
	defer d.Kill()
	d.AwaitStatus("/readyz", http.StatusOK)

	var longest time.Duration
	var parked float64
	upAt, sent := time.Now().Add(40*time.Second), 0
	for ; accepted.Load() < queues*each; sent++ {
		if time.Since(upAt) > 5*rig.Patience {
			b.Fatalf("only %d large messages arrived:\n%s", accepted.Load(), d.Output.Tail())
		}
		up.Store(time.Now().After(upAt))
		began := time.Now()
		client.Send("small", fmt.Sprint(sent))
		small.AwaitAccepted(fmt.Sprint(sent))
		longest, parked = max(longest, time.Since(began)), max(parked, d.Metric("supervisor_memory_parked_bytes"))
		time.Sleep(100 * time.Millisecond)
	}
	fmt.Printf("| %s | %.0f | %.0f | %.0f | %d | %.2f |\n", s.name, peakMiB(b, d.Process), parked/(1<<20), time.Since(upAt).Seconds(), sent, longest.Seconds())
}
