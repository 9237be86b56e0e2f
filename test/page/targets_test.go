package page

import (
	"crypto/rand"
	"net/http"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/rig"
)

const publishToken = "a-token-for-publishing"

func (s *scene) post(d *rig.Daemon, path, delay string, want int) {
	s.Helper()
	req := rig.Must(http.NewRequestWithContext(s.Context(), http.MethodPost, d.URL+"/publish/"+path, strings.NewReader("hello")))(s.T)
	req.Header.Set("Authorization", "Bearer "+publishToken)
	if delay != "" {
		req.Header.Set("X-Amqp-Delay", delay)
	}
	resp, err := http.DefaultClient.Do(req)
	rig.Check(s.T, err)
	defer resp.Body.Close()
	if resp.StatusCode != want {
		s.Fatalf("%s answers %d, want %d", path, resp.StatusCode, want)
	}
}

func TestATargetThatCannotPublishComesFirstAndInTheHeadline(t *testing.T) {
	s := newScene(t)
	const targets = "publish: [{name: outbox, queue: outbox, token: " + publishToken + "}]\n"
	d := s.start(withAdmin + targets + "queues: [{name: inbox}]")
	b := open(t, d.URL+"/")
	b.awaitTexts("#headline", "1 of 1 publish target needs attention")
	b.awaitTexts(".row .name", "outbox", "inbox")
	s.post(d, "outbox", "", http.StatusServiceUnavailable)
	b.awaitText(".target", "refused", "no queue", "To queue outbox · 1 unavailable")
	b.screenshot("target-refused")

	s.Declare("outbox", nil)
	t.Cleanup(func() { s.Delete("outbox") })
	b.awaitTexts("#headline", "Every queue and publish target is healthy")
	b.awaitTexts(".row .name", "inbox", "outbox")
	s.post(d, "outbox", "", http.StatusCreated)
	b.awaitText(".target", "ready", "1 published")

	d.Reload(s.config(withAdmin + targets))
	b.awaitTexts("#headline", "Every publish target is healthy")
	b.awaitTexts("#queue-list")
	b.screenshot("targets-only")
	b.requireFitsPhone()
	b.screenshot("targets-phone")
}

func TestDelayedMessagesAreCountedAndTheirDeadLettersReplayed(t *testing.T) {
	s := newScene(t)
	s.Declare("reminded", nil)
	t.Cleanup(func() { s.Delete("reminded") })
	name := "reminders-" + rand.Text()[:4] // its delayed message outlasts the test
	d := s.start(withAdmin + "publish: [{name: " + name + ", exchange: amq.direct, max_delay: 1m, token: " + publishToken + "}]")
	s.post(d, name+"/unbound", "1s", http.StatusCreated)
	b := open(t, d.URL+"/")
	b.signIn()
	b.awaitTexts(".target .dead dd", "1")
	s.post(d, name+"/unbound", "1m", http.StatusCreated)
	b.awaitTexts("#tally", "1 publish target · 1 delayed message · 1 dead letter")
	b.awaitTexts(".target .backlog dd", "1")
	b.screenshot("delayed")

	s.Do(func(ch *amqp.Channel) error { return ch.QueueBind("reminded", "unbound", "amq.direct", false, nil) })
	b.click(".target .view")
	b.awaitText(".cause", "no queue takes it")
	b.click("#scope .replay")
	b.confirm()
	b.awaitOutcome("good", "Replayed 1 of 1.")
	s.AwaitDepth("reminded", 1)
	b.click("#dead-back")
	b.await(`document.activeElement.matches('.target .view')`)
}
