package rig

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"amqp-supervisor/internal/httpapi"
	"amqp-supervisor/internal/observe/health"
)

// Binary is a built supervisor.
type Binary string

// Build builds the supervisor into dir, with the race detector if this program has it.
func Build(dir string, flags ...string) (Binary, error) { return build(Root(), dir, flags...) }

func build(source, dir string, flags ...string) (Binary, error) {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		flags = append(flags, "-race")
	}
	path := filepath.Join(dir, "supervisor")
	cmd := exec.Command("go", slices.Concat([]string{"build", "-o", path}, flags, []string{"./cmd/supervisor"})...)
	cmd.Dir = source
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build: %w\n%s", err, out)
	}
	return Binary(path), nil
}

// Command prepares the binary with more variables in its environment.
func (b Binary) Command(env []string, args ...string) *exec.Cmd {
	cmd := exec.Command(string(b), args...)
	cmd.Env = slices.Concat(os.Environ(), []string{"GORACE=atexit_sleep_ms=0"}, env)
	return cmd
}

// Run runs a command to its end, and returns all its output and its exit status.
func (b Binary) Run(t testing.TB, env []string, args ...string) (string, int) {
	t.Helper()
	p := Must(Spawn(b.Command(env, args...)))(t)
	status := p.Wait()
	return p.Output.String(), status
}

// AdminToken is what Daemon sends to the admin routes.
const AdminToken = "test-admin-token"

// Daemon is a running supervisor.
type Daemon struct {
	*Process
	URL  string
	Path string // of its config

	t      testing.TB
	binary Binary
}

// WriteConfig writes a config to a new folder.
func WriteConfig(t testing.TB, yaml string) string {
	path := filepath.Join(t.TempDir(), "supervisor.yaml")
	Check(t, os.WriteFile(path, []byte(yaml), 0o600))
	return path
}

// Start runs the daemon with the config at path, on a port of its own, until the test ends.
// A data race or a panic in it fails the test.
func (b Binary) Start(t testing.TB, path string, env ...string) *Daemon {
	t.Helper()
	return b.StartLoggingTo(t, nil, path, env...)
}

// StartLoggingTo is Start with another place for the log.
func (b Binary) StartLoggingTo(t testing.TB, log io.Writer, path string, env ...string) *Daemon {
	t.Helper()
	return b.start(t, Loopback(FreePort()), log, path, env)
}

// StartAt is Start at a given address.
func (b Binary) StartAt(t testing.TB, addr, path string) *Daemon {
	t.Helper()
	return b.start(t, addr, nil, path, nil)
}

func (b Binary) start(t testing.TB, addr string, log io.Writer, path string, env []string) *Daemon {
	t.Helper()
	cmd := b.Command(append(env, "SUPERVISOR_HTTP__LISTEN="+addr), "run", "--config", path)
	cmd.Stderr = log
	d := &Daemon{Process: Must(Spawn(cmd))(t), URL: "http://" + addr, Path: path, t: t, binary: b}
	t.Cleanup(func() {
		d.Kill()
		text := d.Output.String()
		if at := crash.FindStringIndex(text); at != nil {
			t.Errorf("the daemon crashed:\n%.6000s", text[at[0]:])
		} else if t.Failed() {
			t.Logf("the daemon's log ends:\n%s", d.Output.Tail())
		}
	})
	Await(t, "the daemon's port", func() bool {
		if d.Exited() {
			t.Fatalf("the daemon exited with %d", d.Wait())
		}
		status, _ := d.Get("/healthz")
		return status != 0
	})
	return d
}

var crash = regexp.MustCompile(`WARNING: DATA RACE|panic|fatal error:`)

// A compressed scrape would leave a MiB or two of pooled compressors on the heap that tests measure.
var client = &http.Client{Timeout: Patience, Transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true}}

// Call returns a status of 0 where there was no answer.
func (d *Daemon) Call(method, path, token string) (status int, body string) {
	req := Must(http.NewRequest(method, d.URL+path, nil))(d.t)
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := client.Do(req)
	if err != nil {
		return 0, ""
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body)
	return resp.StatusCode, string(text)
}

// Get is Call without a token.
func (d *Daemon) Get(path string) (status int, body string) { return d.Call(http.MethodGet, path, "") }

// Status is the status that a route answers with.
func (d *Daemon) Status(path string) int {
	status, _ := d.Get(path)
	return status
}

// AwaitStatus waits until a route answers with a status.
func (d *Daemon) AwaitStatus(path string, want int) {
	d.t.Helper()
	if !Poll(Patience, func() bool { return d.Status(path) == want }) {
		status, body := d.Get(path)
		d.t.Fatalf("%s answers %d, want %d: %.2000s", path, status, want, body)
	}
}

// AwaitOK waits until every queue is set up and counts as ok.
func (d *Daemon) AwaitOK() *Daemon {
	d.t.Helper()
	d.AwaitStatus("/readyz", http.StatusOK)
	d.AwaitStatus("/healthz?strict=true", http.StatusOK)
	return d
}

// Overview is what /api/v1/queues says.
func (d *Daemon) Overview() (overview httpapi.Overview) {
	d.t.Helper()
	_, body := d.Get("/api/v1/queues")
	Check(d.t, json.Unmarshal([]byte(body), &overview))
	return overview
}

// Queue is what the daemon says of a queue, and empty for one that it does not have.
func (d *Daemon) Queue(name string) health.QueueReport {
	d.t.Helper()
	for _, q := range d.Overview().Queues {
		if q.Name == name {
			return q
		}
	}
	return health.QueueReport{}
}

// AwaitQueue waits until what the daemon says of a queue passes a test.
func (d *Daemon) AwaitQueue(name, what string, pass func(*health.QueueReport) bool) (report health.QueueReport) {
	d.t.Helper()
	if !Poll(Patience, func() bool {
		report = d.Queue(name)
		return pass(&report)
	}) {
		d.t.Fatalf("%s never was %s; it is %s: %s, %+v", name, what, report.State, report.Reason, report.Totals)
	}
	return report
}

// AwaitState waits until a queue is in a state, for a reason that has all the words.
func (d *Daemon) AwaitState(name string, state health.State, words ...string) health.QueueReport {
	d.t.Helper()
	return d.AwaitQueue(name, fmt.Sprint(state, words), func(q *health.QueueReport) bool {
		return q.State == state && !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(q.Reason, word) })
	})
}

// AwaitLog waits until the log holds text.
func (d *Daemon) AwaitLog(text string) {
	d.t.Helper()
	Await(d.t, "the log to say "+text, func() bool { return strings.Contains(d.Output.String(), text) })
}

// Metric is the value of a series, written as on /metrics.
func (d *Daemon) Metric(series string) float64 {
	d.t.Helper()
	_, page := d.Get("/metrics")
	for line := range strings.Lines(page) {
		if value, found := strings.CutPrefix(line, series+" "); found {
			return Must(strconv.ParseFloat(strings.TrimSpace(value), 64))(d.t)
		}
	}
	d.t.Fatalf("/metrics has no %s", series)
	return 0
}

// CLI runs a client command against the daemon, with the admin token.
func (d *Daemon) CLI(args ...string) (string, int) {
	d.t.Helper()
	return d.binary.Run(d.t, []string{"SUPERVISOR_ADMIN_TOKEN=" + AdminToken}, append(args, "--addr", d.URL)...)
}

// Reload replaces the config and sends SIGHUP.
func (d *Daemon) Reload(yaml string) {
	d.t.Helper()
	Check(d.t, os.Rename(WriteConfig(d.t, yaml), d.Path))
	d.Signal(syscall.SIGHUP)
}
