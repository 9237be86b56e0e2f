package webhook

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/rig"
)

// startVerifyingServer is a Go server, which refuses a certificate with a TLS alert.
func startVerifyingServer(t *testing.T, pki rig.MutualTLS, version uint16) string {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{
		Certificates: []tls.Certificate{pki.Server.Certificate}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool(),
		MaxVersion: version, NextProtos: []string{"h2", "http/1.1"},
	}
	server.TLS.ClientCAs.AddCert(pki.CA.Leaf)
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL
}

func requireHoldThatSays(t *testing.T, got delivery.Result, words ...string) {
	t.Helper()
	for _, word := range words {
		if got.Reach != delivery.NotSent || got.Outcome != delivery.Hold || !strings.Contains(got.Reason, word) {
			t.Fatalf("got %+v, want a hold that says %q", got, word)
		}
	}
}

func TestARefusedCertificateIsAHoldThatNamesIt(t *testing.T) {
	t.Parallel()
	pki, now := rig.NewMutualTLS(t), time.Now()
	good, expired, early := pki.Client(t, now.Add(time.Hour)), pki.Client(t, now.Add(-time.Hour)), pki.Client(t, now.Add(72*time.Hour))
	// The first is presented, since its issuer has the name that the server asks for. The second is not.
	forged := rig.NewMutualTLS(t).Client(t, now.Add(time.Hour))
	foreign := rig.NewCertificate(t, "client", rig.NewCertificate(t, "another ca", nil))
	for server, url := range map[string]string{
		"nginx":       pki.StartNginx(t, "location / { return 204; }"),
		"nginx's 495": pki.StartNginx(t, "error_page 495 =495 /bad; error_page 496 =496 /none; location / { return 204; } location /bad { return 200 no; } location /none { return 200 no; }"),
		"Go, TLS 1.2": startVerifyingServer(t, pki, tls.VersionTLS12),
		"Go, TLS 1.3": startVerifyingServer(t, pki, tls.VersionTLS13),
	} {
		for _, protocol := range []string{"http1", "http2"} {
			t.Run(server+", "+protocol, func(t *testing.T) {
				presenting := func(c *rig.Certificate) *Client {
					return newClient(t, url, fmt.Sprintf("handler: {protocol: %s, %s}", protocol, pki.Keys(c)))
				}
				mustAccept(t, presenting(good), 1)
				for certificate, words := range map[*rig.Certificate][]string{
					expired: {expired.CertFile, "expired at " + expired.Leaf.NotAfter.Format(time.RFC3339)},
					early:   {early.CertFile, "not valid before"},
					forged:  {forged.CertFile},
					foreign: {foreign.CertFile},
					nil:     {"no client certificate"},
				} {
					for _, size := range []int{0, 1 << 20} {
						requireHoldThatSays(t, presenting(certificate).try(items(message.Message{Body: make([]byte, size)})), words...)
					}
				}
			})
		}
	}
}

func TestA400InAProxysOwnWordsIsAHoldWhileTheCertificateIsExpired(t *testing.T) {
	t.Parallel()
	pki := rig.NewMutualTLS(t)
	url := pki.StartNginx(t, "error_page 495 =400 /sorry; location / { return 400 invalid; } location /sorry { return 200 sorry; }")
	for _, protocol := range []string{"http1", "http2"} {
		certificate := pki.Client(t, time.Now().Add(-time.Hour))
		c := newClient(t, url, fmt.Sprintf("handler: {protocol: %s, %s}", protocol, pki.Keys(certificate)))
		requireHoldThatSays(t, c.try(blank(1)), certificate.CertFile, "expired")
		certificate.RotateTo(t, pki.Client(t, time.Now().Add(time.Hour)))
		got := c.try(blank(1))
		expect.Equal(t, []string{string(got.Outcome), got.Excerpt}, []string{"dead", "invalid"})
	}
}

func TestATokenEndpointThatRefusesAnExpiredCertificateHasItNamed(t *testing.T) {
	t.Parallel()
	pki := rig.NewMutualTLS(t)
	expired := pki.Client(t, time.Now().Add(-time.Hour))
	keys := fmt.Sprintf("handler: {oauth2: {token_url: %q, client_id: id}, %s}", pki.StartNginx(t, ""), pki.Keys(expired))
	requireHoldThatSays(t, newClient(t, rig.NewHandler(t).URL(), keys).try(blank(1)), "OAuth2 token", expired.CertFile, "expired")
}

func TestAHandlerThatEchoesAProxysWordsIsBelieved(t *testing.T) {
	c := newClient(t, obliging(t), "")
	expect.Equal(t, c.try(asking(400, "400 The SSL certificate error")).Outcome, delivery.Dead)
	expect.Equal(t, c.try(asking(200, "PHP Request Startup: POST Content-Length of 9 bytes")).Outcome, delivery.Ack)
}
