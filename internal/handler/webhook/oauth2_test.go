package webhook

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/rig"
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
	began := time.Now()
	expect.Equal(t, c.try(blank(1)), delivery.Result{Outcome: delivery.Hold, Status: 401, Reason: "handler answers 401 Unauthorized", Excerpt: "refused: Bearer ***"})
	expect.Equal(t, c.try(blank(1)).Outcome, delivery.Ack)

	if kept := c.tokens.renewAt.Sub(began); kept < time.Hour-30*time.Second || c.tokens.renewAt.After(time.Now().Add(time.Hour-30*time.Second)) {
		t.Errorf("a token for an hour is kept for %s", kept)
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
	nearlyDue := try{Client: c, Request: delivery.Request{Messages: blank(1)}, deadline: time.Now().Add(c.queue.Handler.Timeout / 3)}
	expect.Equal(t, nearlyDue.run(t.Context()), delivery.Result{Outcome: delivery.Hold, Reach: delivery.NotSent, Reason: "getting an OAuth2 token took most of handler.timeout"})
	expect.Equal(t, c.try(blank(1)).Outcome, delivery.Ack)
}

func TestQueuesWithTheSameCredentialsShareAToken(t *testing.T) {
	asked := make(chan string, 10)
	tokenURL := serve(t, func(w http.ResponseWriter, r *http.Request) {
		asked <- r.PostFormValue("audience") + " " + r.PostFormValue("x-Tenant")
		grant(w, "token")
	})
	shared, handler := new(Shared), fmt.Sprintf("url: %q, oauth2: {token_url: %q, client_id: id, client_secret: s, params: {audience: shop}}", rig.NewHandler(t).URL(), tokenURL)
	var clients []*Client
	for _, keys := range []string{"", "handler: {timeout: 5s}", "handler: {oauth2: {params: {x-Tenant: a&b}}}", "handler: {oauth2: {params: {audience: ''}}}", ""} {
		clients = append(clients, newSharingClient(t, shared, handler, keys))
	}
	for _, c := range clients {
		mustAccept(t, c, 1)
	}
	expect.Equal(t, []string{<-asked, <-asked, <-asked, fmt.Sprint(len(asked))}, []string{"shop ", "shop a&b", " ", "0"})
}

func TestADayOfRefusalsTakesFewTokens(t *testing.T) {
	source, began := &tokenSource{token: "token"}, time.Now()
	var discarded []time.Duration
	var handler tokenAcceptance
	refuseAt := func(at time.Duration) {
		if source.answered(&handler, "token", http.StatusUnauthorized, began.Add(at)); source.token == "" {
			source.token, discarded = "token", append(discarded, at)
		}
	}
	for at := time.Duration(0); at < 24*time.Hour; at += 10 * time.Second {
		refuseAt(at)
	}
	if !slices.Equal(discarded[:3], []time.Duration{0, 10 * time.Second, 20 * time.Second}) || len(discarded) > 20 {
		t.Errorf("new tokens at %v", discarded)
	}
	discarded = nil
	refuseAt(24*time.Hour + refusalsForgotten)
	expect.Equal(t, len(discarded), 1)
}

func TestATokenThatRunsOutUnannouncedIsRenewedSoon(t *testing.T) {
	source, now := &tokenSource{}, time.Now()
	var handler tokenAcceptance
	for i := range 20 {
		token := fmt.Sprint("token-", i)
		source.token = token
		source.answered(&handler, token, http.StatusOK, now)
		now = now.Add(5 * time.Minute)
		for ranOut := now; source.token != ""; now = now.Add(time.Second) {
			if now.Sub(ranOut) > firstRenewalGap {
				t.Fatalf("%s is still kept", token)
			}
			source.answered(&handler, token, http.StatusUnauthorized, now)
		}
	}
}

func TestOneRefusedMessageAmongAcceptedOnesTakesFewTokens(t *testing.T) {
	source, began, renewals := &tokenSource{token: "token-0"}, time.Now(), 0
	var handler tokenAcceptance
	for at := time.Duration(0); at < time.Hour; at += 5 * time.Second {
		source.answered(&handler, source.token, http.StatusOK, began.Add(at))
		if source.answered(&handler, source.token, http.StatusUnauthorized, began.Add(at)); source.token == "" {
			renewals++
			source.token = fmt.Sprint("token-", renewals)
		}
	}
	expect.Equal(t, renewals, 8)
}
