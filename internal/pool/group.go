package pool

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"amqp-supervisor/internal/config"
)

// Group has a Pool for each virtual host in use. They share what the broker counts across virtual
// hosts: the connections and channels of a user or a node.
type Group struct {
	cfg          config.Broker
	log          *slog.Logger
	channelLimit channelLimit
	watch        func(context.Context, *Pool) // may be nil
	rejoinAfter  atomic.Int64                 // a time.Duration
	closed       context.Context
	markClosed   context.CancelFunc

	mu      sync.Mutex // orders changes of members, and guards each pool's users
	closing sync.WaitGroup
	members atomic.Pointer[members]
}

// members is the group's pools. It is replaced, never changed, so reading it takes no lock.
type members struct {
	pools      []*Pool
	changed    time.Time
	reconnects int // of the pools that have left
}

// NewGroup returns a group with no pool yet.
func NewGroup(cfg config.Broker, log *slog.Logger) *Group {
	g := &Group{cfg: cfg, log: log}
	g.closed, g.markClosed = context.WithCancel(context.Background())
	g.channelLimit.probes.Interval = time.Minute
	g.channelLimit.firstRecheck = firstLimitRecheck
	g.channelLimit.recheckNow = make(chan struct{}, 1)
	g.members.Store(&members{changed: time.Now()})
	return g
}

// Watch runs watch in a goroutine for each pool, until the pool closes. Call it before any Open.
func (g *Group) Watch(watch func(context.Context, *Pool)) { g.watch = watch }

// SetRejoinAfter sets the least Lease.RejoinAfter.
func (g *Group) SetRejoinAfter(d time.Duration) { g.rejoinAfter.Store(int64(d)) }

func (g *Group) pools() []*Pool { return g.members.Load().pools }

// Open returns a virtual host's pool, and does not wait. The caller calls Release.
func (g *Group) Open(vhost string) *Pool {
	g.mu.Lock()
	defer g.mu.Unlock()
	was := g.members.Load()
	if i := slices.IndexFunc(was.pools, func(p *Pool) bool { return p.cfg.VHost() == vhost }); i >= 0 {
		was.pools[i].users++
		return was.pools[i]
	}
	log := g.log
	if vhost != g.cfg.VHost() {
		log = log.With("vhost", vhost)
	}
	p := newPool(g, g.cfg.In(vhost), log)
	p.users = 1
	if g.watch != nil {
		go g.watch(p.ctx, p)
	}
	g.members.Store(&members{append(slices.Clip(was.pools), p), time.Now(), was.reconnects})
	return p
}

// Release undoes an Open. The last one closes the pool's connections.
func (p *Pool) Release() {
	g := p.group
	g.mu.Lock()
	defer g.mu.Unlock()
	p.users--
	if p.users > 0 {
		return
	}
	was := g.members.Load()
	others := slices.DeleteFunc(slices.Clone(was.pools), func(other *Pool) bool { return other == p })
	g.members.Store(&members{others, time.Now(), was.reconnects + p.Status().Reconnects})
	g.closing.Go(p.close)
}

// Close ends every connection, and with that every call in progress.
func (g *Group) Close() {
	g.markClosed()
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, p := range g.pools() {
		g.closing.Go(p.close)
	}
	g.closing.Wait()
}

// Status sums the pools up, and takes no lock. The broker is down only while no virtual host has a connection.
func (g *Group) Status() Status {
	m := g.members.Load()
	sum := Status{Reconnects: m.reconnects}
	if len(m.pools) == 0 {
		sum.setDown(m.changed, closedReason)
	}
	for _, p := range m.pools {
		s := p.Status()
		sum.Connections += s.Connections
		sum.Reconnects += s.Reconnects
		sum.ConnectionLimit = cmp.Or(sum.ConnectionLimit, s.ConnectionLimit)
		if s.DownSince.After(sum.DownSince) {
			sum.setDown(s.DownSince, s.DownReason)
		}
	}
	if sum.Connections > 0 {
		sum.setUp()
	}
	sum.ChannelLimit = g.channelLimit.describe()
	return sum
}

func (g *Group) openConns() (all []*Conn) {
	for _, p := range g.pools() {
		all = append(all, p.openConns()...)
	}
	return all
}

// anyConnected returns a pool with an open consuming connection, or nil.
func (g *Group) anyConnected() *Pool {
	for _, p := range g.pools() {
		if p.Status().Connections > 0 {
			return p
		}
	}
	return nil
}
