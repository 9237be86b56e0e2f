package config

import (
	"maps"
	"slices"
)

// DefaultTokenName is the name of http.admin_token.
const DefaultTokenName = "admin"

// Tokens gives all admin tokens by name. An empty one is off, and is left out.
func (h *HTTP) Tokens() map[string]Secret {
	tokens := map[string]Secret{DefaultTokenName: h.AdminToken}
	for name, token := range h.AdminTokens {
		if token != "" {
			tokens[name] = token
		}
	}
	maps.DeleteFunc(tokens, func(_ string, token Secret) bool { return token == "" })
	return tokens
}

// validateAdminTokens sees to it that a name stands for one token and a token for one name, or the log could not say who acted.
func (r *report) validateAdminTokens(h *HTTP) {
	owners := map[Secret]string{h.AdminToken: "http.admin_token"}
	for _, name := range slices.Sorted(maps.Keys(h.AdminTokens)) {
		path := join("http.admin_tokens", name)
		token := h.AdminTokens[name]
		r.checkName(path, name)
		switch {
		case token == "":
		case name == DefaultTokenName && h.AdminToken != "":
			r.add(path, "is the name under which http.admin_token is logged; choose another")
		case owners[token] != "":
			r.add(path, "is the same token as %s, so the log could not say who acted; give each its own", owners[token])
		default:
			owners[token] = path
		}
	}
}
