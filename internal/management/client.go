// Package management reads RabbitMQ's management API, and never writes to it. One reading is a
// handful of requests, however many queues there are.
package management

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/definitions"
)

const readTimeout = 20 * time.Second

// Reading is what the API said at one time. It does not change.
type Reading struct {
	*definitions.Definitions
	At time.Time // when the reading began
	// Consumers says of each tag whether its consumer is active. It is nil where the API will not tell.
	Consumers map[string]bool
	// Returning counts, by queue, the messages that have left it and that their target has yet to take.
	Returning map[string]int
}

// client lasts for one reading, so that each has the password and certificates of its time.
type client struct {
	http               *http.Client
	base               *url.URL
	username, password string
}

func newClient(broker *config.Broker) (*client, error) {
	m, base := &broker.Management, broker.Management.URL.Reveal()
	username, password, err := broker.ManagementLogin()
	if err != nil {
		return nil, err
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	if transport.TLSClientConfig, err = m.TLS.Load(base.Hostname()); err != nil {
		return nil, err
	}
	base = &url.URL{Scheme: base.Scheme, Host: base.Host, Path: strings.TrimSuffix(strings.TrimSuffix(base.Path, "/"), "/api")}
	noRedirect := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &client{&http.Client{Transport: transport, CheckRedirect: noRedirect}, base, username, password.Reveal()}, nil
}

var statusHints = map[int]string{
	http.StatusUnauthorized: "; check the login, and that the user has the management tag and permissions on the virtual host",
	http.StatusNotFound:     "; check broker.management.url and the virtual host",
}

func get[T any](ctx context.Context, c *client, path string) (list []T, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, c.base.String()+"/api/"+path, nil)
	if err != nil {
		return nil, err
	}
	req.SetBasicAuth(c.username, c.password)
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), errors.Unwrap(err))
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answers %d%s", req.URL.EscapedPath(), resp.StatusCode, statusHints[resp.StatusCode])
	}
	if err := json.NewDecoder(io.LimitReader(resp.Body, definitions.MaxSize)).Decode(&list); err != nil {
		return nil, cmp.Or(context.Cause(ctx), fmt.Errorf("%s does not answer as the management API would: %w", req.URL.EscapedPath(), err))
	}
	return list, nil
}

// Read takes one reading of one of the config's virtual hosts.
func Read(ctx context.Context, cfg *config.Config, vhost string) (*Reading, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, readTimeout, fmt.Errorf("no answer within %s", readTimeout))
	defer cancel()
	r := &Reading{Definitions: definitions.New(vhost), At: time.Now(), Returning: map[string]int{}}
	c, err := newClient(&cfg.Broker)
	if err == nil {
		defer c.http.CloseIdleConnections()
		err = r.readDefinitions(ctx, c, url.PathEscape(r.VHost))
	}
	if err == nil && r.needsRoutes(cfg) {
		err = r.readRoutes(ctx, c, url.PathEscape(r.VHost))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", cfg.Broker.Management.URL, err)
	}
	r.readExtras(ctx, c, url.PathEscape(r.VHost))
	return r, nil
}

// readDefinitions asks for the policies themselves, since a queue's effective_policy_definition
// lags, and a queue that is not made yet has none.
func (r *Reading) readDefinitions(ctx context.Context, c *client, vhost string) error {
	for _, kind := range []string{"policies", "operator-policies"} {
		policies, err := get[definitions.Policy](ctx, c, kind+"/"+vhost)
		if err != nil {
			return err
		}
		for _, p := range policies {
			r.AddPolicy(p, kind == "operator-policies")
		}
	}
	queues, err := get[struct {
		definitions.Queue
		Returning definitions.Value `json:"messages_dlx"`
	}](ctx, c, "queues/"+vhost+"?columns=name,type,auto_delete,arguments,messages_dlx")
	for _, q := range queues {
		r.AddQueue(q.Queue)
		if count, _ := q.Returning.Int(); count > 0 {
			r.Returning[q.Name] = int(count)
		}
	}
	return err
}

// needsRoutes reports whether a queue of the config, or its dead queue, may have a dead-letter exchange.
func (r *Reading) needsRoutes(cfg *config.Config) bool {
	const argument = "x-dead-letter-exchange"
	for i := range cfg.Queues {
		q := &cfg.Queues[i]
		if q.VHost != r.VHost {
			continue
		}
		if q.Arguments[argument] != nil || r.Queues[q.Name].Arguments[argument] != nil || r.Queues[q.DeadQueue()].Arguments[argument] != nil {
			return true
		}
	}
	return slices.ContainsFunc(r.Policies, func(p *definitions.Policy) bool { return p.Definition["dead-letter-exchange"] != nil })
}

func (r *Reading) readRoutes(ctx context.Context, c *client, vhost string) error {
	exchanges, err := get[definitions.Exchange](ctx, c, "exchanges/"+vhost+"?columns=name,type,arguments&disable_stats=true")
	if err != nil {
		return err
	}
	bindings, err := get[definitions.Binding](ctx, c, "bindings/"+vhost+"?columns=source,destination,destination_type,routing_key,arguments")
	r.SetRoutes(exchanges, bindings)
	return err
}

// readExtras reads what a reading can do without. A broker with its statistics off lists no consumers.
func (r *Reading) readExtras(ctx context.Context, c *client, vhost string) {
	vhosts, _ := get[struct {
		Name        string `json:"name"`
		DefaultType string `json:"default_queue_type"`
	}](ctx, c, "vhosts?columns=name,default_queue_type&disable_stats=true")
	for _, v := range vhosts {
		if v.Name == r.VHost {
			r.SetDefaultType(v.DefaultType)
		}
	}
	limits, _ := get[struct {
		Value definitions.Table `json:"value"`
	}](ctx, c, "vhost-limits/"+vhost)
	for _, limit := range limits {
		r.SetLimits(limit.Value)
	}
	consumers, err := get[struct {
		Tag    string `json:"consumer_tag"`
		Active bool   `json:"active"`
	}](ctx, c, "consumers/"+vhost+"?columns=consumer_tag,active")
	if err == nil {
		r.Consumers = make(map[string]bool, len(consumers))
		for _, consumer := range consumers {
			r.Consumers[consumer.Tag] = consumer.Active
		}
	}
}
