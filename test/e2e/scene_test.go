// Package e2e drives the built binary against a real broker, through a proxy that can break things.
//
// Tests that disturb the whole broker do not call t.Parallel, and so have it to themselves.
package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"amqp-supervisor/test/rig"
)

var suite rig.Suite

func TestMain(m *testing.M) {
	// The broker looks for consumer timeouts once a minute unless told otherwise.
	suite.Run(m, rig.BrokerOptions{Management: true, NativeStreams: true, Advanced: "{channel_tick_interval, 500}"})
}

// scene is one test's proxy, handler and names.
type scene struct {
	*testing.T
	*rig.Client
	q       string // a queue name that no other test has, and a prefix for more
	vhost   string
	proxy   *rig.Proxy
	handler *rig.Handler
	daemons []*rig.Daemon
}

var scenes atomic.Int64

func newScene(t *testing.T) *scene {
	t.Helper()
	t.Parallel()
	return newLoneScene(t)
}

func newLoneScene(t *testing.T) *scene {
	t.Helper()
	return &scene{
		T: t, Client: rig.NewClient(t, suite.Broker.URL()), q: fmt.Sprintf("q%d", scenes.Add(1)), vhost: "/",
		proxy: rig.NewProxy(t, suite.Broker.Addr), handler: rig.NewHandler(t),
	}
}

// inOwnVHost moves the scene to a virtual host that no other test has.
func (s *scene) inOwnVHost() *scene {
	s.vhost = "vhost-" + s.q
	suite.Broker.Manage(s.T, "PUT", "vhosts/"+s.vhost, "{}") // whoever makes it may use it
	s.Client = rig.NewClient(s.T, suite.Broker.URL()+s.vhost)
	return s
}

// setPolicy sets a policy for s.q and all queues whose names start with it and a dot.
func (s *scene) setPolicy(definition string) {
	s.Helper()
	suite.Broker.SetPolicy(s.T, s.vhost, "policy-of-"+s.q, "^"+s.q+`(\.|$)`, definition)
}

// Sections that a test's config gets unless it has its own.
var usualSections = map[string]string{
	"broker":   "{urls: ['<BROKER>']}",
	"http":     "{admin_token: " + rig.AdminToken + "}",
	"health":   "{probe_interval: 100ms, stall_after: 2s, fail_after: 3s, reconcile_interval: 1s}",
	"defaults": "{type: classic, retry: {delays: [100ms]}, handler: {url: '<HANDLER>'}}",
	"queues":   "[{name: <Q>}]",
	// As in a container. The simulation, the upgrade and one replica of the chaos run have none.
	"memory_limit": "512MiB",
}

// config completes a config, and fills in <Q>, <BROKER>, <API> and <HANDLER>.
func (s *scene) config(yaml string) string {
	for key, section := range usualSections {
		if !regexp.MustCompile(`(?m)^` + key + `:`).MatchString(yaml) {
			yaml += "\n" + key + ": " + section
		}
	}
	return s.onItsSource(strings.NewReplacer(
		"<Q>", s.q, "<BROKER>", s.proxy.URL()+strings.TrimPrefix(s.vhost, "/"),
		"<API>", suite.Broker.ManagementURL(), "<HANDLER>", s.handler.URL(),
	).Replace(yaml))
}

// launch starts a daemon, and does not wait for its queues.
func (s *scene) launch(yaml string, env ...string) *rig.Daemon {
	s.Helper()
	d := suite.Binary.Start(s.T, rig.WriteConfig(s.T, s.config(yaml)), env...)
	s.daemons = append(s.daemons, d)
	return d
}

func (s *scene) start(yaml string, env ...string) *rig.Daemon {
	s.Helper()
	d := s.launch(yaml, env...).AwaitOK()
	if s.isOnAStream() {
		s.awaitCursors(d)
	}
	return d
}

// check runs `supervisor check` on a config.
func (s *scene) check(yaml string, flags ...string) (out string, status int) {
	s.Helper()
	return suite.Binary.Run(s.T, nil, append([]string{"check", "--config", rig.WriteConfig(s.T, s.config(yaml))}, flags...)...)
}

// queue is the config of one queue, s.q, with more keys.
func queue(keys string) string { return "queues: [{name: <Q>, " + keys + "}]\n" }

// attempts lists X-Amqp-Attempt of the requests with a body.
func (s *scene) attempts(body string) string {
	var attempts []string
	for _, r := range s.handler.Requests() {
		if r.Body == body {
			attempts = append(attempts, r.Attempt())
		}
	}
	return strings.Join(attempts, " ")
}

func (s *scene) requireFirstAttemptsOnly() {
	s.Helper()
	for _, r := range s.handler.Requests() {
		equal(s.T, "the attempt of "+r.Body, r.Attempt(), "1")
	}
}

func (s *scene) requireUniqueTags() {
	s.Helper()
	tags := slices.Sorted(slices.Values(s.proxy.Tags()))
	equal(s.T, "distinct consumer tags", len(slices.Compact(slices.Clone(tags))), len(tags))
}

// failing answers status to one body, and 200 to all others.
func failing(body string, status int) func(*rig.Request) int {
	return func(r *rig.Request) int {
		if r.Body == body {
			return status
		}
		return 200
	}
}

// failingOnce answers 500 to each first attempt.
func failingOnce(r *rig.Request) int {
	if r.Attempt() == "1" {
		return 500
	}
	return 200
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %.500v, want %.500v", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func contains(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Fatalf("%q is missing from:\n%.3000s", word, text)
		}
	}
}

func lacks(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if strings.Contains(text, word) {
			t.Fatalf("%q appears in:\n%.3000s", word, text)
		}
	}
}
