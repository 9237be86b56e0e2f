package recovery

import (
	"sync"

	"amqp-supervisor/internal/rabbit/definitions"
	"amqp-supervisor/internal/rabbit/topology"
)

// plannedRoutes works out a virtual host's routes once for all its queues, for one config and one
// reading of the management API. It is safe for concurrent use.
type plannedRoutes struct {
	plans map[string][]*topology.Plan // by virtual host

	mu     sync.Mutex
	latest map[string]routesOfReading
}

type routesOfReading struct {
	definitions *definitions.Definitions
	router      *definitions.Router
}

func newPlannedRoutes(queues []*queue) *plannedRoutes {
	r := &plannedRoutes{plans: map[string][]*topology.Plan{}, latest: map[string]routesOfReading{}}
	for _, q := range queues {
		r.plans[q.vhost] = append(r.plans[q.vhost], &q.settings.Load().plan)
	}
	return r
}

func (r *plannedRoutes) in(vhost string, defs *definitions.Definitions) *definitions.Router {
	r.mu.Lock()
	defer r.mu.Unlock()
	routes, known := r.latest[vhost]
	if !known || routes.definitions != defs {
		routes = routesOfReading{defs, topology.PlannedRoutes(defs, nil, r.plans[vhost])}
		r.latest[vhost] = routes
	}
	return routes.router
}
