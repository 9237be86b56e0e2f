//go:build long && linux

package bench

import (
	"bytes"
	"compress/gzip"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/rig"
)

// pressure is one run against a memory limit, with a handler that takes its time.
type pressure struct {
	*testing.B
	client   *rig.Client
	handler  *httptest.Server
	delay    atomic.Int64
	accepted atomic.Int64 // requests
	limit    int          // MiB
	daemon   *rig.Daemon
}

// BenchmarkMemoryOfTheWholeProcess tries each thing besides large bodies that takes memory.
func BenchmarkMemoryOfTheWholeProcess(b *testing.B) {
	for _, c := range []struct {
		name  string
		limit int
		run   func(*pressure) (outcome string)
	}{
		{"small-requests", 64, func(p *pressure) string { return p.smallRequests(300, 8, false) }},
		{"small-requests-in-a-burst", 64, (*pressure).burst},
		{"small-requests-tls", 64, func(p *pressure) string { return p.smallRequests(200, 8, true) }},
		{"high-concurrency", 64, func(p *pressure) string { return p.smallRequests(1, 4000, false) }},
		{"high-concurrency-tls", 64, func(p *pressure) string { return p.smallRequests(1, 2000, true) }},
		{"quick-bodies-raw", 64, func(p *pressure) string { return p.quickBodies("raw") }},
		{"quick-bodies-json", 64, func(p *pressure) string { return p.quickBodies("json") }},
		{"large-headers", 64, (*pressure).largeHeaders},
		{"large-batches", 64, (*pressure).largeBatches},
		{"reload-to-decompress", 64, (*pressure).reloadToDecompress},
		{"reload-of-a-large-config", 64, (*pressure).reloadOfALargeConfig},
		{"dead-list", 128, (*pressure).deadList},
		{"dead-import", 64, (*pressure).deadImport},
		{"dead-large-letters", 64, func(p *pressure) string { return p.deadCommands(8, 12<<20) }},
		{"dead-many-letters", 64, func(p *pressure) string { return p.deadCommands(30_000, 100) }},
		{"dead-at-once", 64, (*pressure).deadAtOnce},
	} {
		b.Run(c.name, func(b *testing.B) {
			p := &pressure{B: b, client: rig.NewClient(b, suite.Broker.URL()), limit: c.limit}
			p.handler = httptest.NewUnstartedServer(p)
			p.handler.Config.ErrorLog = log.New(io.Discard, "", 0)
			defer p.handler.Close()
			outcome := c.run(p)
			fmt.Printf("\n| %s | peak %.0f of %d MiB | %s |\n", c.name, peakMiB(b, p.daemon.Process), c.limit, outcome)
			p.daemon.Kill()
		})
	}
}

func (p *pressure) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	time.Sleep(time.Duration(p.delay.Load()))
	p.accepted.Add(1)
}

// fill makes queues q0, q1 and so on, each with that backlog.
func (p *pressure) fill(queues int, kind string, backlog []amqp.Publishing) {
	for i := range queues {
		name := fmt.Sprint("q", i)
		fillWith(p.client, name, kind, backlog)
		p.Cleanup(func() {
			p.client.Delete(name)
			p.client.Delete(name + ".dead")
		})
	}
}

func (p *pressure) config(queues int, keys, handlerKeys string) string {
	if p.handler.URL == "" {
		p.handler.Start()
	}
	var yaml strings.Builder
	fmt.Fprintf(&yaml, "memory_limit: %dMiB\nbroker: {urls: [%q]}\nhttp: {admin_token: %s}\ndefaults: {%s, handler: {url: %q, %s}}\nqueues:\n",
		p.limit, suite.Broker.URL(), rig.AdminToken, keys, p.handler.URL, handlerKeys)
	for i := range queues {
		fmt.Fprintf(&yaml, "  - name: q%d\n", i)
	}
	return yaml.String()
}

