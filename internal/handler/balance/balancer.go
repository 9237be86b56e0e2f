// Package balance spreads requests over the addresses of a name, and leaves out those that fail.
// It knows no protocol: a transport is told where to send, and says what came of it.
package balance

import (
	"cmp"
	"context"
	"net/netip"
	"sync"
	"time"

	"amqp-supervisor/internal/engine/delivery"
)

const (
	// While another address works, a connection must be made within this time.
	failoverConnectTimeout = 600 * time.Millisecond
	// How long a request may spend on lookups and on addresses that it cannot reach. Its deadline
	// is extended by that time, so it has to fit in delivery.SendMargin.
	failoverTime = 750 * time.Millisecond
)

// Balancer chooses among the addresses of one name. It is safe for concurrent use.
type Balancer struct {
	host   string // empty if there is nothing to look up
	lookup Lookup
	found  func([]netip.Addr)
	ctx    context.Context // of the lookups in the background
	stop   context.CancelFunc

	mu        sync.Mutex
	set       set
	lastUsed  time.Time
	lookedUp  time.Time
	lookingUp bool // in the background
}

// New returns a balancer for host, which is looked up unless it is empty or an IP address.
// found is called with the addresses in each answer, which may be none.
func New(host string, lookup Lookup, found func([]netip.Addr)) *Balancer {
	b := &Balancer{lookup: lookup, found: found}
	if _, err := netip.ParseAddr(host); err != nil {
		b.host = host
	}
	b.ctx, b.stop = context.WithCancel(context.Background())
	return b
}

// Close ends the lookups in the background. Requests can still be made.
func (b *Balancer) Close() { b.stop() }

// Addresses describes the name's addresses in order, if it has several.
func (b *Balancer) Addresses() []delivery.Address {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.set.describe()
}

// Route is where a request is to go. The zero value leaves that to the transport.
type Route struct {
	Address        netip.Addr
	ConnectTimeout time.Duration // zero for the transport's own
	Extension      time.Duration // to add to the request's deadline
}

// Transport makes a request. connected is false if it could not open a TCP connection for it.
type Transport func(Route) (result delivery.Result, connected bool)

// Send makes a request at one address, and goes on to others while it cannot be sent. It sets the
// result's OtherAddresses and the messages' FailedAt. An error means that no address is known.
func (b *Balancer) Send(ctx context.Context, messages []*delivery.Message, send Transport) (delivery.Result, error) {
	if b.host == "" {
		result, _ := send(Route{})
		return result, nil
	}
	began := time.Now()
	c, err := b.pickFirst(ctx, messages[0], began)
	if err != nil {
		return delivery.Result{}, err
	}
	var tried []netip.Addr
	var reason string
	for {
		route := Route{Address: c.address.ip, Extension: min(c.began.Sub(began), failoverTime)}
		if c.canFailOver {
			route.ConnectTimeout = failoverConnectTimeout
		}
		result, connected := send(route)
		b.finish(c, messages, &result, connected)
		if result.Reach != delivery.NotSent {
			return result, nil
		}
		// A failure to connect in the other IP family is rarely the real cause, so the earlier reason stays.
		if connected || !c.fallback || reason == "" {
			reason = result.Reason
		}
		tried = append(tried, route.Address)
		more := ctx.Err() == nil && time.Since(began) < failoverTime
		if more {
			c, more = b.pickNext(messages[0], tried)
		}
		if !more {
			result.Reason = reason
			return result, nil
		}
	}
}

func (b *Balancer) pickFirst(ctx context.Context, m *delivery.Message, now time.Time) (choice, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	known := len(b.set.all) > 0
	if !known || now.Sub(b.lastUsed) > lookupInterval {
		// After a pause, the addresses may be some other service's by now.
		timeout := lookupTimeout
		if known {
			timeout = refreshLookupTimeout
		}
		b.mu.Unlock()
		err := b.lookUp(ctx, timeout)
		b.mu.Lock()
		if len(b.set.all) == 0 {
			return choice{}, cmp.Or(err, notFound(b.host)) // a later lookup may have undone this one
		}
		now = time.Now()
	}
	b.lastUsed = now
	b.refresh(lookupInterval, now)
	c, _ := b.set.pick(m, nil, now)
	return c, nil
}

func (b *Balancer) pickNext(m *delivery.Message, tried []netip.Addr) (choice, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.set.pick(m, tried, time.Now())
}

func (b *Balancer) finish(c choice, messages []*delivery.Message, r *delivery.Result, connected bool) {
	defer c.address.inFlight.Add(-1) // last, so that a failed address is never seen as idle and working
	if c.soleHealthy && !isFailure(summary(r)) {
		return
	}
	now := time.Now()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.set.record(c, messages, r, connected, now)
	if !worksBesides(nil, b.set.candidates()) {
		b.refresh(outageLookupInterval, now)
	}
}
