package webhook

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"sync"
	"time"
	"weak"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/handler/balance"
)

// While a handler goes on refusing tokens, each new one comes after a longer gap: token endpoints have quotas.
const (
	firstRenewalGap   = 2 * time.Second
	longestRenewalGap = 2 * time.Hour
	// After this long with no 401, the gap starts again from the first. Probes of a held queue come more often than this.
	refusalsForgotten = 2 * delivery.MaxRetryAfter
)

// tokenSources gives the queues that have the same credentials one source. It lasts as long as a client has it.
type tokenSources struct {
	mu  sync.Mutex
	all []weak.Pointer[tokenSource]
}

func (s *tokenSources) sourceFor(h *config.Handler) *tokenSource {
	o := &h.OAuth2
	wanted := &tokenSource{
		tls:      h.TLS,
		fetching: make(chan struct{}, 1),
		credentials: clientcredentials.Config{
			TokenURL:       o.TokenURL.Reveal().String(),
			ClientID:       o.ClientID,
			ClientSecret:   o.ClientSecret.Reveal(),
			Scopes:         o.Scopes,
			EndpointParams: url.Values{},
		},
	}
	wanted.tls.ServerName = "" // it is the handler's alone
	for name, value := range o.Params {
		if value != "" {
			wanted.credentials.EndpointParams.Set(name, value.Reveal())
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = slices.DeleteFunc(s.all, func(p weak.Pointer[tokenSource]) bool { return p.Value() == nil })
	for _, p := range s.all {
		if known := p.Value(); known != nil && known.tls == wanted.tls && sameCredentials(&known.credentials, &wanted.credentials) {
			return known
		}
	}
	s.all = append(s.all, weak.Make(wanted))
	return wanted
}

func sameCredentials(a, b *clientcredentials.Config) bool {
	return a.TokenURL == b.TokenURL && a.ClientID == b.ClientID && a.ClientSecret == b.ClientSecret &&
		slices.Equal(a.Scopes, b.Scopes) && a.EndpointParams.Encode() == b.EndpointParams.Encode()
}

// tokenSource caches a client-credentials token. Unlike oauth2's own, it can be told that
// a handler has turned a token down.
type tokenSource struct {
	credentials clientcredentials.Config
	tls         config.TLS
	fetching    chan struct{} // full while a token is fetched; unlike a mutex, it can be waited for with a deadline
	failures    int           // guarded by fetching; each moves the next fetch on to another of the endpoint's addresses

	mu          sync.Mutex
	token       string
	renewAt     time.Time // zero for a token that does not expire
	refusedAt   time.Time
	discardedAt time.Time
	gap         time.Duration // after discardedAt, in which a refused token is kept
}

func (s *tokenSource) current() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.renewAt.IsZero() && !time.Now().Before(s.renewAt) {
		return ""
	}
	return s.token
}

// get fetches one token at a time; requests that wait meanwhile share it.
func (s *tokenSource) get(ctx context.Context, deadline time.Time) (string, error) {
	if token := s.current(); token != "" {
		return token, nil
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	select {
	case s.fetching <- struct{}{}:
		defer func() { <-s.fetching }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	if token := s.current(); token != "" {
		return token, nil
	}
	token, err := s.fetch(ctx)
	if err != nil {
		s.failures++
		return "", err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.token = token.AccessToken
	s.renewAt = time.Time{}
	if !token.Expiry.IsZero() {
		s.renewAt = token.Expiry.Add(-min(time.Until(token.Expiry)/4, 30*time.Second))
	}
	return s.token, nil
}

// tokenAcceptance is whether one handler accepts a source's tokens. The source's mutex guards it.
type tokenAcceptance struct {
	accepted     string    // the last token that it has accepted
	refusedSince time.Time // zero unless its latest answer was a 401
}

// answered notes a handler's status. A 401 discards the token, unless another was discarded too
// recently. That gap does not apply to a token that the handler used to accept, since it has probably expired.
func (s *tokenSource) answered(handler *tokenAcceptance, token string, status int, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if status != http.StatusUnauthorized {
		if status < http.StatusInternalServerError {
			*handler = tokenAcceptance{accepted: token}
		}
		return
	}
	if handler.refusedSince.IsZero() {
		handler.refusedSince = now
	}
	if now.Sub(s.refusedAt) > refusalsForgotten {
		s.gap = 0
	}
	s.refusedAt = now
	switch {
	case s.token != token: // it has been replaced already
	case now.Sub(s.discardedAt) >= s.gap:
		s.token = ""
		s.discardedAt = now
		s.gap = min(max(3*s.gap, firstRenewalGap), longestRenewalGap)
	case handler.accepted == token && now.Sub(handler.refusedSince) >= firstRenewalGap:
		s.token = ""
	}
}

// The error codes of RFC 6749. Other text from the endpoint may echo the client's secret.
var standardRefusals = []string{
	"access_denied", "invalid_client", "invalid_grant", "invalid_request", "invalid_scope", "unauthorized_client", "unsupported_grant_type",
}

func (s *tokenSource) fetch(ctx context.Context) (*oauth2.Token, error) {
	client, err := s.httpClient()
	if err != nil {
		return nil, err
	}
	token, err := s.credentials.Token(context.WithValue(ctx, oauth2.HTTPClient, client))
	// The library's errors repeat the URL's query and the endpoint's whole answer.
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		if slices.Contains(standardRefusals, refusal.ErrorCode) {
			return nil, fmt.Errorf("the token endpoint answers %d %s", refusal.Response.StatusCode, refusal.ErrorCode)
		}
		return nil, fmt.Errorf("the token endpoint answers %d", refusal.Response.StatusCode)
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return nil, failure.Err
	}
	if err != nil || !isPrintable(token.AccessToken) {
		return nil, errors.New("the token endpoint's answer holds no usable access_token")
	}
	return token, nil
}

// httpClient presents the handler's client certificate, and trusts its CA beside the
// system's: the token endpoint may be either a public or an in-house one.
func (s *tokenSource) httpClient() (*http.Client, error) {
	settings, err := config.TLS{CertFile: s.tls.CertFile, KeyFile: s.tls.KeyFile}.Load("")
	if err != nil {
		return nil, err
	}
	if s.tls.CAFile != "" {
		pem, err := os.ReadFile(s.tls.CAFile)
		if err != nil {
			return nil, err
		}
		settings.RootCAs, err = x509.SystemCertPool()
		if err != nil {
			return nil, err
		}
		settings.RootCAs.AppendCertsFromPEM(pem)
	}
	return &http.Client{
		Transport: &http.Transport{
			Proxy:             http.ProxyFromEnvironment,
			DialContext:       balance.DialFrom(s.failures),
			TLSClientConfig:   settings,
			DisableKeepAlives: true,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}, nil
}
