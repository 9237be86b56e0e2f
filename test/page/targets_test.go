package page

import (
	"net/http"
	"strings"
	"testing"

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
	resp := rig.Must(http.DefaultClient.Do(req))(s.T)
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
