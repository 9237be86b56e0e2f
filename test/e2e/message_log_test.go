package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

type messageLine struct {
	Msg, Queue, Outcome string
	Attempt, Status     int
	ID                  string  `json:"message_id"`
	RoutingKey          string  `json:"routing_key"`
	Duration            float64 `json:"duration_ms"`
}

// awaitLines waits until the lines about a message are exactly these, in any order.
func (s *scene) awaitLines(d *rig.Daemon, id string, want ...string) {
	s.Helper()
	var got []string
	rig.Await(s.T, "the lines about "+id, func() bool {
		got = nil
		for text := range strings.Lines(d.Output.String()) {
			if line := new(messageLine); json.Unmarshal([]byte(text), line) == nil && line.ID == id {
				equal(s.T, "the queue, routing key and duration in "+text, line.Queue == s.q && line.RoutingKey == s.q && line.Duration > 0, true)
				got = append(got, fmt.Sprintf("%s %d %d %s", line.Msg, line.Attempt, line.Status, line.Outcome))
			}
		}
		return len(got) >= len(want)
	})
	equal(s.T, "the lines about "+id, strings.Join(slices.Sorted(slices.Values(got)), "; "), strings.Join(slices.Sorted(slices.Values(want)), "; "))
}

func TestLogMessagesReloadsAndKeepsBodiesOut(t *testing.T) {
	const count, secret = 12, "card 4111"
	s := newScene(t)
	s.handler.Answer(func(r *rig.Request) int {
		if strings.HasPrefix(r.Header.Get("Idempotency-Key"), "bad") {
			http.Error(r.Writer, "cannot take "+r.Body, http.StatusInternalServerError)
			return 0
		}
		return http.StatusOK
	})
	keys := queue("retry: {max_attempts: 2}")
	d := s.start(keys)
	var published uint64
	publish := func(round string) {
		for _, n := range rig.Numbers(count) {
			s.Publish(s.q, amqp.Publishing{MessageId: "good " + round + n, Body: []byte(secret)}, amqp.Publishing{MessageId: "bad " + round + n, Body: []byte(secret)})
		}
		published += count
		d.AwaitQueue(s.q, "done", func(q *health.QueueReport) bool { return q.Totals.Ack == published && q.Totals.Dead == published })
	}
	publish("sampled")
	for mode, ofGood := range map[string][]string{"failures": nil, "all": {"message accepted 1 200 ack"}} {
		loaded := d.Overview().Config.LoadedAt
		d.Reload(s.config(keys + "log: {messages: " + mode + "}"))
		rig.Await(t, "the reload", func() bool { return d.Overview().Config.LoadedAt.After(loaded) })
		publish(mode)
		for _, n := range rig.Numbers(count) {
			s.awaitLines(d, "bad "+mode+n, "attempt failed 1 500 retry", "attempt failed 2 500 dead", "message dead-lettered 2 500 dead")
			s.awaitLines(d, "good "+mode+n, ofGood...)
		}
	}
	log := d.Output.String()
	sampled := strings.Count(log, `"bad sampled`)
	equal(t, "a few sampled lines", sampled > 0 && sampled < count, true)
	lacks(t, log, secret, "good sampled")
	contains(t, fmt.Sprint(s.Take(s.q+".dead").Headers), "cannot take "+secret)
	lacks(t, fmt.Sprint(d.Overview().Events), "attempt failed", "message accepted", "message dead-lettered")
	equal(t, "consumers", s.subscriptions(), 1)
}

func TestEachMemberOfABatchHasItsLine(t *testing.T) {
	s := newScene(t)
	s.needsAQueue("the first message of its backlog comes alone, and so misses the batch")
	s.handler.Answer(func(r *rig.Request) int {
		if len(members(r)) == 1 {
			return http.StatusOK
		}
		http.Error(r.Writer, `{"statuses": [200, 500, 422]}`, http.StatusMultiStatus)
		return 0
	})
	keys := "id_from: 'header:id', batch: {size: 3, wait: 200ms}"
	s.declareSource(nil)
	for _, id := range []string{"a", "b", "c\n\x1b[2J"} {
		s.Publish(s.q, amqp.Publishing{Headers: amqp.Table{"id": id}})
	}
	d := s.launch(queue(keys) + "log: {messages: all}")
	s.awaitLines(d, "a", "message accepted 1 200 ack")
	s.awaitLines(d, "b", "attempt failed 1 500 retry", "message accepted 2 200 ack")
	s.awaitLines(d, "c\n\x1b[2J", "attempt failed 1 422 dead", "message dead-lettered 1 422 dead")
	lacks(t, d.Output.String(), "\x1b")
}

func TestIDFromAHeaderLastsOverRetriesAndAReplay(t *testing.T) {
	s := newScene(t)
	s.handler.Always(http.StatusInternalServerError)
	d := s.start("log: {messages: all}\n" + queue("id_from: 'header:id', retry: {max_attempts: 2}, "+
		"handler: {format: cloudevents, signing_secrets: [whsec_YSBzZWNyZXQgdGhhdCBvbmx5IHRlc3RzIHVzZQ==]}"))
	s.Publish(s.q,
		amqp.Publishing{Body: []byte("task"), Headers: amqp.Table{"id": "task-1"}},
		amqp.Publishing{Body: []byte("huge"), Headers: amqp.Table{"id": strings.Repeat("a", 50_000)}})
	s.AwaitDepth(s.q+".dead", 2)
	s.handler.Always(http.StatusOK)
	out, status := d.CLI("dead", "replay", s.q)
	equal(t, out, status, 0)
	s.handler.AwaitAccepted("task", "huge")

	ids := map[string]string{"task": "task-1", "huge": "sha256_77a0f923b96d18567b52376c56638acc5f030009735888bc47f2da5b4b65e3af"}
	for _, r := range s.handler.Requests() {
		for _, header := range []string{"Idempotency-Key", "Webhook-Id", "Ce-Id"} {
			equal(t, header, r.Header.Get(header), ids[r.Body])
		}
		equal(t, "the message_id property", r.Header.Get("X-Amqp-Message-Id"), "")
	}
	for _, id := range ids {
		s.awaitLines(d, id, "attempt failed 1 500 retry", "attempt failed 2 500 dead", "message dead-lettered 2 500 dead", "message accepted 1 200 ack")
	}
}
