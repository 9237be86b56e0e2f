// Package memnet serves HTTP over pipes in memory. Unlike a socket, a pipe lets the clock of
// testing/synctest advance, so that a test of a timeout takes no time.
package memnet

import (
	"context"
	"net"
	"net/http"
	"sync"
	"testing"
)

// Serve runs the server until the test ends. The transport reaches it under any address, and nothing else.
func Serve(t *testing.T, server *http.Server) *http.Transport {
	l := &listener{conns: make(chan net.Conn), closed: make(chan struct{})}
	go server.Serve(l) //nolint:errcheck // it ends with Close
	transport := &http.Transport{DialContext: l.dial}
	t.Cleanup(func() {
		transport.CloseIdleConnections()
		server.Close()
	})
	return transport
}

// ServeDefault makes http.DefaultTransport reach the handler until the test ends. The test cannot be parallel.
func ServeDefault(t *testing.T, handler http.Handler) {
	usual := http.DefaultTransport
	http.DefaultTransport = Serve(t, &http.Server{Handler: handler})
	t.Cleanup(func() { http.DefaultTransport = usual })
}

type listener struct {
	conns     chan net.Conn
	closed    chan struct{}
	closeOnce sync.Once
}

func (l *listener) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	select {
	case l.conns <- server:
		return client, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.closeOnce.Do(func() { close(l.closed) })
	return nil
}

func (*listener) Addr() net.Addr { return &net.UnixAddr{Net: "pipe", Name: "memory"} }
