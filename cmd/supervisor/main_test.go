package main

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"amqp-supervisor/internal/httpapi"
	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/memnet"
	"amqp-supervisor/test/rig"
)

// outcome is what a command leaves behind.
type outcome struct {
	status      int
	out, errOut string
}

// supervisor runs a command line, whose arguments hold no spaces, in this process.
func supervisor(line string) outcome { return supervisorReading(strings.NewReader(""), line) }

func supervisorReading(in io.Reader, line string) outcome {
	var out, errOut strings.Builder
	root := newRoot()
	root.SetArgs(strings.Fields(line))
	root.SetIn(in)
	root.SetOut(&out)
	root.SetErr(&errOut)
	status := execute(root)
	return outcome{status, out.String(), errOut.String()}
}

func (o outcome) expectSuccess(t *testing.T, out ...string) {
	t.Helper()
	if o.status != 0 {
		t.Errorf("it exits with %d: %s", o.status, o.errOut)
	}
	expect.Contains(t, o.out, out...)
}

func (o outcome) expectFailure(t *testing.T, status int, errOut ...string) {
	t.Helper()
	if o.status != status {
		t.Errorf("it exits with %d, want %d: %s", o.status, status, o.errOut)
	}
	expect.Contains(t, o.errOut, errOut...)
}

// writeFile writes into the test's working folder, which inTempDir has made.
func writeFile(t testing.TB, name, text string) {
	rig.Check(t, os.MkdirAll(filepath.Dir(name), 0o700))
	rig.Check(t, os.WriteFile(name, []byte(text), 0o600))
}

func inTempDir(t testing.TB) {
	t.Chdir(t.TempDir())
	t.Setenv("SUPERVISOR_CONFIG", "")
}

// fakeServer gives its answers in turn, and repeats the last.
type fakeServer struct {
	mu      sync.Mutex
	answers []http.HandlerFunc
	received
}

type received struct {
	requests []string // the method and what follows /api/v1/queues
	bodies   []string
	header   http.Header // of the latest
}

func (d *fakeServer) seen() received {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.received
}

// startDaemon puts a fake behind every address that a command may go to.
func startDaemon(t *testing.T, answers ...http.HandlerFunc) *fakeServer {
	d := &fakeServer{answers: answers}
	memnet.ServeDefault(t, d)
	return d
}

func (d *fakeServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	d.mu.Lock()
	answer := d.answers[min(len(d.requests), len(d.answers)-1)]
	d.requests = append(d.requests, r.Method+" "+strings.TrimPrefix(r.RequestURI, overviewPath))
	d.bodies = append(d.bodies, string(body))
	d.header = r.Header
	d.mu.Unlock()
	answer(w, r)
}

func answer(status int, lines ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if len(lines) > 0 && !strings.HasPrefix(lines[0], "<html>") {
			w.Header().Set("Content-Type", httpapi.StreamType)
		}
		w.WriteHeader(status)
		for _, line := range lines {
			fmt.Fprintln(w, line)
			w.(http.Flusher).Flush()
		}
	}
}

func ok(lines ...string) http.HandlerFunc { return answer(http.StatusOK, lines...) }

// breakOff ends the connection after the lines.
func breakOff(lines ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ok(lines...)(w, r)
		panic(http.ErrAbortHandler)
	}
}

func TestBadUsageExitsWith2AndAsksNoDaemon(t *testing.T) {
	inTempDir(t)
	daemon := startDaemon(t, ok())
	for line, want := range map[string]string{
		"":                                    "no config; pass --config FILE",
		"run --config missing.yaml":           "cannot use missing.yaml",
		"stauts":                              "status",
		"status --jsno":                       "see supervisor status --help",
		"status extra":                        "extra",
		"status --addr http://[":              "--addr is not a URL",
		"status --addr a --addr http://[":     "--addr is not a URL",
		"pause":                               "name one queue",
		"resume a b":                          "name one queue",
		"send":                                "name one queue",
		"import --handler http://app":         "name one file",
		"dead":                                "write dead list QUEUE",
		"dead list":                           "name one queue",
		"dead list q --limit 0":               "--limit must be at least 1",
		"dead summary q --status teapot":      "--status: ",
		"dead export q --since lately":        "--since: ",
		"dead replay q --rate 0":              "--rate must be at least",
		"dead replay q --rate NaN":            "--rate must be at least",
		"dead replay q --all --limit 1":       "either a filter or --all",
		"dead drop q --yes":                   "either a filter or --all",
		"dead drop q --yes --all --status 42": "either a filter or --all",
		"dead drop q --yes --id=":             "--id is empty",
		"dead drop q --all":                   "there is no terminal to ask on",
		"dead import q":                       "name a queue and a file",
	} {
		t.Run(cmp.Or(line, "nothing"), func(t *testing.T) {
			got := supervisorReading(strings.NewReader("y\n"), line)
			got.expectFailure(t, exitUsage, want)
			expect.Equal(t, got.out, "")
		})
	}
	expect.Equal(t, daemon.seen().requests, nil)
}

func TestVersionAndHelp(t *testing.T) {
	supervisor("version").expectSuccess(t, "supervisor ", "(commit ")
	expect.Equal(t, supervisor("--version"), supervisor("version"))
	supervisor("--help").expectSuccess(t, "check", "dead", "healthcheck", "import", "pause", "resume", "run", "send", "status")
}

func TestImportPrintsAConfigThatCheckAccepts(t *testing.T) {
	inTempDir(t)
	const export = `{"rabbit_version":"4.2.5","vhosts":[{"name":"/"}],"queues":[{"vhost":"/","name":"mail","durable":true}]}`
	got := supervisorReading(strings.NewReader(export), "import - --handler http://app/events")
	got.expectSuccess(t, "name: mail", "paused: true")
	expect.Contains(t, got.errOut, "Queues adopted: 1")
	writeFile(t, "adopted.yaml", got.out+got.errOut)
	supervisor("check -c adopted.yaml").expectSuccess(t, "queue mail (not declared; must exist)")

	supervisor("import adopted.yaml --handler http://app").expectFailure(t, exitUsage, "cannot use adopted.yaml: it is not the JSON")
	supervisorReading(strings.NewReader(export), "import -").expectFailure(t, exitUsage, "--handler")
}
