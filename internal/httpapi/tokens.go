package httpapi

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"strings"
)

const adminRoutesOff = "the admin routes are off; to turn them on, set http.admin_token or http.admin_token_file, " +
	"or http.admin_tokens, in the daemon's config"

func bearerToken(r *http.Request) (token string, isGiven bool) {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return token, strings.EqualFold(scheme, "Bearer")
}

// tokenName names the admin token that a request carries, and is empty if it carries none.
func (a *API) tokenName(r *http.Request) (name string) {
	given, isGiven := bearerToken(r)
	if !isGiven {
		return ""
	}
	// Hashes are compared, and all of them, so that the time taken gives away nothing of a token.
	got := sha256.Sum256([]byte(given))
	for candidate, token := range a.AdminTokens() {
		want := sha256.Sum256([]byte(token.Reveal()))
		if subtle.ConstantTimeCompare(want[:], got[:]) == 1 {
			name = candidate
		}
	}
	return name
}

func (a *API) hasToken(r *http.Request) bool { return a.tokenName(r) != "" }

func (a *API) isAdminOn() bool { return len(a.AdminTokens()) > 0 }

type actorKey struct{}

// actor is the name of the token with which a request has passed requireToken.
func actor(r *http.Request) string {
	name, _ := r.Context().Value(actorKey{}).(string)
	return name
}

func (a *API) requireToken(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch name := a.tokenName(r); {
		case name != "":
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), actorKey{}, name)))
		case a.isAdminOn():
			w.Header().Set("WWW-Authenticate", "Bearer")
			respond(w, http.StatusUnauthorized, Problem{"the admin token is missing or wrong; send Authorization: Bearer TOKEN"})
		default:
			respond(w, http.StatusForbidden, Problem{adminRoutesOff})
		}
	})
}
