package e2e

import (
	"fmt"
	"testing"
	"time"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

func TestExpiredCertificateHoldsItsQueueUntilItIsRenewed(t *testing.T) {
	const count = 300
	s, pki := newScene(t), rig.NewMutualTLS(t)
	expired, renewed := pki.Client(t, time.Now().Add(-time.Hour)), pki.Client(t, time.Now().Add(time.Hour))
	url := pki.StartNginx(t, "location / { proxy_pass "+s.handler.URL()+"; }")
	queues := fmt.Sprintf("queues: [{name: <Q>, retry: {max_attempts: 1}, handler: {url: %q, %s}}, {name: <Q>.other}", url, pki.Keys(expired))
	d := s.start(queues + "]")
	s.Send(s.q, rig.Numbers(count)...)
	d.AwaitQueue(s.q, "past its first requests", func(q *health.QueueReport) bool { return q.Totals.Hold+q.Totals.Dead > 0 })
	equal(t, "dead letters", d.Queue(s.q).Totals.Dead, 0)
	d.AwaitState(s.q, health.Holding, expired.CertFile, "expired")
	expiry := fmt.Sprintf(`supervisor_client_certificate_expiry_timestamp_seconds{file=%q,use="handler"}`, expired.CertFile)
	equal(t, "the expiry", d.Metric(expiry), float64(expired.Leaf.NotAfter.Unix()))

	d.Reload(s.config(queues + ", {name: <Q>.added}]"))
	s.awaitReplicas(s.q+".added", 1)
	s.Send(s.q+".other", "other")
	s.handler.AwaitAccepted("other")

	expired.RotateTo(t, renewed)
	equal(t, "the renewed expiry", d.Metric(expiry), float64(renewed.Leaf.NotAfter.Unix()))
	s.handler.AwaitAccepted(rig.Numbers(count)...)
	s.requireFirstAttemptsOnly()
	equal(t, "dead letters", s.Inspect(s.q+".dead").Messages, 0)
}

func TestCheckShowsEveryClientCertificateAndFailsOnAnExpiredOne(t *testing.T) {
	s, pki := newScene(t), rig.NewMutualTLS(t)
	s.needsAQueue(readsNoMessage)
	uses := []string{"broker", "management", "handler"}
	for _, expiredUse := range append([]string{"none"}, uses...) {
		certificates := map[string]*rig.Certificate{expiredUse: pki.Client(t, time.Now().Add(-time.Hour))}
		for _, use := range uses {
			if use != expiredUse {
				certificates[use] = pki.Client(t, time.Now().Add(time.Hour))
			}
		}
		out, status := s.check(fmt.Sprintf("broker: {urls: ['amqps://127.0.0.1:1'], %s, management: {url: 'https://127.0.0.1:1', %s}}\n",
			pki.Keys(certificates["broker"]), pki.Keys(certificates["management"])) +
			queue("handler: {url: 'https://127.0.0.1:1', "+pki.Keys(certificates["handler"])+"}"))
		for _, use := range uses {
			verb := "is valid until"
			if use == expiredUse {
				verb = "expired at"
			}
			c := certificates[use]
			contains(t, out, fmt.Sprintf("%s: the client certificate %q %s %s", use, c.CertFile, verb, c.Leaf.NotAfter.Format(time.RFC3339)))
		}
		if expiredUse == "none" {
			equal(t, "the exit status", status, 0)
		} else {
			equal(t, "the exit status for an expired one of the "+expiredUse, status, 1)
		}
	}
}
