package management

import (
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/rig"
)

func TestTheLoginGoesOnlyToTheBrokersHost(t *testing.T) {
	var strayed atomic.Int64
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { strayed.Add(1) }))
	defer elsewhere.Close()
	t.Setenv("HTTP_PROXY", elsewhere.URL)
	t.Setenv("NO_PROXY", "nothing.test")

	// No proxy is used for a loopback address, so the broker needs a name.
	host := rig.OwnLoopback()
	dns := rig.Must(rig.StartDNS())(t)
	defer dns.Close()
	dns.Set("rabbit.test", host)
	defer func(usual *net.Resolver) { net.DefaultResolver = usual }(net.DefaultResolver)
	net.DefaultResolver = dns.Resolver()
	rig.Serve(t, rig.Listen(t, host+":15672"), http.RedirectHandler(elsewhere.URL, http.StatusTemporaryRedirect))

	cfg := rig.Must(config.Parse([]byte("broker: {urls: ['amqp://rabbit.test']}\nqueues: [{name: q, handler: {url: 'http://h'}}]"), nil))(t)
	_, err := New(&cfg.Broker).Read(t.Context(), "/", nil)
	expect.Equal(t, statusOf(err), http.StatusTemporaryRedirect)
	expect.Equal(t, strayed.Load(), 0)
}

func TestAnAbsentAPIIsAskedRarely(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBackoff()
		nextGap := func() time.Duration {
			began := time.Now()
			b.wait(t.Context())
			return time.Since(began)
		}
		for _, seconds := range []int{30, 60, 120, 240, 480, 600, 600} {
			expect.Equal(t, nextGap(), time.Duration(seconds)*time.Second)
		}
		// A broker that comes up brings the next try forward, but one that flaps does not for long.
		for _, seconds := range []int{5, 5, 5, 30, 60} {
			b.noteBrokerIsUp()
			expect.Equal(t, nextGap(), time.Duration(seconds)*time.Second)
		}
	})
}
