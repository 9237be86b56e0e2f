//go:build long && linux

package bench

import (
	"crypto/tls"
	"net"
	"net/http"
	"path/filepath"
	"testing"

	"amqp-supervisor/test/rig"
)

// transport is a way to reach the sink.
type transport struct{ tls, http2, socket bool }

// newSink speaks only the transport's protocol, so that no consumer can fall back to another.
func (t transport) newSink(b *testing.B, w workload, certificate *rig.Certificate) *sink {
	s := newUnstartedSink(w.count, w.delay)
	s.Config.Protocols = new(http.Protocols)
	s.Config.Protocols.SetHTTP1(!t.http2)
	s.Config.Protocols.SetHTTP2(t.http2)
	s.Config.Protocols.SetUnencryptedHTTP2(t.http2)
	if t.http2 {
		s.EnableHTTP2, s.keys = true, "protocol: http2, "
	}
	switch {
	case t.socket:
		path := filepath.Join(rig.ShortTempDir(b), "sink.sock")
		s.Listener.Close()
		s.Listener = rig.Must(net.Listen("unix", path))(b)
		s.Start()
		s.URL, s.keys = "http://localhost", s.keys+"socket: "+path
	case t.tls:
		s.TLS = &tls.Config{Certificates: []tls.Certificate{certificate.Certificate}}
		s.StartTLS()
	default:
		s.Start()
	}
	return s
}

// withoutOwnClient has net/http speak HTTP/1.1 too. It shows whether httpconn is worth its code.
func withoutOwnClient(b *testing.B) build {
	overlay := rig.Overlay(b, rig.Edit{File: "internal/handler/webhook/link.go", Old: "if settings.Proxy != nil {", New: "if settings.Proxy != nil || !settings.HTTP2 {"})
	return build{"supervisor on net/http", rig.Must(rig.Build(b.TempDir(), "-overlay", overlay))(b)}
}

// BenchmarkTransports drains the main backlog by each way of reaching an HTTP handler.
func BenchmarkTransports(b *testing.B) {
	usual, _ := plain(b)
	current, released := thisBuild().sending(b, 1), latestRelease(b).sending(b, 1)
	type row struct {
		consumer consumer
		over     string
		transport
	}
	rows := []row{
		{usual, "HTTP/1.1 with TLS", transport{tls: true}},
		{current, "HTTP/1.1 with TLS", transport{tls: true}},
		{withoutOwnClient(b).sending(b, 1), "HTTP/1.1 with TLS", transport{tls: true}},
		{released, "HTTP/1.1 with TLS", transport{tls: true}},
		{current, "HTTP/2 with TLS", transport{tls: true, http2: true}},
		{current, "HTTP/2", transport{http2: true}},
		{current, "HTTP/1.1", transport{}},
		{current, "HTTP/1.1 on a Unix socket", transport{socket: true}},
	}
	ca := rig.NewCertificate(b, "ca", nil)
	b.Setenv("SSL_CERT_FILE", ca.CertFile) // every consumer inherits it
	w, client, certificate := workloads[0], rig.NewClient(b, suite.Broker.URL()), rig.NewCertificate(b, "sink", ca)
	results := inTurns(b, rows, func(r row) []float64 { return w.drain(b, client, r.consumer, r.newSink(b, w, certificate)) })
	printBacklog(w.name, results, func(i int) string { return rows[i].consumer.name + ", " + rows[i].over })
}
