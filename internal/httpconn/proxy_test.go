package httpconn

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
)

func relay(p peer, address string) {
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
	settings := handler.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	settings.ServerName = "127.0.0.1"

	web := serve(t, func(p peer) {
		switch req, err := http.ReadRequest(p.in); {
		case err != nil:
		case req.Header.Get("Proxy-Authorization") != "Basic dXNlcjpwQHNz":
			fmt.Fprint(p, "HTTP/1.1 407 Who\r\n\r\n")
		case req.Method != http.MethodConnect:
			fmt.Fprint(p, "HTTP/1.1 200 OK\r\n\r\nproxy: ", req.RequestURI)
		case req.RequestURI == address:
			fmt.Fprint(p, "HTTP/1.1 200 OK\r\n\r\n")
			relay(p, address)
		}
	})
	socks := serve(t, func(p peer) {
		_, _ = p.in.Discard(3) // a greeting that offers no login
		fmt.Fprint(p, "\x05\x00")
		_, _ = p.in.Discard(10) // a request for an IPv4 address
		fmt.Fprint(p, "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00")
		relay(p, address)
	})
	babbler := serve(t, func(p peer) { p.answer(strings.Repeat("x", 5000) + "\r\n") })

	for _, c := range []struct{ scheme, proxy, want string }{
		{"http", "http://user:p%40ss@" + web.Host, "proxy: http://" + address + "/hook?a=1"},
		{"https", "http://user:p%40ss@" + web.Host, "handler: /hook?a=1"},
		{"https", "socks5://" + socks.Host, "handler: /hook?a=1"},
		{"http", "http://user:wrong@" + web.Host, "unseen: proxy: it answers 407; put valid credentials in its URL"},
		{"https", "http://user:wrong@" + web.Host, "unseen: proxy: CONNECT was answered with 407"},
		{"https", "http://" + babbler.Host, "unseen: proxy: the answer is not valid HTTP"},
	} {
		proxy, err := url.Parse(c.proxy)
		if err != nil {
			t.Fatal(err)
		}
		client := open(t, &url.URL{Scheme: c.scheme, Host: address, Path: "/hook", RawQuery: "a=1"}, proxy, settings)
		req := request(client, 0)
		req.BodyLimit = func(int) int64 { return 1000 }
		resp, err := client.Do(t.Context(), req)
		got := string(resp.Body)
		if isConnectError(err) {
			got = "unseen: " + err.Error()
		}
		if got != c.want {
			t.Errorf("%s through %s: got %.100q, %.100v; want %q", c.scheme, c.proxy, got, err, c.want)
		}
	}
}
