package webhook

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/fcgi"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/test/rig"
)

// way is one of the ways to reach a handler.
type way struct {
	protocol             string
	tls, socket, proxied bool
}

var ways = map[string]way{
	"http1":             {protocol: config.ProtocolHTTP1},
	"http1 by TLS":      {protocol: config.ProtocolHTTP1, tls: true},
	"http1 by socket":   {protocol: config.ProtocolHTTP1, socket: true},
	"http1 by tunnel":   {protocol: config.ProtocolHTTP1, tls: true, proxied: true},
	"http2":             {protocol: config.ProtocolHTTP2},
	"http2 by TLS":      {protocol: config.ProtocolHTTP2, tls: true},
	"http2 by socket":   {protocol: config.ProtocolHTTP2, socket: true},
	"http2 by tunnel":   {protocol: config.ProtocolHTTP2, tls: true, proxied: true},
	"fastcgi":           {protocol: config.ProtocolFastCGI},
	"fastcgi by socket": {protocol: config.ProtocolFastCGI, socket: true},
}

func onEachWay(t *testing.T, test func(*testing.T, way)) {
	t.Parallel()
	for name, w := range ways {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, w)
		})
	}
}

func (w way) keepsConnections() bool { return w.protocol != config.ProtocolFastCGI }

// Only this name goes through the proxy, which takes it for 127.0.0.1.
const proxiedName = "proxied.example"

// startTunnels serves CONNECT until the process ends.
func startTunnels() (url string, _ error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	go func() { _ = http.Serve(listener, http.HandlerFunc(tunnel)) }()
	return "http://" + listener.Addr().String(), nil
}

func tunnel(w http.ResponseWriter, r *http.Request) {
	upstream, err := net.Dial("tcp", "127.0.0.1:"+r.URL.Port())
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	defer upstream.Close()
	client, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer client.Close()
	fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		if _, err := io.Copy(upstream, client); err == nil {
			upstream.Close()
		}
	}()
	_, _ = io.Copy(client, upstream)
}

// server speaks one way, and no other.
type server struct {
	net.Listener
	t       *testing.T
	way     way
	origin  string
	access  string // the handler's keys, but for the URL and the protocol
	mu      sync.Mutex
	sockets []net.Conn
	closing bool // it closes each connection at once, like a forwarder with nothing behind it
}

func (w way) serve(t *testing.T, handle http.HandlerFunc, tune ...func(*http.Server)) *server {
	s := &server{t: t, way: w, origin: "http://localhost"}
	if w.socket {
		path := filepath.Join(rig.ShortTempDir(t), "s")
		s.Listener, s.access = rig.Must(net.Listen("unix", path))(t), "socket: "+path
	} else {
		s.Listener = rig.Listen(t, rig.Loopback(rig.FreePort()))
		s.origin = "http://" + s.Addr().String()
	}
	t.Cleanup(s.crash)
	if w.protocol == config.ProtocolFastCGI {
		go func() { _ = fcgi.Serve(s, handle) }()
		return s
	}
	web := &http.Server{Handler: handle, Protocols: new(http.Protocols), ErrorLog: log.New(io.Discard, "", 0)}
	web.Protocols.SetHTTP1(w.protocol == config.ProtocolHTTP1)
	web.Protocols.SetHTTP2(w.protocol == config.ProtocolHTTP2)
	web.Protocols.SetUnencryptedHTTP2(w.protocol == config.ProtocolHTTP2)
	serve := func() { _ = web.Serve(s) }
	if w.tls {
		ca := rig.NewCertificate(t, "ca", nil)
		web.TLSConfig = &tls.Config{Certificates: []tls.Certificate{rig.NewCertificate(t, proxiedName, ca).Certificate}}
		s.origin, s.access = "https://"+s.Addr().String(), "tls: {ca_file: "+ca.CertFile+"}"
		serve = func() { _ = web.ServeTLS(s, "", "") }
	}
	if w.proxied {
		s.origin = strings.Replace(s.origin, "127.0.0.1", proxiedName, 1)
	}
	for _, change := range tune {
		change(web)
	}
	go serve()
	return s
}

func (s *server) Accept() (net.Conn, error) {
	socket, err := s.Listener.Accept()
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.sockets = append(s.sockets, socket); s.closing {
			socket.Close()
		}
	}
	return socket, err
}

func (s *server) connections() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.sockets)
}

func (s *server) hangUp() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, socket := range s.sockets {
		socket.Close()
	}
}

func (s *server) crash() {
	s.Close()
	s.hangUp()
}

func (s *server) closeEachConnection() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closing = true
}

func (s *server) client(path, keys string) *Client {
	return s.clientSpeaking(s.way.protocol, path, keys)
}

func (s *server) clientSpeaking(protocol, path, keys string) *Client {
	handler := fmt.Sprintf("url: %q, protocol: %s, ", s.origin+path, protocol)
	if protocol == config.ProtocolFastCGI {
		handler += "script: /app/index.php, "
	}
	return newSharingClient(s.t, new(Shared), handler+s.access, keys)
}
