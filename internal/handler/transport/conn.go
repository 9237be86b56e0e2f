package transport

import (
	"context"
	"net"
	"net/netip"
	"time"
)

// conn is a connection as the pool keeps it.
type conn struct {
	Conn
	socket  net.Conn
	address netip.Addr // of the request that opened it
	opened  time.Time

	// For a connection that does not multiplex. Only the goroutine of its current request uses these.
	watched context.Context
	unwatch func() bool

	// Guarded by the pool's mutex.
	users    int
	lastUsed time.Time
	kept     bool // it is in the pool's list
	retired  bool // it takes no further request
}

func (cn *conn) close() {
	if cn.unwatch != nil {
		cn.unwatch()
	}
	cn.socket.Close()
}

// closeWith has the connection close when ctx ends, and reports whether it is still open. The
// watch stays between requests, which mostly share one context, since setting it up costs CPU.
func (cn *conn) closeWith(ctx context.Context) (open bool) {
	if cn.watched == ctx {
		return ctx.Err() == nil
	}
	open = cn.unwatch == nil || cn.unwatch()
	cn.watched = ctx
	cn.unwatch = context.AfterFunc(ctx, func() { cn.socket.Close() })
	return open && ctx.Err() == nil
}
