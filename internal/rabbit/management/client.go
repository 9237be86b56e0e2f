package management

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/rabbit/definitions"
)

// A firewall often drops what is sent to the default address.
const defaultDialTimeout = 2 * time.Second

// A client lasts for one reading, so that a rotated password or certificate takes effect at the next.
type client struct {
	http *http.Client
	base string
	// logins are the Authorization headers that have not been refused. The first is in use.
	logins []string
}

func newClient(broker *config.Broker, at config.ManagementEndpoint) (*client, error) {
	username, password, err := broker.ManagementLogin(at)
	if err != nil {
		return nil, err
	}
	address := at.URL.Reveal()
	transport := http.DefaultTransport.(*http.Transport).Clone()
	if transport.TLSClientConfig, err = at.TLS.Load(address.Hostname()); err != nil {
		return nil, err
	}
	if at.IsDefault {
		// AMQP goes straight to this host, and nobody has asked for its login to pass through a proxy.
		transport.Proxy = nil
		transport.DialContext = (&net.Dialer{Timeout: defaultDialTimeout}).DialContext
	}
	origin := url.URL{Scheme: address.Scheme, Host: address.Host}
	prefix := strings.TrimSuffix(strings.TrimSuffix(address.EscapedPath(), "/"), "/api")
	noRedirect := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &client{
		http:   &http.Client{Transport: transport, CheckRedirect: noRedirect},
		base:   origin.String() + prefix,
		logins: logins(username, password.Reveal()),
	}, nil
}

// logins lists the Authorization headers to try. A password that looks like a token goes first as a
// bearer token, which works also with management.disable_basic_auth. Basic follows, since a backend
// other than OAuth 2 may want the token as a user's password.
func logins(username, password string) []string {
	basic := "Basic " + base64.StdEncoding.EncodeToString([]byte(username+":"+password))
	if username == "" || isJWT(password) {
		return []string{"Bearer " + password, basic}
	}
	return []string{basic}
}

func isJWT(text string) bool {
	parts := strings.Split(text, ".")
	header, err := base64.RawURLEncoding.DecodeString(parts[0])
	return len(parts) == 3 && err == nil && json.Valid(header)
}

// refusal is an answer with another status than 200.
type refusal struct {
	path   string
	status int
}

var statusHints = map[int]string{
	http.StatusUnauthorized: "; check the login, and that the user has the management tag and permissions on the virtual host",
	http.StatusNotFound:     "; check broker.management.url and the virtual host",
}

func (r *refusal) Error() string {
	return fmt.Sprintf("%s answers %d%s", r.path, r.status, statusHints[r.status])
}

// IsRefusal reports whether a reading failed on an HTTP status, so another virtual host may fare better.
func IsRefusal(err error) bool { return statusOf(err) != 0 }

func statusOf(err error) int {
	if refused, is := errors.AsType[*refusal](err); is {
		return refused.status
	}
	return 0
}

func (c *client) get(ctx context.Context, path string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, c.base+"/api/"+path, nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", c.logins[0])
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), errors.Unwrap(err))
	}
	if resp.StatusCode == http.StatusOK {
		return resp, nil
	}
	resp.Body.Close()
	if resp.StatusCode == http.StatusUnauthorized && len(c.logins) > 1 {
		c.logins = c.logins[1:]
		return c.get(ctx, path)
	}
	return nil, &refusal{path: req.URL.EscapedPath(), status: resp.StatusCode}
}

var errNotAList = errors.New("it is not a list")

// each hands on the entries of a listing one by one, so that a long one is never in memory whole.
func each[T any](ctx context.Context, c *client, path string, take func(T)) error {
	resp, err := c.get(ctx, path)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if err := decodeList(io.LimitReader(resp.Body, definitions.MaxSize), take); err != nil {
		return cmp.Or(context.Cause(ctx), fmt.Errorf("%s does not answer as the management API would: %w", resp.Request.URL.EscapedPath(), err))
	}
	return nil
}

func decodeList[T any](in io.Reader, take func(T)) error {
	decoder := json.NewDecoder(in)
	if first, err := decoder.Token(); first != json.Delim('[') {
		return cmp.Or(err, errNotAList)
	}
	for decoder.More() {
		var entry T
		if err := decoder.Decode(&entry); err != nil {
			return err
		}
		take(entry)
	}
	_, err := decoder.Token() // a list that is cut short has no closing bracket
	return err
}
