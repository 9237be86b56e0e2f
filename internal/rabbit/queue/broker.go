package queue

import (
	"log/slog"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/management"
	"amqp-supervisor/internal/rabbit/topology"
	"amqp-supervisor/internal/recovery"
)

// Parts are what a Broker works with.
type Parts struct {
	Connections Connections
	Heartbeat   time.Duration
	Management  *management.Watcher // may be nil
	Log         *slog.Logger
}

// Broker implements recovery.Broker for RabbitMQ. It is safe for concurrent use.
type Broker struct {
	Parts
	routineLogs *rate.Limiter // for lines that all queues write at once, as after a reconnect
	riskLogs    *rate.Limiter // one policy may put a thousand queues at risk
	moreRisks   rate.Sometimes
	searches    *rate.Limiter // for wait queues, after each queue's first

	// Configure writes these.
	reconcileInterval atomic.Int64
	exchanges         atomic.Pointer[unboundExchanges] // nil before the first config
	routes            atomic.Pointer[routeCache]

	mu         sync.Mutex
	connectors map[string]*Connector // the newest of each queue id
}

// NewBroker returns a broker with no connectors yet.
func NewBroker(parts Parts) *Broker {
	return &Broker{
		Parts:       parts,
		routineLogs: rate.NewLimiter(1, 100),
		riskLogs:    rate.NewLimiter(0.1, 50),
		moreRisks:   rate.Sometimes{Interval: time.Minute},
		searches:    rate.NewLimiter(0.1, 20),
		connectors:  map[string]*Connector{},
	}
}

// NewConnector implements recovery.Broker.
func (b *Broker) NewConnector(loop *recovery.Loop) recovery.Connector {
	connector := newConnector(b, loop)
	b.remember(connector)
	return connector
}

func (b *Broker) remember(connector *Connector) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.connectors[connector.loop.Settings().ID()] = connector
}

func (b *Broker) forget(connector *Connector) {
	id := connector.loop.Settings().ID()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.connectors[id] == connector {
		delete(b.connectors, id)
	}
}

func (b *Broker) connector(id string) *Connector {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.connectors[id]
}

// Configure implements recovery.Broker.
func (b *Broker) Configure(cfg *config.Config) {
	b.reconcileInterval.Store(int64(cfg.Health.ReconcileInterval))
	b.routes.Store(newRouteCache(b.settingsByVHost()))
	old := b.exchanges.Load()
	unbound := topology.Unbound(cfg)
	if old != nil && reflect.DeepEqual(unbound, old.exchanges) {
		return
	}
	b.Stop()
	// After a reload they count as tried, or they would take the process out of service.
	next := newUnboundExchanges(unbound, old != nil)
	b.exchanges.Store(next)
	go next.keepDeclared(b, cfg.Broker.VHost())
}

func (b *Broker) settingsByVHost() map[string][]*recovery.Settings {
	b.mu.Lock()
	defer b.mu.Unlock()
	all := map[string][]*recovery.Settings{}
	for _, connector := range b.connectors {
		if connector.loop.Context().Err() == nil {
			all[connector.vhostName] = append(all[connector.vhostName], connector.loop.Settings())
		}
	}
	return all
}

// Report implements recovery.Broker.
func (b *Broker) Report() (report health.BrokerReport, ready bool) {
	status := b.Connections.Status()
	report = health.BrokerReport{
		Connections: status.Connections, Reconnects: status.Reconnects,
		Reason: status.DownReason, DownSince: status.DownSince, Policies: b.policyCheck(),
		Limits: []string{},
	}
	for _, limit := range []string{status.ConnectionLimit, status.ChannelLimit} {
		if limit != "" {
			report.Limits = append(report.Limits, limit)
		}
	}
	exchanges := b.exchanges.Load()
	return report, exchanges == nil || exchanges.tried.Load()
}

func (b *Broker) policyCheck() health.PolicyCheck {
	status, inUse := b.Management.Summary()
	check := health.PolicyCheck{Configured: inUse}
	if status.Latest != nil {
		check.CheckedAt = status.Latest.At.UTC()
	}
	if status.Err != nil {
		check.Error = status.Err.Error()
	}
	return check
}

// Stop implements recovery.Broker.
func (b *Broker) Stop() {
	if exchanges := b.exchanges.Load(); exchanges != nil {
		exchanges.stop()
	}
}

// Close implements recovery.Broker.
func (b *Broker) Close() { b.Connections.Close() }

// Traits is what has been found out about a queue, and empty for one that is not configured.
func (b *Broker) Traits(id string) topology.Traits {
	if connector := b.connector(id); connector != nil {
		return *connector.traits()
	}
	return topology.Traits{}
}

// RecountDead has a queue's dead letters counted at its next probe.
func (b *Broker) RecountDead(id string) {
	if connector := b.connector(id); connector != nil {
		connector.recountDead.Store(true)
	}
}

// refusesVHost reports whether a failed dial is a matter of one virtual host, on a broker that serves others.
func (b *Broker) refusesVHost(err error) bool {
	return pool.IsConnectionRefusal(err) && b.Connections.Status().Connections > 0
}
