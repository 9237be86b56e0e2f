package management

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/rabbit/definitions"
)

// Reading is what the API said at one time. It does not change.
type Reading struct {
	*definitions.Definitions
	At time.Time // when the reading began
	// Consumers says of each tag whether its consumer is active. It is nil where the API will not tell.
	Consumers map[string]bool
	// Returning counts, by queue, the messages that it has dead-lettered and that their target has not yet confirmed.
	Returning map[string]int
}

// reader fills one Reading. A proxy such as nginx may decode the %2F in a path, and the API then
// lists all virtual hosts, another one, or nothing. So each entry is judged by its own vhost field.
type reader struct {
	*Reading
	client *client
	scope  string // what follows a listing's name in a path: a slash and the virtual host, or nothing
}

var errNotListed = errors.New("it lists nothing in the virtual host")

func read(ctx context.Context, c *client, vhost string, queues []*config.Queue) (*Reading, error) {
	r := newReader(c, vhost, "/"+url.PathEscape(vhost))
	err := r.readDefinitions(ctx)
	mayBeWrongPath := statusOf(err) == http.StatusNotFound || errors.Is(err, errNotListed) || errors.Is(err, errNotAList)
	if mayBeWrongPath {
		// The listings of all virtual hosts have no %2F in their paths. If they fail too, the first error says more.
		r = newReader(c, vhost, "")
		if r.readDefinitions(ctx) == nil {
			err = nil
		}
	}
	if err == nil && r.needsRoutes(queues) {
		err = r.readRoutes(ctx)
	}
	if err != nil {
		return nil, err
	}
	r.readExtras(ctx)
	return r.Reading, nil
}

func newReader(c *client, vhost, scope string) *reader {
	reading := &Reading{Definitions: definitions.New(vhost), At: time.Now(), Returning: map[string]int{}}
	return &reader{Reading: reading, client: c, scope: scope}
}

// list hands on the entries of a listing that are in the reader's virtual host.
func list[T interface{ IsIn(vhost string) bool }](ctx context.Context, r *reader, name, query string, take func(T)) error {
	return each(ctx, r.client, name+r.scope+query, func(entry T) {
		if entry.IsIn(r.VHost) {
			take(entry)
		}
	})
}

// readDefinitions asks for the policies themselves, since a queue's effective_policy_definition
// lags, and a queue that is not made yet has none.
func (r *reader) readDefinitions(ctx context.Context) error {
	type policy struct {
		definitions.InVHost
		definitions.Policy
	}
	for _, kind := range []string{"policies", "operator-policies"} {
		err := list(ctx, r, kind, "", func(p policy) { r.AddPolicy(p.Policy, kind == "operator-policies") })
		if err != nil {
			return err
		}
	}
	type queue struct {
		definitions.InVHost
		definitions.Queue
		Returning definitions.Value `json:"messages_dlx"`
	}
	err := list(ctx, r, "queues", "?columns=vhost,name,type,auto_delete,arguments,messages_dlx", func(q queue) {
		r.AddQueue(q.Queue)
		if count, _ := q.Returning.Int(); count > 0 {
			r.Returning[q.Name] = int(count)
		}
	})
	if err != nil || len(r.Queues) > 0 {
		return err
	}
	// Every virtual host has exchanges, so they tell an empty one from one that the user may not see.
	exchanges, err := r.readExchanges(ctx)
	if len(exchanges) == 0 {
		return cmp.Or(err, fmt.Errorf("%w %q; check that it exists, and that the user has permissions on it", errNotListed, r.VHost))
	}
	return err
}

func (r *reader) readExchanges(ctx context.Context) (exchanges []definitions.Exchange, err error) {
	type exchange struct {
		definitions.InVHost
		definitions.Exchange
	}
	err = list(ctx, r, "exchanges", "?columns=vhost,name,type,arguments&disable_stats=true", func(e exchange) {
		exchanges = append(exchanges, e.Exchange)
	})
	return exchanges, err
}

// needsRoutes reports whether a queue of the config, or its dead queue, may have a dead-letter exchange.
func (r *reader) needsRoutes(queues []*config.Queue) bool {
	const argument = "x-dead-letter-exchange"
	for _, q := range queues {
		if q.Arguments[argument] != nil || r.Queues[q.Name].Arguments[argument] != nil || r.Queues[q.DeadQueue()].Arguments[argument] != nil {
			return true
		}
	}
	return slices.ContainsFunc(r.Policies, func(p *definitions.Policy) bool { return p.Definition["dead-letter-exchange"] != nil })
}

func (r *reader) readRoutes(ctx context.Context) error {
	exchanges, err := r.readExchanges(ctx)
	if err != nil {
		return err
	}
	type binding struct {
		definitions.InVHost
		definitions.Binding
	}
	var bindings []definitions.Binding
	err = list(ctx, r, "bindings", "?columns=vhost,source,destination,destination_type,routing_key,arguments", func(b binding) {
		if b.Source != "" { // every queue has one from the default exchange
			bindings = append(bindings, b.Binding)
		}
	})
	r.SetRoutes(exchanges, bindings)
	return err
}

type consumer struct {
	Queue  definitions.InVHost `json:"queue"`
	Tag    string              `json:"consumer_tag"`
	Active bool                `json:"active"`
}

func (c consumer) IsIn(vhost string) bool { return c.Queue.IsIn(vhost) }

// readExtras reads what a reading can do without. A broker with its statistics off lists no consumers.
func (r *reader) readExtras(ctx context.Context) {
	type vhost struct {
		Name        string `json:"name"`
		DefaultType string `json:"default_queue_type"`
	}
	_ = each(ctx, r.client, "vhosts?columns=name,default_queue_type&disable_stats=true", func(v vhost) {
		if v.Name == r.VHost {
			r.SetDefaultType(v.DefaultType)
		}
	})
	type limits struct {
		definitions.InVHost
		Value definitions.Table `json:"value"`
	}
	_ = list(ctx, r, "vhost-limits", "", func(l limits) { r.SetLimits(l.Value) })
	consumers := map[string]bool{}
	err := list(ctx, r, "consumers", "?columns=queue.vhost,consumer_tag,active", func(c consumer) { consumers[c.Tag] = c.Active })
	if err == nil {
		r.Consumers = consumers
	}
}
