package config

import (
	"encoding/base64"
	"errors"
	"net/url"
	"os"
	"strings"
)

const mask = "***"

// Secret is text that prints as a mask, however it is formatted.
type Secret string

// Reveal returns the text itself.
func (s Secret) Reveal() string { return string(s) }

func (Secret) String() string { return mask }

// GoString masks %#v.
func (Secret) GoString() string { return mask }

// MarshalText masks JSON and slog.
func (Secret) MarshalText() ([]byte, error) { return []byte(mask), nil }

// SigningKey is the key inside a Standard Webhooks secret.
func (s Secret) SigningKey() ([]byte, error) {
	return base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimPrefix(s.Reveal(), "whsec_"), "="))
}

// ReadSecret reads a secret from a file, without the line break that editors add.
func ReadSecret(path string) (Secret, error) {
	text, err := os.ReadFile(path)
	return Secret(strings.TrimRight(string(text), "\r\n")), err
}

// URL is an address that prints without its user part and query.
type URL struct{ parsed *url.URL }

// ParseURL parses text. Its error never repeats the text, which may hold a password.
func ParseURL(text string) (URL, error) {
	parsed, err := url.Parse(text)
	if err != nil && hasPlaceholderBeforePath(text) {
		return URL{}, errors.New("has a placeholder before its path; one may stand in a handler's path or query only, " +
			"so that no message can choose the host")
	}
	if err != nil || parsed.Hostname() == "" || strings.Contains(parsed.Fragment, "@") {
		return URL{}, errors.New("is not a URL; write scheme://host:port/path, and percent-encode any of #@/%? in a password")
	}
	return URL{parsed}, nil
}

// IsSet reports whether the key had a value.
func (u URL) IsSet() bool { return u.parsed != nil }

// Reveal returns a copy of the whole URL.
func (u URL) Reveal() *url.URL { return new(*u.parsed) }

func (u URL) String() string {
	if !u.IsSet() {
		return ""
	}
	return u.parsed.Scheme + "://" + u.parsed.Host + u.path()
}

// GoString masks %#v.
func (u URL) GoString() string { return u.String() }

// MarshalText masks JSON and slog.
func (u URL) MarshalText() ([]byte, error) { return []byte(u.String()), nil }
