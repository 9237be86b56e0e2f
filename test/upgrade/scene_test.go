//go:build long

package upgrade

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// The release must be stopped within this time of its last failure. It needs well under a second.
const longWait = "20s"

// The secret is there because only signed requests carry webhook-id.
const configTemplate = `
broker: {urls: ['<BROKER>']}
http: {admin_token: ` + rig.AdminToken + `}
exchanges: [{name: <Q>.x}]
queues:
  - name: <Q>
    <TYPE>
    bindings: [{exchange: <Q>.x, routing_key: '*.*'}]
    retry: {delays: [100ms, ` + longWait + `]}
    handler: {url: '<HANDLER>', format: <FORMAT>, signing_secrets: [whsec_YSBzZWNyZXQgZm9yIHRoZSB1cGdyYWRlIHRlc3Q=]}
`

// Each message is stored at its second attempt, so that a count which starts anew shows.
const (
	attemptsBefore = 2
	waitingPrefix  = "waiting."
	deadPrefix     = "dead."
	refusal        = "no such order"
)

// failAll sends a message to the dead queue or on to the long wait, as its routing key says.
func failAll(r *rig.Request) int {
	if r.Attempt() == "1" || strings.HasPrefix(routingKey(r), waitingPrefix) {
		return http.StatusInternalServerError
	}
	http.Error(r.Writer, refusal, http.StatusUnprocessableEntity)
	return 0
}

// scene is one queue with the config file and the handler that both binaries use.
type scene struct {
	*testing.T
	*rig.Client
	q, format, config string
	bystander         string // gets a message only if a copy obeys its CC header
	handler           *rig.Handler
	count             int // of the messages that wait, and of the dead ones
}

var scenes atomic.Int64

func newScene(t *testing.T, typeLine, format string) *scene {
	q := fmt.Sprint("q", scenes.Add(1))
	s := &scene{T: t, Client: rig.NewClient(t, suite.Broker.URL()), q: q, format: format, bystander: q + "-bystander", handler: rig.NewHandler(t)}
	s.count = len(samples(s.bystander))
	s.config = rig.WriteConfig(t, strings.NewReplacer(
		"<BROKER>", suite.Broker.URL(), "<Q>", q, "<TYPE>", typeLine, "<HANDLER>", s.handler.URL(), "<FORMAT>", format,
	).Replace(configTemplate))
	s.Declare(s.bystander, nil)
	return s
}

func (s *scene) waitQueue() string { return s.q + ".retry." + longWait }
func (s *scene) deadQueue() string { return s.q + ".dead" }

// leaveMessages has a release store each sample in the dead queue and in the wait queue, and stops it.
func (s *scene) leaveMessages(release rig.Binary) {
	s.handler.Answer(failAll)
	d := release.Start(s.T, s.config).AwaitOK()
	s.store(deadPrefix, s.deadQueue())
	s.store(waitingPrefix, s.waitQueue()) // last, since their delay runs from here
	d.AwaitQueue(s.q, "done with every message", func(q *health.QueueReport) bool { return q.Unacked == 0 })
	if status := d.Stop(); status != 0 {
		s.Fatalf("the release exited with %d", status)
	}
	s.requireDepths(map[string]int{s.q: 0, s.waitQueue(): s.count, s.deadQueue(): s.count})
}

func (s *scene) store(prefix, queue string) {
	for name, message := range samples(s.bystander) {
		if !s.Route(s.q+".x", prefix+name, message) {
			s.Fatalf("%s reached no queue", prefix+name)
		}
	}
	rig.Await(s.T, "every sample in "+queue, func() bool { return s.depth(queue) == s.count })
}

// depth includes the wait queue for high priorities, where a release has made one.
func (s *scene) depth(queue string) int {
	return s.Inspect(queue).Messages + max(s.Inspect(queue+".high").Messages, 0)
}

func (s *scene) requireDepths(depths map[string]int) {
	s.Helper()
	for queue, want := range depths {
		if got := s.depth(queue); got != want {
			s.Fatalf("%s holds %d messages, want %d", queue, got, want)
		}
	}
}

// dead runs a dead-letter command that must succeed, and returns its output.
func (s *scene) dead(d *rig.Daemon, verb string, flags ...string) string {
	s.Helper()
	out, status := d.CLI(append([]string{"dead", verb, s.q}, flags...)...)
	if status != 0 {
		s.Fatalf("dead %s exited with %d:\n%s", verb, status, out)
	}
	return out
}
