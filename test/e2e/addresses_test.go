package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"amqp-supervisor/test/rig"
)

func TestOneOfThreePodsFails(t *testing.T) {
	const count = 600
	s := newScene(t)
	addresses := []string{"127.0.0.1", "127.0.0.2", "127.0.0.3"}
	dns := rig.Must(rig.StartDNS())(t)
	defer dns.Close()
	dns.Set("pods.test", addresses...)
	pods, port := rig.NewPods(t, nil, addresses...)
	bad, good := pods[0], pods[1:]
	bad.Always(http.StatusServiceUnavailable)

	config := s.config(queue("retry: {max_attempts: 1}, handler: {url: 'http://pods.test:" + port + "'}"))
	d := dns.Build(t).Start(t, rig.WriteConfig(t, config), "NO_PROXY=*").AwaitOK()
	s.daemons = append(s.daemons, d)
	s.Send(s.q, rig.Numbers(count)...)
	accepted := map[string]bool{}
	rig.Await(t, "every message to be accepted", func() bool {
		for _, body := range append(good[0].Accepted(), good[1].Accepted()...) {
			accepted[body] = true
		}
		return len(accepted) == count
	})
	s.awaitSettled()
	for _, pod := range good {
		equal(t, "a fair share at "+pod.Addr, len(pod.Accepted()) > count/5, true)
	}
	equal(t, "few requests at the bad pod", len(bad.Requests()) < count/20, true)

	out, _ := d.CLI("status")
	contains(t, out, "address 127.0.0.1 is left out: handler answers 503", "address 127.0.0.2 is in use")
	for address, up := range map[string]float64{"127.0.0.1": 0, "127.0.0.2": 1} {
		equal(t, address+" is up", d.Metric(fmt.Sprintf(`supervisor_handler_address_up{address=%q,queue=%q}`, address, s.q)), up)
	}
	lacks(t, d.Output.String(), "queue is holding")

	bad.Always(http.StatusOK)
	rig.Await(t, "the mended pod to have its share", func() bool {
		s.Send(s.q, "more")
		return len(bad.Accepted()) >= 10
	})
	for _, pod := range pods {
		for _, r := range pod.Requests() {
			equal(t, "the attempt of "+r.Body, r.Attempt(), "1")
			equal(t, "Host", r.Host, "pods.test:"+port)
		}
	}
	equal(t, "dead letters", s.Inspect(s.q+".dead").Messages, 0)
}
