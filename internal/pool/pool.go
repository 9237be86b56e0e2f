// Package pool owns the broker connections: dialling and failover, a deadline on every
// call, consumer tags, and the confirmed publisher. The client library's own recovery stays
// off: it gives up after five tries, and after a reconnect an old delivery tag can ack a
// different message.
package pool

import (
	"context"
	"crypto/rand"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/rabbit/errtext"
)

// Pool keeps the connections to one virtual host.
type Pool struct {
	group     *Group
	users     int // guarded by group.mu
	cfg       config.Broker
	log       *slog.Logger
	host      string
	nonce     string // sets this process's tags apart from those of any other
	tags      atomic.Uint64
	publisher *Publisher
	cluster   cluster

	markersPausedAt atomic.Pointer[time.Time]

	ctx       context.Context
	stop      context.CancelFunc
	slots     sync.WaitGroup
	dialLogs  rate.Sometimes
	strayLogs rate.Sometimes
	limitLog  sync.Once
	linkLogs  *rate.Limiter
	published atomic.Pointer[Status]

	channelLimit *channelLimit         // the group's
	starved      atomic.Pointer[error] // why the broker grants consumers no connection; only the first slot then asks

	first  *connectionSlot // of the consuming ones
	leased chan struct{}   // closed once first is set

	mu     sync.Mutex
	shared []*connectionSlot
	own    []*connectionSlot // of one lease each; startOwn removes the finished ones
	conns  map[*Conn]bool    // all that are open, those from Dial included
	node   int               // the next dial tries this URL first
	status Status
	// atLimit has the slots whose last dial met the broker's limit on connections.
	atLimit map[*connectionSlot]bool
}

// Status is the state of the connections.
type Status struct {
	DownSince   time.Time // zero while a consuming connection is open
	DownReason  string
	Connections int // consuming ones that are open
	Reconnects  int
	// MovingSince is zero unless the broker's address leads to another cluster than the open connections do.
	MovingSince  time.Time
	MovingReason string
	// The broker's limits that the process has met, in words, or empty. Only a Group's has the second.
	ConnectionLimit, ChannelLimit string
}

// newPool returns a pool that dials as its connections are first needed.
func newPool(group *Group, cfg config.Broker, log *slog.Logger) *Pool {
	p := &Pool{
		group: group, channelLimit: &group.channelLimit, cfg: cfg, log: log, nonce: strings.ToLower(rand.Text()[:12]),
		conns: map[*Conn]bool{}, atLimit: map[*connectionSlot]bool{}, leased: make(chan struct{}),
		dialLogs:  rate.Sometimes{Interval: 30 * time.Second},
		strayLogs: rate.Sometimes{Interval: 5 * time.Minute},
		linkLogs:  rate.NewLimiter(rate.Every(3*time.Second), 4*(cfg.MaxConnections+1)),
	}
	p.host, _ = os.Hostname()
	p.ctx, p.stop = context.WithCancel(context.Background())
	p.publisher = newPublisher(p, "publisher", forPublisher)
	p.publisher.direct = newPublisher(p, "direct replies", forDirectReplies)
	p.update(func(s *Status) { s.DownSince, s.DownReason = time.Now(), "not connected yet" })
	if cfg.PasswordFile != "" && cfg.Auth != config.AuthExternal {
		p.slots.Go(p.renewLogins)
	}
	return p
}

// Dial opens a separate connection to the cluster of the others, so that a job that breaks it
// disturbs no queue. The caller closes it.
func (p *Pool) Dial(ctx context.Context, job string) (*Conn, error) {
	return p.dialCluster(ctx, p.connectionName(job), forJob)
}

// DialOrBorrow is Dial, but settles for a consuming connection where the broker grants no more, or
// the address leads elsewhere. The caller calls release instead of Close.
func (p *Pool) DialOrBorrow(ctx context.Context, job string) (conn *Conn, release func(), err error) {
	if conn, err = p.Dial(ctx, job); err == nil {
		return conn, conn.Close, nil
	}
	if shared := p.firstShared(); shared != nil && mustBorrow(err) {
		return shared, func() {}, nil
	}
	return nil, nil, err
}

// mustBorrow reports whether a dial has failed for a cause that lasts, and that leaves open connections usable.
func mustBorrow(err error) bool { return errtext.IsConnectionLimit(err) || isStray(err) }