func (p *pressure) start(yaml string) {
	p.daemon = suite.Binary.Start(p, rig.WriteConfig(p, yaml))
	p.daemon.AwaitStatus("/readyz", http.StatusOK)
}

func (p *pressure) awaitAccepted(count int) {
	if !rig.Poll(5*rig.Patience, func() bool { return p.accepted.Load() >= int64(count) }) {
		p.Fatalf("only %d of %d requests came", p.accepted.Load(), count)
	}
}

// slowThenQuick leaves the handler slow for a while, and then lets the backlog drain.
func (p *pressure) slowThenQuick(requests int) string {
	time.Sleep(20 * time.Second)
	slow := p.accepted.Load()
	unscraped := peakMiB(p.B, p.daemon.Process)
	p.daemon.Get("/metrics")
	p.daemon.Get("/api/v1/queues")
	p.delay.Store(0)
	p.awaitAccepted(requests)
	return fmt.Sprintf("%d requests in the first 20 s, and a peak of %.0f before a scrape", slow, unscraped)
}

func (p *pressure) smallRequests(queues, concurrency int, secure bool) string {
	each, handlerKeys := 6*concurrency, ""
	p.fill(queues, "classic", slices.Repeat([]amqp.Publishing{newMessage(200, "{")}, each))
	if secure {
		p.handler.StartTLS()
		path := filepath.Join(p.TempDir(), "ca.pem")
		rig.Check(p, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.handler.Certificate().Raw}), 0o600))
		handlerKeys = "tls: {ca_file: " + path + "}"
	}
	p.delay.Store(int64(3 * time.Second))
	p.start(p.config(queues, fmt.Sprint("type: classic, concurrency: ", concurrency), handlerKeys))
	return p.slowThenQuick(queues * each)
}

// burst sends to all queues at once, when each has been subscribed with nothing to do.
func (p *pressure) burst() string {
	const queues, each = 300, 40
	p.fill(queues, "classic", nil)
	p.delay.Store(int64(3 * time.Second))
	p.start(p.config(queues, "type: classic, bindings: [{exchange: amq.fanout}]", ""))
	p.client.Route("amq.fanout", "", slices.Repeat([]amqp.Publishing{newMessage(200, "{")}, each)...)
	return p.slowThenQuick(queues * each)
}

// quickBodies makes garbage as fast as the broker can send it.
func (p *pressure) quickBodies(format string) string {
	const count = 10_000
	p.fill(1, "classic", slices.Repeat([]amqp.Publishing{newMessage(64<<10, "{")}, count))
	began := time.Now()
	p.start(p.config(1, "type: classic, concurrency: 64", "format: "+format))
	p.awaitAccepted(count)
	return fmt.Sprintf("%d bodies of 64 KiB in %.1f s, with %.1f s of CPU", count, time.Since(began).Seconds(), cpuTime(p.B, p.daemon.Process).Seconds())
}

func (p *pressure) largeHeaders() string {
	const queues, each = 20, 40
	p.fill(queues, "quorum", slices.Repeat([]amqp.Publishing{{Headers: amqp.Table{"large": strings.Repeat("h", 100_000)}}}, each))
	p.delay.Store(int64(3 * time.Second))
	p.start(p.config(queues, "type: quorum, order_by: queue", ""))
	return p.slowThenQuick(queues * each)
}

func (p *pressure) largeBatches() string {
	const count = 40_000
	p.fill(1, "classic", slices.Repeat([]amqp.Publishing{newMessage(4<<10, "{")}, count))
	p.start(p.config(1, "type: classic, concurrency: 2, batch: {size: 10000, wait: 1s, max_bytes: 1GiB}", ""))
	rig.Poll(5*rig.Patience, func() bool { return p.daemon.Queue("q0").Totals.Ack >= count })
	return fmt.Sprintf("%d messages in %d requests", p.daemon.Queue("q0").Totals.Ack, p.accepted.Load())
}

