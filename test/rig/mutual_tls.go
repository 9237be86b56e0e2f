package rig

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"testing"
	"time"
)

// MutualTLS is a CA, and the certificate that it has issued to a server on loopback.
type MutualTLS struct{ CA, Server *Certificate }

// NewMutualTLS makes both.
func NewMutualTLS(t testing.TB) MutualTLS {
	ca := NewCertificate(t, "ca", nil)
	return MutualTLS{ca, NewCertificate(t, "localhost", ca)}
}

// Client issues a certificate that is valid in the 48 hours before expiry.
func (m MutualTLS) Client(t testing.TB, expiry time.Time) *Certificate {
	c := NewCertificate(t, "client", m.CA)
	c.Leaf.NotBefore, c.Leaf.NotAfter = expiry.Add(-48*time.Hour), expiry
	signed := Must(x509.CreateCertificate(rand.Reader, c.Leaf, m.CA.Leaf, c.Leaf.PublicKey, m.CA.PrivateKey))(t)
	Check(t, os.WriteFile(c.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}), 0o600))
	c.Certificate = Must(tls.LoadX509KeyPair(c.CertFile, c.KeyFile))(t)
	return c
}

// Keys is a config's tls section that trusts the CA and presents client, which may be nil.
func (m MutualTLS) Keys(client *Certificate) string {
	if client == nil {
		return fmt.Sprintf("tls: {ca_file: %q}", m.CA.CertFile)
	}
	return fmt.Sprintf("tls: {ca_file: %q, cert_file: %q, key_file: %q}", m.CA.CertFile, client.CertFile, client.KeyFile)
}

// StartNginx runs nginx with ssl_verify_client on and more directives, and returns its URL.
func (m MutualTLS) StartNginx(t testing.TB, directives string) string {
	t.Helper()
	verify := fmt.Sprintf("ssl_protocols TLSv1.2 TLSv1.3; ssl_certificate %q; ssl_certificate_key %q; ssl_client_certificate %q; ssl_verify_client on; ",
		m.Server.CertFile, m.Server.KeyFile, m.CA.CertFile)
	return "https://" + StartNginxServer(t, "ssl http2", verify+directives)
}
