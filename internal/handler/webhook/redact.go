package webhook

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/delivery"
)

// excerpt is the start of what a failure says, as one plain line.
func (t *try) excerpt() string {
	// Secrets go first: cut in two, one would no longer be recognised.
	text := t.hide(cmp.Or(string(t.answer.Body), string(t.answer.ErrorOutput)))
	text = strings.ToValidUTF8(text[:min(len(text), delivery.ExcerptSize)], "")
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " ")
}

// hide masks the config's secrets and the token in what a handler has written.
func (t *try) hide(text string) string {
	if t.bearer != "" {
		text = strings.ReplaceAll(text, t.bearer, "***")
	}
	return t.redact.Replace(text)
}

// redactor hides what the request carried in confidence, since error pages echo requests.
func redactor(h *config.Handler) *strings.Replacer {
	target := h.URL.Reveal()
	secrets := []string{target.RawQuery}
	if target.User != nil {
		password, _ := target.User.Password()
		secrets = append(secrets, basicCredentials(target.User), password, target.User.Username())
	}
	for _, values := range target.Query() {
		secrets = append(secrets, values...)
	}
	for pair := range strings.SplitSeq(target.RawQuery, "&") {
		_, escaped, _ := strings.Cut(pair, "=")
		secrets = append(secrets, cmp.Or(escaped, pair))
	}
	for _, value := range h.Headers {
		_, credentials, _ := strings.Cut(value.Reveal(), " ")
		secrets = append(secrets, value.Reveal(), credentials)
	}
	// The first match wins, and one secret may be the start of another.
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, secret := range secrets {
		if len(secret) > 3 {
			pairs = append(pairs, secret, "***")
		}
	}
	return strings.NewReplacer(pairs...)
}
