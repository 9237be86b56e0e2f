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
	group        *Group
	channelLimit *channelLimit // the group's
	users        int           // calls of Group.Open that have not been released; guarded by group.mu
	cfg          config.Broker
	publisher    *Publisher
	cluster      cluster

	host  string
	nonce string // sets this process's consumer tags apart from those of any other
	tags  atomic.Uint64

	ctx        context.Context // ends when the pool closes
	stop       context.CancelFunc
	goroutines sync.WaitGroup

	log            *slog.Logger
	dialLogs       rate.Sometimes
	mismatchLogs   rate.Sometimes
	limitLog       sync.Once
	connectionLogs *rate.Limiter

	snapshot        atomic.Pointer[Status] // a copy of status
	markersPausedAt atomic.Pointer[time.Time]
	// consumersRefused is why the broker grants no consuming connection. Only the first slot dials while it is set.
	consumersRefused atomic.Pointer[error]

	first        *connectionSlot // shared[0], for reading without mu
	firstStarted chan struct{}   // closed once first is set

	mu        sync.Mutex
	shared    []*connectionSlot        // the consuming connections that leases share
	dedicated []*connectionSlot        // those of one lease each; startDedicated removes the finished ones
	rosters   *connectionSlot          // nil until a queue has total_rate_limit
	atLimit   map[*connectionSlot]bool // the slots whose last dial met the broker's limit on connections
	conns     map[*Conn]bool           // all that are open, those from Dial included
	node      int                      // the next dial tries this URL first
	status    Status
}

// newPool returns a pool that dials as its connections are first needed.
func newPool(group *Group, cfg config.Broker, log *slog.Logger) *Pool {
	p := &Pool{
		group: group, channelLimit: &group.channelLimit, cfg: cfg, log: log, nonce: strings.ToLower(rand.Text()[:12]),
		conns: map[*Conn]bool{}, atLimit: map[*connectionSlot]bool{}, firstStarted: make(chan struct{}),
		dialLogs:       rate.Sometimes{Interval: 30 * time.Second},
		mismatchLogs:   rate.Sometimes{Interval: 5 * time.Minute},
		connectionLogs: rate.NewLimiter(rate.Every(3*time.Second), 4*(cfg.MaxConnections+1)),
	}
	p.host, _ = os.Hostname()
	p.ctx, p.stop = context.WithCancel(context.Background())
	p.publisher = newPublisher(p, "publisher", forPublisher)
	p.publisher.direct = newPublisher(p, "direct replies", forDirectReplies)
	p.update(func(s *Status) { s.setDown(time.Now(), "not connected yet") })
	if cfg.PasswordFile != "" && cfg.Auth != config.AuthExternal {
		p.goroutines.Go(p.renewLogins)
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
func mustBorrow(err error) bool { return errtext.IsConnectionLimit(err) || isClusterMismatch(err) }

// dial connects to any address but those to skip, whichever cluster it leads to.
func (p *Pool) dial(ctx context.Context, name string, use role, skip map[string]bool) (*Conn, error) {
	cfg := p.cfg
	if use == forRosters {
		cfg.Heartbeat = rosterHeartbeat
	}
	// Dials that have lost the race go on reading the map.
	conn, err := dialAny(ctx, &cfg, name, p.preferredNode(), maps.Clone(skip))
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

// Log is the log for what concerns the virtual host.
func (p *Pool) Log() *slog.Logger { return p.log }

// VHost is the name of the virtual host.
func (p *Pool) VHost() string { return p.cfg.VHost() }

func (p *Pool) close() {
	p.mu.Lock()
	p.stop()
	p.mu.Unlock()
	p.goroutines.Wait()
}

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
	ctx, stop := context.WithCancel(p.ctx)
	slot := &connectionSlot{pool: p, name: p.connectionName(purpose), role: use, stop: stop, changed: make(chan struct{})}
	if use == forConsumers && p.first == nil {
		slot.first = true
		p.first = slot
		close(p.firstStarted)
	}
	if ctx.Err() == nil {
		p.goroutines.Go(func() { slot.run(ctx) })
	}
	return slot
}

func (p *Pool) preferredNode() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.node
}