// dial connects to any address but those to skip, whichever cluster it leads to.
func (p *Pool) dial(ctx context.Context, name string, skip map[string]bool) (*Conn, error) {
	// Dials that have lost the race go on reading the map.
	conn, err := dialAny(ctx, &p.cfg, name, p.preferredNode(), maps.Clone(skip))
	if err != nil {
		return nil, err
	}
	conn.pool = p
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns[conn] = true
	context.AfterFunc(conn.closed, func() {
		p.channelLimit.noteClose()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.conns, conn)
	})
	return conn, nil
}

func (p *Pool) openConns() []*Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.conns))
}

func (p *Pool) connectionName(purpose string) string {
	return p.cfg.TagPrefix + "@" + p.host + " " + purpose
}

// VHost is the name of the virtual host.
func (p *Pool) VHost() string { return p.cfg.VHost() }

func (p *Pool) close() {
	p.mu.Lock()
	p.stop()
	p.mu.Unlock()
	p.slots.Wait()
}

// Status takes no lock, so a health check cannot get stuck on it.
func (p *Pool) Status() Status { return *p.published.Load() }

// Publisher returns the confirmed publisher.
func (p *Pool) Publisher() *Publisher { return p.publisher }

// NewTag returns a consumer tag that no process has used before. To fit in 255 bytes, it
// shortens the readable part (prefix, host and queue) and keeps the unique suffix.
func (p *Pool) NewTag(queue string) string {
	return p.tag(queue, strconv.FormatUint(p.tags.Add(1), 10))
}

func (p *Pool) tag(queue, serial string) string {
	unique := "." + p.nonce + "-" + serial
	label := p.cfg.TagPrefix + "." + p.host + "." + queue
	return strings.ToValidUTF8(label[:min(len(label), 255-len(unique))], "") + unique
}

// startSlot starts dialling. The caller holds p.mu.
func (p *Pool) startSlot(purpose string, use role) *connectionSlot {
	slot := &connectionSlot{pool: p, name: p.connectionName(purpose), role: use, first: use == forConsumers && len(p.shared) == 0, changed: make(chan struct{})}
	var ctx context.Context
	if slot.first {
		p.first = slot
		close(p.leased)
	}
	if ctx, slot.stop = context.WithCancel(p.ctx); ctx.Err() == nil {
		p.slots.Go(func() { slot.run(ctx) })
	}
	return slot
}

func (p *Pool) preferredNode() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.node
}

func (p *Pool) update(change func(*Status)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.status)
	p.published.Store(new(p.status))
}

func (p *Pool) opened(slot *connectionSlot, conn *Conn, reconnect bool) {
	p.update(func(s *Status) {
		p.node = conn.node
		if reconnect {
			s.Reconnects++
		}
		if slot.isConsuming() {
			s.Connections++
			s.DownSince, s.DownReason = time.Time{}, ""
		}
	})
	if p.linkLogs.Allow() {
		p.log.Info("connected to the broker", "connection", slot.name, "url", p.cfg.URLs[conn.node].String())
	}
}

// ended records the end of a connection; cause is nil if the pool closed it on purpose.
func (p *Pool) ended(slot *connectionSlot, conn *Conn, cause error) {
	reason := "the connections are closed"
	if cause != nil {
		reason = "connection lost: " + Describe(cause)
	}
	p.update(func(s *Status) {
		if cause != nil && p.node == conn.node {
			p.node = (p.node + 1) % len(p.cfg.URLs)
		}
		if slot.isConsuming() {
			if s.Connections--; s.Connections == 0 {
				s.DownSince, s.DownReason = time.Now(), reason
			}
		}
	})
	if cause != nil && p.linkLogs.Allow() {
		p.log.Warn("broker connection lost", "connection", slot.name, "error", Describe(cause))
	}
}

func (p *Pool) dialFailed(err error) {
	p.update(func(s *Status) {
		if !s.DownSince.IsZero() {
			s.DownReason = "cannot connect to the broker: " + err.Error()
		}
	})
	if errtext.IsConnectionLimit(err) && p.Status().Connections > 0 {
		p.limitLog.Do(func() { p.log.Warn("sharing the connections that the broker grants", "limit", err) })
		return
	}
	if isStray(err) {
		return // an open connection serves instead
	}
	p.dialLogs.Do(func() { p.log.Warn("cannot connect to the broker; trying on", "error", err) })
}
