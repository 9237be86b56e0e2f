package rig

import (
	"crypto/tls"
	"net"
	"net/http"
	"strconv"
	"testing"
)

// NewPods returns a running handler at each of the loopback addresses, all on one port. settings may be nil.
func NewPods(t testing.TB, settings *tls.Config, addresses ...string) (pods []*Handler, port string) {
	port = strconv.Itoa(FreePort())
	for _, address := range addresses {
		h := &Handler{t: t, Addr: net.JoinHostPort(address, port), TLS: settings}
		h.Always(http.StatusOK)
		h.Start()
		t.Cleanup(h.Stop)
		pods = append(pods, h)
	}
	return pods, port
}
