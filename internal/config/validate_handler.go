package config

import (
	"errors"
	"fmt"
	"maps"
	"mime"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/net/http/httpguts"
)

// The longest path of a Unix socket on Linux.
const maxSocketPath = 107

func (r *report) validateHandler(path string, h *Handler) {
	if !r.seen["defaults.handler.url"] {
		r.checkHTTPURL(path+".url", h.URL)
		r.checkPlaceholders(path+".url", h.URL)
	}
	r.validateProtocol(path, h)
	if !isMediaType(h.DefaultContentType) {
		r.add(path+".default_content_type", "%q is not a media type; write one such as application/json", h.DefaultContentType)
	}
	for _, name := range slices.Sorted(maps.Keys(h.Headers)) {
		switch at := join(path+".headers", name); {
		case !httpguts.ValidHeaderFieldName(name):
			r.add(at, "is not a header name; use letters, digits and hyphens")
		case !httpguts.ValidHeaderFieldValue(h.Headers[name].Reveal()):
			r.add(at, "has a line break or control character in its value; remove it")
		case isReservedHeader(name):
			r.add(at, "is set by the supervisor; remove it")
		}
	}
	for _, status := range slices.Sorted(maps.Keys(h.OnStatus)) {
		if h.OnStatus[status] == "" {
			r.add(fmt.Sprintf("%s.on_status.%d", path, status), "has no outcome; write ack, retry, hold, dead or later")
		}
	}
	for i, secret := range h.SigningSecrets {
		if key, err := secret.SigningKey(); err != nil || len(key) == 0 {
			r.add(index(path+".signing_secrets", i), "is not whsec_ followed by base64; make one with: echo whsec_$(openssl rand -base64 32)")
		}
	}
	r.validateOAuth2(path+".oauth2", h)
	r.validateBearerTokenFile(path+".bearer_token_file", h)
	r.checkTLS(path+".tls", h.TLS)
}

func isMediaType(text string) bool {
	media, _, err := mime.ParseMediaType(text)
	return err == nil && strings.Contains(media, "/") && httpguts.ValidHeaderFieldValue(text)
}

func (r *report) checkPlaceholders(path string, u URL) {
	switch parts, unknown := u.splitTarget(); {
	case len(parts) > 1 && len(unknown) > 0:
		r.add(path, "%s", notAPlaceholder)
	case u.IsSet() && looksLikePlaceholder.MatchString(u.parsed.Fragment):
		r.add(path, "has a placeholder after #, which is never sent; put it in the path or query")
	}
}

// It does not repeat the name, which may be part of a secret query.
const notAPlaceholder = "has a name in braces that is no placeholder; write {routing_key}, {type}, {header:NAME} or {body:PATH}, or %7B and %7D for braces"

func (r *report) validateProtocol(path string, h *Handler) {
	switch fastCGI := h.Protocol == ProtocolFastCGI; {
	case fastCGI && h.Script == "":
		r.add(path+".script", "is required with protocol: fastcgi; write the script's path as php-fpm sees it, such as /app/public/index.php")
	case !fastCGI && h.Script != "":
		r.add(path+".script", "is only for protocol: fastcgi; set that, or remove it")
	case fastCGI && h.URL.IsSet() && h.URL.parsed.Scheme == "https":
		r.add(path+".url", "must start with http:// for protocol: fastcgi, which has no TLS")
	case strings.ContainsFunc(h.Script, unicode.IsControl):
		r.add(path+".script", "has a line break or control character; remove it")
	}
	switch at := path + ".socket"; {
	case len(h.Socket) > maxSocketPath:
		r.add(at, "is %d bytes long, and a socket's path may have %d; choose a shorter one", len(h.Socket), maxSocketPath)
	case strings.HasPrefix(h.Socket, "unix:"), strings.ContainsFunc(h.Socket, unicode.IsControl):
		r.add(at, "%q is not a path; write one such as /run/app.sock", h.Socket)
	}
}

func isReservedHeader(name string) bool {
	return strings.HasPrefix(name, "X-Amqp-") || slices.Contains([]string{
		"Connection", "Content-Length", "Expect", "Idempotency-Key", "Traceparent", "Tracestate", "Transfer-Encoding",
		"Upgrade", "Webhook-Id", "Webhook-Signature", "Webhook-Timestamp",
	}, name)
}

func (r *report) validateOAuth2(path string, h *Handler) {
	o := &h.OAuth2
	r.readSecret(path+".client_secret_file", o.ClientSecretFile, &o.ClientSecret)
	if !o.TokenURL.IsSet() && o.ClientID == "" && o.ClientSecret == "" && len(o.Scopes)+len(o.Params) == 0 {
		return
	}
	r.checkHTTPURL(path+".token_url", o.TokenURL)
	if o.ClientID == "" {
		r.add(path+".client_id", "is required; write the client's id")
	}
	if o.ClientSecret == "" && o.ClientSecretFile == "" && h.TLS.CertFile == "" {
		r.add(path+".client_secret", "is required; write it, or name a client_secret_file")
	}
	for _, own := range []struct{ param, key string }{{"client_id", "client_id"}, {"client_secret", "client_secret"}, {"scope", "scopes"}} {
		if o.Params[own.param] != "" {
			r.add(join(path+".params", own.param), "has a key of its own; write it as oauth2.%s", own.key)
		}
	}
	if h.hasFixedAuthorization() {
		r.add(path, "sets the Authorization header, and so does headers or the URL's user part; keep one")
	}
}

func (r *report) checkHTTPURL(path string, u URL) {
	switch {
	case !u.IsSet():
		r.add(path, "is required; write a URL such as http://localhost:3000/orders")
	case u.parsed.Scheme != "http" && u.parsed.Scheme != "https":
		r.add(path, "must start with http:// or https://")
	case u.parsed.Port() != "" && !isPort(u.parsed.Port()):
		r.add(path, "has a port above 65535")
	case strings.Contains(u.parsed.RawQuery, " "):
		r.add(path, "has a space in its query; write %%20")
	}
}

// SetHandlerURL has the queue post to another URL than its config says, and not to a socket.
func (q *Queue) SetHandlerURL(text string) (err error) {
	if q.Handler.URL, err = ParseURL(text); err != nil {
		return err
	}
	q.Handler.Socket = ""
	var r report
	r.checkHTTPURL("handler.url", q.Handler.URL)
	r.checkPlaceholders("handler.url", q.Handler.URL)
	r.validateProtocol("handler", &q.Handler)
	r.validateSelectors("", q)
	r.validateCombinations("", q)
	if len(r.problems) > 0 {
		return errors.New(r.problems[0].Message)
	}
	return nil
}
