//go:build long && linux

package bench

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/test/rig"
)

// setup is what a consumer is told.
type setup struct {
	queue, kind, handler string
	handlerKeys          string // more of them, for the supervisor alone
	concurrency          config.Concurrency
	prefetch             int           // 0 for the supervisor's default
	timeout              time.Duration // likewise
}

// The supervisor's defaults are spelled out for the consumers that lack them.
func (s setup) unacked() int            { return cmp.Or(s.prefetch, min(4*int(s.concurrency), 256)) }
func (s setup) patience() time.Duration { return cmp.Or(s.timeout, 20*time.Second) }

func (s setup) yaml(batch int) string {
	var prefetch string
	if s.prefetch > 0 {
		prefetch = fmt.Sprintf("prefetch: %d, ", s.prefetch)
	}
	return fmt.Sprintf(`
broker: {urls: [%q]}
http: {listen: "127.0.0.1:0"}
queues: [{name: %s, declare: false, concurrency: %s, %sbatch: {size: %d}, handler: {url: %q, timeout: %s, %s}}]
`, suite.Broker.URL(), s.queue, s.concurrency, prefetch, batch, s.handler, s.patience(), s.handlerKeys)
}

// consumer is a program that consumes a queue and posts to a handler.
type consumer struct {
	name    string
	command func(setup) *exec.Cmd
}

func (c consumer) start(b *testing.B, s setup) *rig.Process {
	return rig.Must(rig.Spawn(c.command(s)))(b)
}

// plain builds the baseline, and returns it as it is and as the broker's limit.
func plain(b *testing.B) (usual, limit consumer) {
	binary := filepath.Join(b.TempDir(), "baseline")
	if out, err := exec.Command("go", "build", "-o", binary, "./baseline").CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, out)
	}
	command := func(limit bool) func(setup) *exec.Cmd {
		return func(s setup) *exec.Cmd {
			return exec.Command(binary, "-broker", suite.Broker.URL(), "-queue", s.queue, "-handler", s.handler,
				fmt.Sprint("-concurrency=", s.concurrency), fmt.Sprint("-prefetch=", s.unacked()), fmt.Sprint("-limit=", limit))
		}
	}
	return consumer{"plain consumer", command(false)}, consumer{"the broker's limit", command(true)}
}

// build is one version of the supervisor.
type build struct {
	name   string
	binary rig.Binary
}

func thisBuild() build { return build{"supervisor", suite.Binary} }

func latestRelease(b *testing.B) build {
	latest := rig.Releases[len(rig.Releases)-1]
	return build{latest.String(), rig.Must(latest.Build(b.TempDir()))(b)}
}

// sending is the build as a consumer that puts so many messages in a request.
func (v build) sending(b *testing.B, batch int) consumer {
	name, path := v.name, "/"
	if batch > 1 {
		name, path = fmt.Sprintf("%s, batches of %d", name, batch), "/batch"
	}
	return consumer{name, func(s setup) *exec.Cmd {
		s.handler += path
		return v.binary.Command(nil, "--config", rig.WriteConfig(b, s.yaml(batch)))
	}}
}

// peer is the launcher that BENCH_PEER names, if any: an executable that consumes the queue and posts
// each message until it is killed. It starts in an empty folder, with the variables below. It should
// exec its program, since CPU and memory are read by pid and only that pid is killed.
func peer(b *testing.B) (_ consumer, found bool) {
	path := launcher(b, "BENCH_PEER")
	if path == "" {
		return consumer{}, false
	}
	return consumer{filepath.Base(path), func(s setup) *exec.Cmd {
		cmd := exec.Command(path)
		cmd.Dir = b.TempDir()
		cmd.Env = append(cmd.Environ(),
			"PEER_BROKER_URL="+suite.Broker.URL(),
			"PEER_QUEUE="+s.queue,
			"PEER_QUEUE_TYPE="+s.kind,
			"PEER_HANDLER_URL="+s.handler,
			fmt.Sprint("PEER_CONCURRENCY=", s.concurrency),
			fmt.Sprint("PEER_PREFETCH=", s.unacked()),
			fmt.Sprint("PEER_TIMEOUT_MS=", s.patience().Milliseconds()),
		)
		return cmd
	}}, true
}

// launcher is the executable that a variable names, or empty.
func launcher(b *testing.B, variable string) string {
	path := os.Getenv(variable)
	if path == "" {
		return ""
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(rig.Root(), path)
	}
	if _, err := exec.LookPath(path); err != nil {
		b.Fatalf("%s must be the path of an executable: %v", variable, err)
	}
	return path
}
