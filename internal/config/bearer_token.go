package config

import (
	"fmt"
	"io"
	"os"
	"strings"
)

// Servers refuse a longer header.
const maxBearerToken = 16 << 10

// ReadBearerToken reads a token that is fit for a header. Its errors never repeat the file's text.
func ReadBearerToken(path string) (Secret, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxBearerToken+1))
	token := strings.TrimSpace(strings.TrimPrefix(string(text), "\uFEFF"))
	switch {
	case err != nil:
		return "", err
	case token == "":
		return "", fmt.Errorf("%q is empty; put the token in it", path)
	case len(text) > maxBearerToken:
		return "", fmt.Errorf("%q is larger than %d KiB; put only the token in it", path, maxBearerToken>>10)
	case strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }):
		return "", fmt.Errorf("%q has a space, a second line or a character outside ASCII; put only the token in it", path)
	}
	return Secret(token), nil
}

func (r *report) validateBearerTokenFile(path string, h *Handler) {
	if h.BearerTokenFile == "" {
		return
	}
	if _, err := ReadBearerToken(h.BearerTokenFile); r.mayLackFile(err) {
		r.lack(position{}, path, "cannot be read: "+err.Error())
	} else if err != nil {
		r.add(path, "cannot be used: %v", err)
	}
	if h.hasFixedAuthorization() || h.OAuth2.TokenURL.IsSet() {
		r.add(path, "sets the Authorization header, and so does oauth2, headers or the URL's user part; keep one")
	}
}

func (h *Handler) hasFixedAuthorization() bool {
	return h.Headers["Authorization"] != "" || h.URL.IsSet() && h.URL.parsed.User != nil
}
