package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// The server takes an unread body for the start of the next request, and fails in a way that depends on that body.
func TestHandlerThatReadsNoBodyAcceptsEveryMessage(t *testing.T) {
	s := newScene(t)
	_, url := serve(t, tool(t, "python3", stackFile("unread_body.py")))
	bodies := []string{`{"order": 1}`, "word", "two words\n", "{\n  \"order\": 1\n}\n", "\r\n", strings.Repeat("x", 70_000)}
	var entries []string
	for i := range bodies {
		entries = append(entries, fmt.Sprintf("{name: <Q>.%d, concurrency: 1, retry: {max_attempts: 1}, handler: {url: %q}}", i, url))
	}
	d := s.start("queues: [" + strings.Join(entries, ", ") + "]")
	for i, body := range bodies {
		name := fmt.Sprint(s.q, ".", i)
		s.Send(name, slices.Repeat([]string{body}, 20)...)
		done := d.AwaitQueue(name, "done", func(q *health.QueueReport) bool { return q.Totals.Ack+q.Totals.Dead == 20 })
		equal(t, fmt.Sprintf("dead letters among %.20q", body), done.Totals.Dead, 0)
	}
}

// These are the type and the bytes that RabbitMQ makes of an AMQP 1.0 string value.
func TestAMQP10MessageIsPostedAsItsTextAndCopiedAsPublished(t *testing.T) {
	s := newScene(t)
	const framed = "\x00\x53\x77\xa1\x0b" + `{"order":1}`
	s.handler.Always(500)
	s.start(queue("retry: {max_attempts: 2}"))
	s.Publish(s.q, amqp.Publishing{Type: "amqp-1.0", Body: []byte(framed)})
	letter := s.Take(s.q + ".dead")
	equal(t, "the dead letter", letter.Type+string(letter.Body), "amqp-1.0"+framed)
	equal(t, "attempts", s.attempts(`{"order":1}`), "1 2")
}

func TestBearerTokenFileIsReadAgainAndShownNowhere(t *testing.T) {
	s := newScene(t)
	file := filepath.Join(t.TempDir(), "token")
	rig.Check(t, os.WriteFile(file, []byte("expired-token\n"), 0o600))
	s.handler.Answer(func(r *rig.Request) int {
		if sent := r.Header.Get("Authorization"); sent != "Bearer renewed-token" {
			r.Writer.WriteHeader(401)
			fmt.Fprint(r.Writer, "not good: ", sent)
			return 0
		}
		return 200
	})
	d := s.start(queue("handler: {bearer_token_file: "+file+"}") + "log: {level: debug}")
	s.Send(s.q, "m")
	equal(t, "the token", s.handler.AwaitRequests(1)[0].Header.Get("Authorization"), "Bearer expired-token")
	sent, _ := suite.Binary.Run(t, nil, "send", s.q, "--config", d.Path)
	contains(t, sent, "not good: Bearer ***")

	rig.Check(t, os.Remove(file))
	d.AwaitState(s.q, health.Holding, "handler.bearer_token_file", "no such file")
	rig.Check(t, os.WriteFile(file, []byte("renewed-token\r\n"), 0o600))
	s.handler.AwaitAccepted("m")
	s.requireFirstAttemptsOnly()
	lacks(t, d.Output.String(), "expired-token", "renewed-token")
}
