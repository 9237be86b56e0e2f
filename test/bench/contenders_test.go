//go:build long && linux

package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"amqp-supervisor/test/rig"
)

const (
	queue       = "bench"
	concurrency = 64
	prefetch    = 255
)

// contender consumes the queue and posts to a handler.
type contender struct {
	name    string
	grouped bool // a request stands for many messages, so latency and slow handlers are another matter
	command func(handler string) *exec.Cmd
}

const supervisorConfig = `
broker: {urls: [%q]}
http: {listen: "127.0.0.1:0"}
queues: [{name: %s, declare: false, concurrency: %d, prefetch: %d, batch: {size: %d}, handler: {url: %q}}]
`

// Turning TLS on is what gives each copy a transport of its own; the URL stays plain.
const peerConfig = `
http: {enabled: false}
input:
  amqp_0_9: {urls: [%q], queue: %s, prefetch_count: %d}
output:
  broker:
    pattern: greedy
    copies: %d
    outputs:
      - http_client: {url: %q, max_in_flight: 1, tls: {enabled: true, skip_cert_verify: true}, metadata: {include_patterns: [".*"]}}
`

// contenders has the plain consumer first. BENCH_REDPANDA_CONNECT adds that binary.
func contenders(b *testing.B) []contender {
	baseline, broker := filepath.Join(b.TempDir(), "baseline"), suite.Broker.URL()
	if out, err := exec.Command("go", "build", "-o", baseline, "./baseline").CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, out)
	}
	yardstick := func(limit bool) func(string) *exec.Cmd {
		return func(handler string) *exec.Cmd {
			return exec.Command(baseline, "-broker", broker, "-queue", queue, "-handler", handler,
				fmt.Sprint("-concurrency=", concurrency), fmt.Sprint("-prefetch=", prefetch), fmt.Sprint("-limit=", limit))
		}
	}
	supervisor := func(binary rig.Binary, size int, path string) func(string) *exec.Cmd {
		return func(handler string) *exec.Cmd {
			return binary.Command(nil, "--config", rig.WriteConfig(b, fmt.Sprintf(supervisorConfig, broker, queue, concurrency, prefetch, size, handler+path)))
		}
	}
	latest := rig.Releases[len(rig.Releases)-1]
	released := rig.Must(latest.Build(b.TempDir()))(b)
	all := []contender{
		{"plain consumer", false, yardstick(false)},
		{"supervisor", false, supervisor(suite.Binary, 1, "/")},
		{latest.String(), false, supervisor(released, 1, "/")},
		{"supervisor, batches of 100", true, supervisor(suite.Binary, 100, "/batch")},
		{latest.String() + ", batches of 100", true, supervisor(released, 100, "/batch")},
		{"the broker's limit", true, yardstick(true)},
	}
	if peer := os.Getenv("BENCH_REDPANDA_CONNECT"); peer != "" {
		all = append(all, contender{"Redpanda Connect", false, func(handler string) *exec.Cmd {
			return exec.Command(peer, "run", rig.WriteConfig(b, fmt.Sprintf(peerConfig, broker, queue, prefetch, concurrency, handler)))
		}})
	}
	return all
}
