package webhook

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/rig"
)

var (
	dns   *rig.DNS
	three = []string{"127.0.0.1", "127.0.0.2", "127.0.0.3"}
)

func TestMain(m *testing.M) {
	var err error
	dns, err = rig.StartDNS()
	proxy, proxyErr := startTunnels()
	if err := errors.Join(err, proxyErr); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer dns.Close()
	net.DefaultResolver = dns.Resolver()
	os.Setenv("HTTPS_PROXY", proxy)
	os.Setenv("NO_PROXY", ".test")
	m.Run()
}

func requestCounts(pods []*rig.Handler) (counts []int) {
	for _, pod := range pods {
		counts = append(counts, len(pod.Requests()))
	}
	return counts
}

func mustAccept(t *testing.T, c *Client, count int) {
	t.Helper()
	for range count {
		if got := c.try(blank(1)); got.Outcome != delivery.Ack {
			t.Fatalf("got %+v", got)
		}
	}
}

func TestEachAddressIsAskedByTheName(t *testing.T) {
	ca := rig.NewCertificate(t, "ca", nil)
	pods, port := rig.NewPods(t, &tls.Config{Certificates: []tls.Certificate{rig.NewCertificate(t, "tls.test", ca).Certificate}}, three...)
	dns.Set("tls.test", three...)
	mustAccept(t, newClient(t, "https://tls.test:"+port, "handler: {tls: {ca_file: "+ca.CertFile+"}}"), 9)
	expect.Equal(t, requestCounts(pods), []int{3, 3, 3})
	for _, pod := range pods {
		_, connections := pod.Load()
		expect.Equal(t, connections, 1)
		first := pod.Requests()[0]
		expect.Equal(t, []string{first.Host, first.TLS.ServerName}, []string{"tls.test:" + port, "tls.test"})
	}
}

func TestARefusedRequestGoesToTheNextAddress(t *testing.T) {
	pods, port := rig.NewPods(t, nil, three...)
	dns.Set("refusing.test", three...)
	pods[0].Stop()
	c := newClient(t, "http://refusing.test:"+port, "")
	mustAccept(t, c, 4)
	expect.Equal(t, c.Addresses(), []delivery.Address{
		{Address: three[0], LeftOut: true, Reason: "handler refuses connections"}, {Address: three[1]}, {Address: three[2]},
	})

	pods[1].Stop()
	pods[2].Stop()
	expect.Equal(t, c.Send(t.Context(), delivery.Request{Messages: blank(1), Caution: delivery.NewConnection}), notSent("handler refuses connections"))
}

func TestABrokenConnectionIsFollowedUpAtItsAddress(t *testing.T) {
	pods, port := rig.NewPods(t, nil, three[:2]...)
	dns.Set("breaking.test", three[:2]...)
	c := newClient(t, "http://breaking.test:"+port, "")
	mustAccept(t, c, 2)
	var tries atomic.Int32
	pods[0].Answer(func(r *rig.Request) int {
		if tries.Add(1) == 2 {
			pods[0].Stop()
		}
		hangUp(r.Writer)
		return 0
	})
	got := c.try(blank(1))
	expect.Equal(t, []bool{got.Reach == delivery.Unanswered, got.SentTwice, got.HandlerDown, got.OtherAddresses}, []bool{true, true, true, true})
	expect.Equal(t, requestCounts(pods), []int{3, 1})
}

func TestPodsComeAndGo(t *testing.T) {
	t.Parallel()
	pods, port := rig.NewPods(t, nil, three...)
	dns.Set("scaling.test", three[0])
	c := newClient(t, "http://scaling.test:"+port, "")
	mustAccept(t, c, 1)
	expect.Equal(t, c.Addresses(), nil)

	dns.Set("scaling.test", three[1:]...)
	rig.Await(t, "the new pods", func() bool {
		mustAccept(t, c, 1)
		return c.Addresses() != nil
	})
	before := requestCounts(pods)
	mustAccept(t, c, 4)
	expect.Equal(t, requestCounts(pods), []int{before[0], before[1] + 2, before[2] + 2})
}

func TestANameWithOneAddressInEachFamily(t *testing.T) {
	_, port := rig.NewPods(t, nil, three[0])
	dns.Set("dual.test", "::1", three[0])
	c := newClient(t, "http://dual.test:"+port, "")
	mustAccept(t, c, 3)
	expect.Equal(t, c.Addresses(), nil)
}

func TestAnUnknownNameIsAHold(t *testing.T) {
	if got := newClient(t, "http://unknown.test", "").try(blank(1)); got.Reach != delivery.NotSent || !strings.Contains(got.Reason, "no such host") {
		t.Errorf("got %+v", got)
	}
}

func TestTheTokenEndpointIsNotStuckOnOneAddress(t *testing.T) {
	endpoints, port := rig.NewPods(t, nil, three...)
	dns.Set("token.test", three...)
	endpoints[0].Always(http.StatusServiceUnavailable)
	endpoints[1].Stop()
	endpoints[2].Answer(func(r *rig.Request) int {
		grant(r.Writer, "token")
		return 0
	})
	c := newClient(t, rig.NewHandler(t).URL(), oauth2Keys("http://token.test:"+port))
	expect.Equal(t, c.try(blank(1)).Reach, delivery.NotSent)
	mustAccept(t, c, 1)
}

func TestANameThatHasLostItsAddressesIsAHold(t *testing.T) {
	t.Parallel()
	pods, port := rig.NewPods(t, nil, three[:2]...)
	dns.Set("headless.test", three[0])
	c := newClient(t, "http://headless.test:"+port, "")
	mustAccept(t, c, 1)

	dns.Set("headless.test")
	rig.Await(t, "a hold", func() bool { return c.try(blank(1)).Outcome == delivery.Hold })
	before := len(pods[0].Requests())
	requireHoldThatSays(t, c.try(blank(1)), "headless.test", "no such host")
	dns.Set("headless.test", three[1])
	mustAccept(t, c, 1)
	expect.Equal(t, requestCounts(pods), []int{before, 1})
}

func TestTheTokenEndpointIsLookedUpForEachToken(t *testing.T) {
	endpoints, port := rig.NewPods(t, nil, three[0])
	endpoints[0].Answer(func(r *rig.Request) int {
		grant(r.Writer, "token")
		return 0
	})
	dns.Set("vanishing.test", three[0])
	handler := rig.NewHandler(t)
	handler.Always(http.StatusUnauthorized) // which discards the token
	c := newClient(t, handler.URL(), oauth2Keys("http://vanishing.test:"+port))
	expect.Equal(t, c.try(blank(1)).Status, http.StatusUnauthorized)
	dns.Set("vanishing.test")
	requireHoldThatSays(t, c.try(blank(1)), "OAuth2 token", "no such host")
	expect.Equal(t, requestCounts(endpoints), []int{1})
}
