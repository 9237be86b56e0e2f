package e2e

import (
	"fmt"
	"strings"
	"testing"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

func TestPauseOutlastsTheConsumerTimeoutAndAReload(t *testing.T) {
	s := newScene(t)
	s.q += "/with space%"
	keys := "queues: [{name: '<Q>', type: quorum, arguments: {x-consumer-timeout: 5000}, concurrency: %d}]"
	release := s.handler.Stall()
	d := s.start(fmt.Sprintf(keys, 1))
	s.Send(s.q, rig.Numbers(10)...)
	s.handler.AwaitRequests(1)
	out, status := d.CLI("pause", s.q)
	equal(t, "pause", status, 0)
	contains(t, out, "is paused")
	release(200)
	s.awaitBacklog(9)

	d.Reload(s.config(fmt.Sprintf(keys, 2)))
	s.awaitProbes(60)
	equal(t, "requests", len(s.handler.Requests()), 1)
	equal(t, "strict /healthz", d.Status("/healthz?strict=true"), 200)
	out, _ = d.CLI("status")
	contains(t, strings.Join(strings.Fields(out), " "), s.q+" paused", " 9 0 0 0 paused by admin")

	d.CLI("resume", s.q)
	s.handler.AwaitAccepted(rig.Numbers(10)...)
	equal(t, "requests", len(s.handler.Requests()), 10)
}

func TestPausesUseUpNoDeliveryLimit(t *testing.T) {
	s := newScene(t)
	d := s.start(queue("type: quorum, rate_limit: 0.001"))
	s.Send(s.q, "takes the only token", "a", "b")
	for range 25 {
		d.AwaitQueue(s.q, "holding both messages", func(q *health.QueueReport) bool { return q.Unacked == 2 && q.Totals.Ack == 1 })
		d.Call("POST", "/api/v1/queues/"+s.q+"/pause?local=true", rig.AdminToken)
		s.awaitBacklog(2)
		d.Call("POST", "/api/v1/queues/"+s.q+"/resume", rig.AdminToken)
	}
	d.Reload(s.config(queue("type: quorum")))
	s.handler.AwaitAccepted("a", "b")
}

func TestAdminRoutesNeedTheToken(t *testing.T) {
	s := newScene(t)
	on, off := s.start(""), s.start("http: {}")
	for _, route := range []string{"POST /pause", "POST /resume", "POST /dead/replay", "GET /dead", "GET /dead/summary", "GET /dead/export", "POST /dead/drop?all=true"} {
		method, rest, _ := strings.Cut(route, " ")
		path := "/api/v1/queues/" + s.q + rest
		for token, want := range map[string]int{"": 401, "wrong": 401, rig.AdminToken + "x": 401, rig.AdminToken: 200} {
			status, _ := on.Call(method, path, token)
			equal(t, route+" with "+token, status, want)
			status, body := off.Call(method, path, token)
			equal(t, route+" while off", status, 403)
			contains(t, body, "http.admin_token")
		}
		status, _ := on.Call(method, "/api/v1/queues/nope"+rest, rig.AdminToken)
		equal(t, route+" of an unknown queue", status, 404)
	}
	status, _ := on.Call("POST", "/api/v1/queues/"+s.q+"/dead/import", "wrong")
	equal(t, "an import with a wrong token", status, 401)
}