func (p *pressure) reloadToDecompress() string {
	const count = 32
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	rig.Must(zip.Write(make([]byte, 12<<20)))(p)
	rig.Check(p, zip.Close())
	p.fill(1, "classic", slices.Repeat([]amqp.Publishing{{Body: packed.Bytes(), ContentEncoding: "gzip"}}, count))
	p.delay.Store(int64(300 * time.Millisecond))
	p.start(p.config(1, "type: classic, prefetch: 32, rate_limit: 0.01", ""))
	rig.Await(p, "the messages to be held", func() bool { return p.client.Inspect("q0").Messages == 0 })
	p.daemon.Reload(p.config(1, "type: classic, prefetch: 32", "decompress: true"))
	p.awaitAccepted(count)
	return "all arrived"
}

func (p *pressure) reloadOfALargeConfig() string {
	p.fill(1, "classic", nil)
	good := p.config(1, "type: classic", "")
	p.start(good)
	reloads := 0
	for size := 3_900_000; size > 10_000; size /= 2 {
		for _, entry := range []string{"  - {}\n", "  - {name: a, b: c}\n", "  - [a,a,a,a,a,a,a,a,a,a,a,a,a,a]\n"} {
			p.daemon.Reload(good + strings.Repeat(entry, size/len(entry)))
			reloads++
			rig.Poll(5*rig.Patience, func() bool { return strings.Count(p.daemon.Output.String(), "reload failed") >= reloads })
		}
	}
	return fmt.Sprintf("%d invalid configs of up to 3.9 MB", reloads)
}

func (p *pressure) startWithLetters(queues, count, size int) {
	p.fill(queues, "quorum", nil)
	p.start(p.config(queues, "type: quorum, paused: true", ""))
	letters := lettersOfThreeCauses(workload{count: count, size: size})
	for i := range queues {
		for chunk := range slices.Chunk(letters, max((5<<20)/size, 1)) {
			p.client.Publish(fmt.Sprintf("q%d.dead", i), chunk...)
		}
	}
}

// dead runs a command, and says whether it was done or why not.
func (p *pressure) dead(args ...string) string {
	cmd := suite.Binary.Command([]string{"SUPERVISOR_ADMIN_TOKEN=" + rig.AdminToken}, slices.Concat([]string{"dead"}, args, []string{"--addr", p.daemon.URL})...)
	var complaints strings.Builder
	cmd.Stderr = &complaints
	if cmd.Run() == nil {
		return args[0] + " done"
	}
	lines := strings.Split(strings.TrimSpace(complaints.String()), "\n")
	return args[0] + ": " + lines[len(lines)-1]
}

func (p *pressure) deadList() string {
	p.startWithLetters(1, 1000, 70_000)
	return p.dead("list", "q0", "--limit", "1000") + "; " + p.dead("list", "q0", "--limit", "400")
}

func (p *pressure) deadImport() string {
	p.startWithLetters(1, 0, 100)
	path := filepath.Join(p.TempDir(), "letters.jsonl")
	rig.Check(p, os.WriteFile(path, bytes.Repeat([]byte(`{"body":"a short line"}`+"\n"), 140_000), 0o600))
	return p.dead("import", "q0", path)
}

func (p *pressure) deadCommands(count, size int) string {
	p.startWithLetters(1, count, size)
	return strings.Join([]string{p.dead("summary", "q0"), p.dead("list", "q0", "--search", "NOTHING"), p.dead("export", "q0"), p.dead("replay", "q0")}, "; ")
}

func (p *pressure) deadAtOnce() string {
	const queues = 12
	p.startWithLetters(queues, 200, 60_000)
	var commands sync.WaitGroup
	var done atomic.Int64
	for i := range 2 * queues {
		commands.Go(func() {
			if p.dead("list", fmt.Sprint("q", i%queues), "--limit", "50") == "list done" {
				done.Add(1)
			}
		})
	}
	commands.Wait()
	return fmt.Sprintf("%d of %d listings done", done.Load(), 2*queues)
}
