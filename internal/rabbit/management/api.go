// Package management reads RabbitMQ's management API, and never writes to it. One reading is a
// handful of requests, however many queues there are.
package management

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"amqp-supervisor/internal/config"
)

const readTimeout = 20 * time.Second

// API is the management API of one cluster. It is safe for concurrent use.
type API struct {
	broker    config.Broker
	endpoints []config.ManagementEndpoint
	lastGood  atomic.Int64 // the index of the endpoint that gave the last reading
}

// New returns nil if the API is off, or has neither a configured address nor a default one.
func New(broker *config.Broker) *API {
	endpoints := broker.ManagementEndpoints()
	if len(endpoints) == 0 {
		return nil
	}
	return &API{broker: *broker, endpoints: endpoints}
}

// IsDefault reports whether the address was guessed from the broker's URL. It is then no error if it does not answer.
func (a *API) IsDefault() bool { return a.endpoints[0].IsDefault }

// Read takes one reading of a virtual host, from the first node that gives it. The queues are those
// that the config has there, and decide whether exchanges and bindings are needed.
func (a *API) Read(ctx context.Context, vhost string, queues []*config.Queue) (*Reading, error) {
	var failure error
	first := int(a.lastGood.Load())
	for try := range a.endpoints {
		i := (first + try) % len(a.endpoints)
		reading, err := a.readAt(ctx, a.endpoints[i], vhost, queues)
		if err == nil {
			a.lastGood.Store(int64(i))
			return reading, nil
		}
		failure = cmp.Or(failure, fmt.Errorf("%s: %w", a.endpoints[i].URL, err))
	}
	return nil, failure
}

func (a *API) readAt(ctx context.Context, at config.ManagementEndpoint, vhost string, queues []*config.Queue) (*Reading, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, readTimeout, fmt.Errorf("no answer within %s", readTimeout))
	defer cancel()
	c, err := newClient(&a.broker, at)
	if err != nil {
		return nil, err
	}
	defer c.http.CloseIdleConnections()
	return read(ctx, c, vhost, queues)
}
