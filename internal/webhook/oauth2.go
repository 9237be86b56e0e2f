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

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"amqp-supervisor/internal/balance"
	"amqp-supervisor/internal/config"
)

// tokenSource caches a client-credentials token. Unlike oauth2's own, it can be told that
// the handler has turned a token down.
type tokenSource struct {
	credentials clientcredentials.Config
	tls         config.TLS

	mu       sync.Mutex
	token    *oauth2.Token
	renewAt  time.Time // zero for a token that does not expire
	failures int       // each moves the next fetch on to another of the endpoint's addresses
}

func newTokenSource(h *config.Handler) *tokenSource {
	o := &h.OAuth2
	return &tokenSource{tls: h.TLS, credentials: clientcredentials.Config{
		TokenURL: o.TokenURL.Reveal().String(), ClientID: o.ClientID, ClientSecret: o.ClientSecret.Reveal(), Scopes: o.Scopes,
	}}
}

// get fetches one token at a time; requests that wait meanwhile share it.
func (s *tokenSource) get(ctx context.Context, deadline time.Time) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.token != nil && (s.renewAt.IsZero() || time.Now().Before(s.renewAt)) {
		return s.token.AccessToken, nil
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	token, err := s.fetch(ctx)
	if err != nil {
		s.failures++
		return "", err
	}
	s.token, s.renewAt = token, time.Time{}
	if !token.Expiry.IsZero() {
		s.renewAt = token.Expiry.Add(-min(time.Until(token.Expiry)/4, 30*time.Second))
	}
	return token.AccessToken, nil
}

func (s *tokenSource) discard(accessToken string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.token != nil && s.token.AccessToken == accessToken {
		s.token = nil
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
		if settings.RootCAs, err = x509.SystemCertPool(); err != nil {
			return nil, err
		}
		settings.RootCAs.AppendCertsFromPEM(pem)
	}
	return &http.Client{
		Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, DialContext: balance.DialFrom(s.failures), TLSClientConfig: settings, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}, nil
}
