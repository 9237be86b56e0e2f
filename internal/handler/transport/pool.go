package transport

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"amqp-supervisor/internal/limits"
)

const (
	idleTimeout = 30 * time.Second
	// If the handler closes an idle connection just as a request is sent, that shows within a round trip.
	// A later close is a failure of the handler.
	staleWithin = time.Second
)

// Pool keeps connections to one endpoint. It is safe for concurrent use, and opens no more
// connections to an address than it has callers at once.
type Pool struct {
	endpoint Endpoint
	protocol Protocol
	maxAge   time.Duration
	budget   *limits.Budget
	// reuseWorks says that a connection has outlasted its second request.
	reuseWorks atomic.Bool

	mu       sync.Mutex
	kept     []*conn // those that may have room for a request; the newest last
	opening  map[netip.Addr]*opening
	sweeper  *time.Timer
	keepFrom time.Time // before this, no connection is kept
	closed   bool
}

// opening is a connection that is being made, and that other requests will share.
type opening struct {
	done chan struct{}
	err  error
}

// NewPool returns an empty pool. A connection that is older than maxAge takes no further request.
func NewPool(endpoint Endpoint, protocol Protocol, maxAge time.Duration, budget *limits.Budget) *Pool {
	return &Pool{endpoint: endpoint, protocol: protocol, maxAge: maxAge, budget: budget, opening: map[netip.Addr]*opening{}}
}

// Close ends idle connections, and the others when their requests end.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.retireIf(func(*conn) bool { return true })
	if p.sweeper != nil {
		p.sweeper.Stop()
	}
}

// KeepOnly gives up the connections to all but the given addresses.
func (p *Pool) KeepOnly(addresses []netip.Addr) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.retireIf(func(cn *conn) bool { return !slices.Contains(addresses, cn.address) })
}

// Do sends a request and reads a bounded answer. It ends early with ctx.
func (p *Pool) Do(ctx context.Context, req *Request) (Response, error) { return p.do(ctx, req, false) }

func (p *Pool) do(ctx context.Context, req *Request, again bool) (Response, error) {
	began := time.Now()
	cn, reused, err := p.get(ctx, req, began)
	if err != nil {
		return Response{}, &NotSentError{err}
	}
	resp, reusable, err := cn.Exchange(ctx, req)
	p.put(cn, reusable)
	switch {
	case reused && p.mayBeOutOfStep(&resp, reusable, err):
		return Response{}, ErrOutOfStep
	case err == nil:
	case !reused && IsTLSAlert(err):
		// In TLS 1.3 a refused client certificate shows only at the first read.
		err = &NotSentError{err}
	case IsNotSent(err) && (reused || p.protocol.Multiplexes && !req.Fresh) && time.Now().Before(req.Deadline):
		// The connection has ended meanwhile, or has no stream left. A request on HTTP/2 tries one more
		// shared connection, and after that opens its own.
		req.Fresh = again || !p.protocol.Multiplexes
		return p.do(ctx, req, true)
	case reused && (errors.Is(err, ErrHungUp) || IsTLSAlert(err)) && time.Since(began) < staleWithin:
		err = ErrStale
	}
	return resp, err
}

func (p *Pool) get(ctx context.Context, req *Request, now time.Time) (cn *conn, reused bool, err error) {
	if req.Fresh {
		cn, err = p.open(ctx, req)
		return cn, false, err
	}
	p.mu.Lock()
	cn = p.take(ctx, req.Address, now)
	other := p.opening[req.Address]
	switch {
	case cn != nil:
		p.mu.Unlock()
		return cn, true, nil
	case other != nil:
		p.mu.Unlock()
		if err := other.await(ctx, req.Deadline); err != nil {
			return nil, false, err
		}
		return p.get(ctx, req, time.Now())
	case p.protocol.Multiplexes:
		own := &opening{done: make(chan struct{})}
		p.opening[req.Address] = own
		defer func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			delete(p.opening, req.Address)
			own.err = err
			close(own.done)
		}()
	}
	p.mu.Unlock()
	cn, err = p.open(ctx, req)
	return cn, false, err
}

func (o *opening) await(ctx context.Context, deadline time.Time) error {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	select {
	case <-o.done:
		return o.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *Pool) open(ctx context.Context, req *Request) (*conn, error) {
	cn, err := p.endpoint.open(ctx, p.protocol, req)
	switch {
	case err != nil:
	case !p.protocol.Multiplexes:
		cn.closeWith(ctx)
	case !req.Fresh: // a fresh one is shared only afterwards, so that no other request can break it
		p.mu.Lock()
		defer p.mu.Unlock()
		p.keep(cn)
	}
	return cn, err
}

// take finds a connection with room. Its caller holds p.mu, as do those of keep, retire and retireIf.
func (p *Pool) take(ctx context.Context, address netip.Addr, now time.Time) *conn {
	for i, cn := range slices.Backward(p.kept) {
		if cn.address != address {
			continue
		}
		young := now.Sub(cn.opened) <= p.maxAge
		if young && (p.protocol.Multiplexes || cn.closeWith(ctx)) && cn.Reserve(now.Sub(cn.lastUsed)) {
			cn.users++
			if cn.users == 1 {
				p.budget.ReleaseIdle()
			}
			if !p.protocol.Multiplexes {
				p.kept = slices.Delete(p.kept, i, i+1)
				cn.kept = false
			}
			return cn
		}
		if !young || cn.users == 0 {
			p.retire(cn)
			p.kept = slices.Delete(p.kept, i, i+1)
		}
	}
	return nil
}

func (p *Pool) put(cn *conn, reusable bool) {
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	cn.users--
	cn.lastUsed = now
	usable := reusable && !cn.retired && !p.closed && !now.Before(p.keepFrom) && now.Sub(cn.opened) <= p.maxAge
	if usable && (cn.users > 0 || p.budget.TakeIdle()) {
		p.keep(cn)
		return
	}
	if cn.kept {
		p.kept = slices.DeleteFunc(p.kept, func(other *conn) bool { return other == cn })
	}
	cn.kept = false
	cn.retired = true
	if cn.users == 0 {
		cn.close()
	}
}

func (p *Pool) keep(cn *conn) {
	if !cn.kept {
		p.kept = append(p.kept, cn)
		cn.kept = true
	}
	if p.sweeper == nil && !p.closed {
		p.sweeper = time.AfterFunc(idleTimeout, p.sweep)
	}
}

// retire is for a connection that the caller removes from p.kept.
func (p *Pool) retire(cn *conn) {
	cn.kept = false
	cn.retired = true
	if cn.users == 0 {
		cn.close()
		p.budget.ReleaseIdle()
	}
}

func (p *Pool) retireIf(unwanted func(*conn) bool) {
	p.kept = slices.DeleteFunc(p.kept, func(cn *conn) bool {
		if unwanted(cn) {
			p.retire(cn)
		}
		return cn.retired
	})
}

func (p *Pool) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	next := idleTimeout
	p.retireIf(func(cn *conn) bool {
		left := idleTimeout - time.Since(cn.lastUsed)
		if left > 0 {
			next = min(next, left)
		}
		return left <= 0 && cn.users == 0
	})
	if len(p.kept) > 0 {
		p.sweeper.Reset(next)
	} else {
		p.sweeper = nil
	}
}
