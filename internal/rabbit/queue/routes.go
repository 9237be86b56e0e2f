package queue

import (
	"sync"

	"amqp-supervisor/internal/rabbit/definitions"
	"amqp-supervisor/internal/rabbit/topology"
	"amqp-supervisor/internal/recovery"
)

// routeCache works out a virtual host's routes once for all its queues, for one config and one
// reading of the management API. It is safe for concurrent use.
type routeCache struct {
	queues map[string][]*recovery.Settings // by virtual host

	mu     sync.Mutex
	latest map[string]cachedRoutes
}

type cachedRoutes struct {
	definitions *definitions.Definitions
	router      *definitions.Router
}

func newRouteCache(queues map[string][]*recovery.Settings) *routeCache {
	return &routeCache{queues: queues, latest: map[string]cachedRoutes{}}
}

func (c *routeCache) in(vhost string, defs *definitions.Definitions) *definitions.Router {
	c.mu.Lock()
	defer c.mu.Unlock()
	if routes, known := c.latest[vhost]; known && routes.definitions == defs {
		return routes.router
	}
	var plans []*topology.Plan
	for _, settings := range c.queues[vhost] {
		plans = append(plans, new(topology.For(settings.Queue, settings.Exchanges)))
	}
	router := topology.PlannedRoutes(defs, nil, plans)
	c.latest[vhost] = cachedRoutes{defs, router}
	return router
}
