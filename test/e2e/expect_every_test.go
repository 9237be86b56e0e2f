package e2e

import (
	"net/http"
	"testing"
	"time"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

func TestQueueWithNoMessageWithinExpectEveryIsSilent(t *testing.T) {
	const expectEvery = 2 * time.Second
	s := newScene(t)
	d := s.launch(queue("expect_every: " + expectEvery.String()))
	began := d.AwaitState(s.q, health.Silent, "expect_every").Since
	s.awaitProbes(probesToFail)
	equal(t, "strict /healthz", d.Status("/healthz?strict=true"), http.StatusServiceUnavailable)
	equal(t, "/healthz", d.Status("/healthz"), http.StatusOK)
	equal(t, "/readyz", d.Status("/readyz"), http.StatusOK)
	equal(t, "the metric", d.Metric(`supervisor_queue_state{queue="`+s.q+`",state="silent"}`), 1)

	s.awaitResubscribed(s.proxy.Cut)
	equal(t, "the start of the silence after a reconnect", d.AwaitState(s.q, health.Silent).Since, began)

	// The start of the next silence shows what has ended this one, however slowly the test runs.
	requireSilenceStartsAnew := func(after time.Time) {
		t.Helper()
		d.AwaitQueue(s.q, "silent anew", func(q *health.QueueReport) bool {
			return q.State == health.Silent && !q.Since.Before(after.Add(expectEvery))
		})
	}
	sent := time.Now()
	s.Send(s.q, "m")
	s.handler.AwaitAccepted("m")
	requireSilenceStartsAnew(sent)

	paused := time.Now()
	d.Call(http.MethodPost, "/api/v1/queues/"+s.q+"/pause", rig.AdminToken)
	d.AwaitState(s.q, health.Paused)
	s.awaitReplicas(s.q, 0)
	equal(t, "strict /healthz in a pause", d.Status("/healthz?strict=true"), http.StatusOK)
	d.Call(http.MethodPost, "/api/v1/queues/"+s.q+"/resume", rig.AdminToken)
	requireSilenceStartsAnew(paused)
}
