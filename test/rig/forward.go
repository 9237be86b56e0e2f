package rig

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"testing"
)

// OwnLoopback is a loopback address that nothing else uses, so a test can take standard ports on it.
func OwnLoopback() string {
	return fmt.Sprintf("127.%d.%d.%d", 2+rand.IntN(250), rand.IntN(256), 1+rand.IntN(254))
}

// Forward passes a listener's connections on to an address, until the test ends.
func Forward(t testing.TB, listener net.Listener, to string) {
	t.Cleanup(func() { listener.Close() })
	pass := func(into, from net.Conn) {
		_, _ = io.Copy(into, from) // either side may end it
		into.Close()
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", to)
			if err != nil {
				client.Close()
				continue
			}
			go pass(server, client)
			go pass(client, server)
		}
	}()
}

// Serve answers HTTP on a listener, until the test ends.
func Serve(t testing.TB, listener net.Listener, handler http.Handler) {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: Patience}
	t.Cleanup(func() { server.Close() })
	go func() { _ = server.Serve(listener) }() // it ends with an error when it is closed
}

// ManagementProxy passes requests on to the broker's management API.
func (b *Broker) ManagementProxy() http.Handler {
	return httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: b.managementAddr})
}
