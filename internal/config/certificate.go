package config

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"time"
)

// ClientCertificate is a cert_file of the config.
type ClientCertificate struct {
	Use  string // broker, management or handler
	File string
}

// ClientCertificates lists each file once for each use, however many queues share it.
func (c *Config) ClientCertificates() []ClientCertificate {
	var all []ClientCertificate
	listed := map[ClientCertificate]bool{}
	add := func(use string, t TLS) {
		certificate := ClientCertificate{use, t.CertFile}
		if t.CertFile != "" && !listed[certificate] {
			listed[certificate] = true
			all = append(all, certificate)
		}
	}
	add("broker", c.Broker.TLS)
	add("management", c.Broker.Management.TLS)
	for i := range c.Queues {
		add("handler", c.Queues[i].Handler.TLS)
	}
	return all
}

// Validity is the time in which a client certificate, and each issuer in its file, is valid.
type Validity struct {
	File                string
	NotBefore, NotAfter time.Time
}

// ReadValidity reads a cert_file as it is now.
func ReadValidity(file string) (Validity, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return Validity{}, fmt.Errorf("the client certificate cannot be read: %w", err)
	}
	v := Validity{File: file}
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return Validity{}, fmt.Errorf("the client certificate %q cannot be read: %w", file, err)
		}
		if certificate.NotBefore.After(v.NotBefore) {
			v.NotBefore = certificate.NotBefore
		}
		if v.NotAfter.IsZero() || certificate.NotAfter.Before(v.NotAfter) {
			v.NotAfter = certificate.NotAfter
		}
	}
	if v.NotAfter.IsZero() {
		return Validity{}, fmt.Errorf("%q holds no PEM certificate", file)
	}
	return v, nil
}

// Includes reports whether the certificate is valid at that time.
func (v Validity) Includes(now time.Time) bool {
	return !now.Before(v.NotBefore) && !now.After(v.NotAfter)
}

// Describe names the file, and says how it stands at that time.
func (v Validity) Describe(now time.Time) string {
	describe := func(verb string, at time.Time) string {
		return fmt.Sprintf("the client certificate %q %s %s", v.File, verb, at.UTC().Format(time.RFC3339))
	}
	switch {
	case now.After(v.NotAfter):
		return describe("expired at", v.NotAfter)
	case now.Before(v.NotBefore):
		return describe("is not valid before", v.NotBefore)
	default:
		return describe("is valid until", v.NotAfter)
	}
}
