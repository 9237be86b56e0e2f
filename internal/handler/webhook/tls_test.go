package webhook

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/rig"
)

func TestTLS(t *testing.T) {
	ca := rig.NewCertificate(t, "ca", nil)
	handler, known := rig.NewCertificate(t, "handler.test", ca), rig.NewCertificate(t, "known", ca)
	clients := x509.NewCertPool()
	clients.AddCert(ca.Leaf)
	trust := "ca_file: " + ca.CertFile + ", server_name: handler.test"
	presenting := func(c *rig.Certificate) string { return "cert_file: " + c.CertFile + ", key_file: " + c.KeyFile + ", " }

	// In 1.3 the client learns of a refusal only after it has sent its request.
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		server.TLS = &tls.Config{Certificates: []tls.Certificate{handler.Certificate}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: clients, MaxVersion: version}
		server.StartTLS()
		t.Cleanup(server.Close)
		url := strings.Replace(server.URL, "127.0.0.1", "localhost", 1) // a name that the certificate lacks
		// Its issuer has the name that the server asks for, or the client would not present it.
		stranger := rig.NewCertificate(t, "stranger", rig.NewCertificate(t, "ca", nil))
		for keys, want := range map[string]delivery.Outcome{
			presenting(known) + trust:                       delivery.Ack,
			presenting(known) + "ca_file: " + ca.CertFile:   delivery.Hold,
			presenting(known) + "server_name: handler.test": delivery.Hold,
			presenting(stranger) + trust:                    delivery.Hold,
			trust:                                           delivery.Hold,
		} {
			c := newClient(t, url, "handler: {tls: {"+keys+"}}")
			for _, size := range []int{0, 100 << 10, 1 << 20} {
				if got := c.try(items(message.Message{Body: make([]byte, size)})); got.Outcome != want || (got.Reach == delivery.NotSent) != (want == delivery.Hold) {
					t.Errorf("%s, %s, %d bytes: got %+v, want %s", tls.VersionName(version), keys, size, got, want)
				}
			}
		}

		rotated := newClient(t, url, "handler: {tls: {"+presenting(stranger)+trust+"}}")
		expect.Equal(t, rotated.try(blank(1)).Outcome, delivery.Hold)
		stranger.RotateTo(t, rig.NewCertificate(t, "known", ca))
		expect.Equal(t, rotated.try(blank(1)).Outcome, delivery.Ack)
	}
}
