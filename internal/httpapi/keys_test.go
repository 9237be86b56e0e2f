package httpapi

import (
	"net/http"
	"testing"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/expect"
)

func TestKeysShowOnlyWithTheToken(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		const address = "ann@example.com"
		f.queues.changeOrders(func(q *health.QueueReport) { q.FairBy = "header:user" })
		f.queues.keys = health.KeysReport{FairBy: "header:user", SetAside: new(40), Keys: []health.Key{{Key: address, State: health.KeyHeld}}}

		got := f.call("GET " + orders + "/keys")
		expect.Equal(t, got.status, http.StatusOK)
		expect.Equal(t, decode[health.KeysReport](t, got.body), f.queues.keys)

		got = f.callWithoutToken("GET " + orders + "/keys")
		expect.Equal(t, got.status, http.StatusUnauthorized)
		expect.Lacks(t, got.body, address)
	})
}

func TestKeysOfAQueueWithoutFairByAreRefused(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		got := f.call("GET " + orders + "/keys")
		expect.Equal(t, got.status, http.StatusConflict)
		expect.Equal(t, decode[Problem](t, got.body).Error, `queue "orders" has no keys, since its config has no fair_by`)
	})
}
