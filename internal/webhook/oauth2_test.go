package webhook

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"amqp-supervisor/internal/delivery"
	"amqp-supervisor/test/expect"
)

func oauth2Keys(tokenURL string) string {
	return "handler: {oauth2: {token_url: '" + tokenURL + "/?key=hunter2', client_id: id, client_secret: hunter2, scopes: [a, b]}}"
}

func grant(w http.ResponseWriter, token string) {
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"access_token": %q, "expires_in": 3600}`, token)
}

func TestTokenIsSharedUntilRefusedOrOld(t *testing.T) {
	var issued, valid atomic.Int32
	tokenURL := serve(t, func(w http.ResponseWriter, r *http.Request) {
		id, secret, _ := r.BasicAuth()
		expect.Equal(t, []string{id, secret, r.FormValue("grant_type"), r.FormValue("scope")}, []string{"id", "hunter2", "client_credentials", "a b"})
		grant(w, fmt.Sprint("token-", issued.Add(1)))
	})
	c := newClient(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		if got := r.Header.Get("Authorization"); got != fmt.Sprint("Bearer token-", valid.Load()) {
			http.Error(w, "refused: "+got, http.StatusUnauthorized)
		}
	}), oauth2Keys(tokenURL))

	valid.Store(1)
	var senders sync.WaitGroup
	for range 8 {
		senders.Go(func() { expect.Equal(t, c.try(blank(1)).Outcome, delivery.Ack) })
	}
	senders.Wait()

	valid.Store(2)
	expect.Equal(t, c.try(blank(1)), delivery.Result{Outcome: delivery.Hold, Status: 401, Reason: "handler answers 401 Unauthorized"})
	expect.Equal(t, c.try(blank(1)).Outcome, delivery.Ack)

	if early := c.tokens.token.Expiry.Sub(c.tokens.renewAt); early != 30*time.Second {
		t.Errorf("renewed %s before it expires", early)
	}
	c.tokens.renewAt = time.Now()
	valid.Store(3)
	expect.Equal(t, c.try(blank(1)).Outcome, delivery.Ack)
}

func TestTokenFailureIsAHoldWithNoSecret(t *testing.T) {
	refuse := func(body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprint(w, body)
		}
	}
	handler := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("the handler was called") })
	for says, endpoint := range map[string]http.HandlerFunc{
		"400 invalid_client": refuse(`{"error": "invalid_client", "error_description": "hunter2 is wrong"}`),
		"answers 400":        refuse(`{"error": "hunter2 is wrong"}`),
		"answers 307":        http.RedirectHandler(handler, http.StatusTemporaryRedirect).ServeHTTP,
		"no usable":          func(w http.ResponseWriter, _ *http.Request) { grant(w, "hunter2\r\nA: b") },
		"access_token":       func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>hunter2") },
		"cannot get":         func(w http.ResponseWriter, _ *http.Request) { hangUp(w) },
	} {
		got := newClient(t, handler, oauth2Keys(serve(t, endpoint))).try(blank(1))
		if got.Outcome != delivery.Hold || got.Reach != delivery.NotSent || !strings.Contains(got.Reason, says) || strings.Contains(fmt.Sprint(got), "hunter2") {
			t.Errorf("%s: got %+v", says, got)
		}
	}
}

func TestASlowTokenCostsNoAttempt(t *testing.T) {
	c := newClient(t, serve(t, func(http.ResponseWriter, *http.Request) {}),
		oauth2Keys(serve(t, func(w http.ResponseWriter, _ *http.Request) { grant(w, "token") })))
	nearlyDue := time.Now().Add(c.queue.Handler.Timeout / 3)
	expect.Equal(t, c.send(t.Context(), delivery.Request{Messages: blank(1)}, traceHeaders{}, nearlyDue), delivery.Result{Outcome: delivery.Hold, Reach: delivery.NotSent, Reason: "getting an OAuth2 token took most of handler.timeout"})
	expect.Equal(t, c.try(blank(1)).Outcome, delivery.Ack)
}
