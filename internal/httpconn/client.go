// Package httpconn posts requests to one URL over kept-alive HTTP/1.1 connections.
//
// It exists for two reasons. The caller must know whether the handler can have seen a
// request, since only then can it cost an attempt. And a request runs on the caller's
// goroutine alone, where http.Transport hands it between three; that is most of the CPU that
// a message costs. Answers are parsed by net/http.
package httpconn

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"time"
)

const (
	idleTimeout = 30 * time.Second
	// One that answered this recently is used without a look at whether it is still open.
	trustedFor = time.Millisecond
	// A close that crossed the request shows within a round trip. A later one is a failure of the handler's.
	staleWithin = time.Second
	// A forwarder learns within a round trip that its handler is down, and closes the connection.
	checkTime = 100 * time.Millisecond
)

// ErrStale means that a kept-alive connection ended at once, with no answer. Most likely the
// handler had just closed it as idle, but it may have seen the request.
var ErrStale = errors.New("a kept-alive connection was closed")

var (
	errProxyLogin  = errors.New("proxy: it answers 407; put valid credentials in its URL")
	errClosedEarly = errors.New("connections are closed before a request is sent, as by a forwarder whose handler is down")
)

// ConnectError means that the handler cannot have seen the request.
type ConnectError struct{ Err error }

func (e *ConnectError) Error() string { return e.Err.Error() }
func (e *ConnectError) Unwrap() error { return e.Err }

// Client keeps connections to one URL's host. It is safe for concurrent use, and opens no
// more connections to an address than it has callers at once.
type Client struct {
	target  *url.URL
	proxy   *url.URL
	loadTLS func(host string) (*tls.Config, error)
	maxAge  time.Duration

	mu      sync.Mutex
	idle    []*conn // the most recently used last
	sweeper *time.Timer
	closed  bool
}

// New returns a client for target. proxy may be nil; loadTLS is called at each dial.
// A connection that is older than maxAge takes no further request.
func New(target, proxy *url.URL, loadTLS func(host string) (*tls.Config, error), maxAge time.Duration) *Client {
	return &Client{target: target, proxy: proxy, loadTLS: loadTLS, maxAge: maxAge}
}

// Close ends idle connections, and the others when their requests end.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, cn := range c.idle {
		cn.close()
	}
	c.idle, c.closed = nil, true
	if c.sweeper != nil {
		c.sweeper.Stop()
	}
}

// KeepOnly closes the idle connections to all but the given addresses.
func (c *Client) KeepOnly(addresses []netip.Addr) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.idle = slices.DeleteFunc(c.idle, func(cn *conn) bool {
		gone := !slices.Contains(addresses, cn.address)
		if gone {
			cn.close()
		}
		return gone
	})
}

// AppendStart appends the request line and the headers that a proxy needs.
func (c *Client) AppendStart(head []byte) []byte {
	head = append(head, "POST "...)
	if !c.forwards() {
		return append(head, c.target.RequestURI()+" HTTP/1.1\r\n"...)
	}
	return append(head, "http://"+c.target.Host+c.target.RequestURI()+" HTTP/1.1\r\n"+proxyAuthorization(c.proxy)...)
}

// Do sends a request and reads a bounded answer. It ends early with ctx.
func (c *Client) Do(ctx context.Context, req *Request) (Response, error) {
	var cn *conn
	if !req.Fresh {
		cn = c.takeIdle(ctx, req.Address)
	}
	if cn == nil {
		var err error
		if cn, err = c.connect(ctx, req); err != nil {
			return Response{}, &ConnectError{err}
		}
		cn.closeWith(ctx)
	}
	resp, reusable, err := cn.exchange(req)
	if reusable {
		c.putIdle(cn)
	} else {
		cn.close()
	}
	if resp.Status == http.StatusProxyAuthRequired && c.forwards() {
		return Response{}, &ConnectError{errProxyLogin}
	}
	return resp, err
}

func (c *Client) connect(ctx context.Context, req *Request) (*conn, error) {
	cn, err := c.dial(ctx, req)
	if err != nil || !req.Check {
		return cn, err
	}
	if err := cn.staysOpen(); err != nil {
		cn.close()
		return nil, err
	}
	req.Deadline = req.Deadline.Add(checkTime)
	return cn, nil
}

// Reachable reports whether the other side takes a connection and keeps it open. It sends no request.
// address is as in a Request.
func (c *Client) Reachable(ctx context.Context, address netip.Addr) bool {
	cn, err := c.connect(ctx, &Request{Address: address, Deadline: time.Now().Add(time.Second), Check: true})
	if err == nil {
		cn.close()
	}
	return err == nil
}

func (c *Client) takeIdle(ctx context.Context, address netip.Addr) *conn {
	for {
		c.mu.Lock()
		last := len(c.idle) - 1
		for last >= 0 && c.idle[last].address != address {
			last--
		}
		if last < 0 {
			c.mu.Unlock()
			return nil
		}
		cn := c.idle[last]
		c.idle = slices.Delete(c.idle, last, last+1)
		c.mu.Unlock()
		cn.reused = time.Now()
		if cn.reused.Sub(cn.opened) <= c.maxAge && cn.closeWith(ctx) && (cn.reused.Sub(cn.lastUsed) < trustedFor || cn.isQuiet()) {
			return cn
		}
		cn.close()
	}
}

func (c *Client) putIdle(cn *conn) {
	cn.lastUsed = time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed || cn.lastUsed.Sub(cn.opened) > c.maxAge {
		cn.close()
		return
	}
	c.idle = append(c.idle, cn)
	if c.sweeper == nil {
		c.sweeper = time.AfterFunc(idleTimeout, c.sweep)
	}
}

func (c *Client) sweep() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.idle) > 0 {
		if left := idleTimeout - time.Since(c.idle[0].lastUsed); left > 0 {
			c.sweeper.Reset(left)
			return
		}
		c.idle[0].close()
		c.idle = slices.Delete(c.idle, 0, 1)
	}
	c.sweeper = nil
}
