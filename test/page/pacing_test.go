package page

import (
	"net/http"
	"testing"

	"amqp-supervisor/test/rig"
)

func TestTheWindowAndEachAddressShow(t *testing.T) {
	s := newScene(t)
	addresses := []string{"127.0.0.1", "127.0.0.2"}
	dns := rig.Must(rig.StartDNS())(t)
	defer dns.Close()
	dns.Set("pods.test", addresses...)
	pods, port := rig.NewPods(t, nil, addresses...)
	pods[1].Always(http.StatusServiceUnavailable)
	config := s.config(`queues: [{name: fixed}, {name: spread, concurrency: auto, handler: {url: 'http://pods.test:` + port + `'}}]`)
	d := dns.Build(t).Start(t, rig.WriteConfig(t, config), "NO_PROXY=*").AwaitOK()
	s.Send("spread", rig.Numbers(50)...)
	b := open(t, d.URL+"/")

	b.awaitTexts(row(1, ".window"), "Window 8 of 8")
	b.awaitText(row(2, ".window"), "of 256, auto")
	b.awaitTexts(".addresses li", "127.0.0.1 0 in flight", "127.0.0.2 left out: handler answers 503 Service Unavailable")
	b.screenshot("pacing")
	b.requireFitsPhone()
}
