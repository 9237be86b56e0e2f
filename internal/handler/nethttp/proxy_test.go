package nethttp

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"amqp-supervisor/internal/handler/transport"
	"amqp-supervisor/test/rig"
)

// peer is the proxy's end of a connection.
type peer struct {
	net.Conn
	in *bufio.Reader
}

// serve returns the address of a proxy. settings may be nil.
func serve(t *testing.T, settings *tls.Config, handle func(peer)) string {
	listener := rig.Listen(t, "127.0.0.1:0")
	t.Cleanup(func() { listener.Close() })
	if settings != nil {
		listener = tls.NewListener(listener, settings)
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			handle(peer{conn, bufio.NewReader(conn)})
			conn.Close()
		}
	}()
	return listener.Addr().String()
}

func (p peer) relay(address string) {
	upstream, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	go func() {
		defer upstream.Close()
		_, _ = io.Copy(upstream, p.in)
	}()
	_, _ = io.Copy(p, upstream)
}

func TestProxies(t *testing.T) {
	handler := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "handler: ", r.RequestURI, r.Header.Get("Proxy-Authorization"))
	}))
	defer handler.Close()
	address := handler.Listener.Addr().String()
	loadTLS := func() (*tls.Config, error) {
		return handler.Client().Transport.(*http.Transport).TLSClientConfig.Clone(), nil
	}

	webProxy := func(p peer) {
		switch req, err := http.ReadRequest(p.in); {
		case err != nil:
		case req.Header.Get("Proxy-Authorization") != "Basic dXNlcjpwQHNz":
			fmt.Fprint(p, "HTTP/1.1 407 Who\r\n\r\n")
		case req.Method != http.MethodConnect:
			fmt.Fprint(p, "HTTP/1.1 200 OK\r\n\r\nproxy: ", req.RequestURI)
		case req.RequestURI == address:
			fmt.Fprint(p, "HTTP/1.1 200 OK\r\n\r\n")
			p.relay(address)
		}
	}
	web, secured := serve(t, nil, webProxy), serve(t, handler.TLS, webProxy)
	socks := serve(t, nil, func(p peer) {
		_, _ = p.in.Discard(3) // a greeting that offers no login
		fmt.Fprint(p, "\x05\x00")
		_, _ = p.in.Discard(10) // a request for an IPv4 address
		fmt.Fprint(p, "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00")
		p.relay(address)
	})
	babbler := serve(t, nil, func(p peer) {
		_, _ = http.ReadRequest(p.in)
		fmt.Fprint(p, strings.Repeat("x", 5000)+"\r\n")
	})

	for _, c := range []struct{ scheme, proxy, want string }{
		{"http", "http://user:p%40ss@" + web, "proxy: http://" + address + "/a%2Fb?a=1"},
		{"https", "http://user:p%40ss@" + web, "handler: /a%2Fb?a=1"},
		{"https", "socks5://" + socks, "handler: /a%2Fb?a=1"},
		{"http", "http://user:wrong@" + web, "unseen: the proxy answers 407"},
		{"https", "http://user:wrong@" + web, "unseen: through the proxy: CONNECT was answered with 407"},
		{"https", "http://" + babbler, "unseen: through the proxy: malformed HTTP"},
		// It has the handler's certificate, which is trusted for the handler alone.
		{"https", "https://user:p%40ss@" + secured, "unseen: through the proxy: tls: failed to verify"},
	} {
		settings := Settings{Scheme: c.scheme, Host: address, Proxy: rig.Must(url.Parse(c.proxy))(t)}
		if c.scheme == "https" {
			settings.LoadTLS = loadTLS
		}
		pool := transport.NewPool(transport.Endpoint{Host: settings.Proxy.Hostname(), Port: settings.Proxy.Port()}, Protocol(settings), time.Hour, nil)
		resp, err := pool.Do(t.Context(), &transport.Request{
			Target: []byte("/a%2Fb?a=1"), Header: transport.Header(nil).With("Host", address), Deadline: time.Now().Add(rig.Patience), BodyLimit: func(int) int64 { return 1000 },
		})
		pool.Close()
		got := string(resp.Body)
		if transport.IsNotSent(err) {
			got = "unseen: " + err.Error()
		}
		if !strings.HasPrefix(got, c.want) || err == nil && got != c.want || len(got) > 400 {
			t.Errorf("%s through %s: got %.500q, %.100v; want %q", c.scheme, c.proxy, got, err, c.want)
		}
	}
}
