package queue

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/topology"
)

// unboundExchanges declares the exchanges that lead to no queue, in the URLs' virtual host.
// A queue's connector declares only its own.
type unboundExchanges struct {
	exchanges []topology.Exchange
	ctx       context.Context
	stop      context.CancelFunc
	tried     atomic.Bool
	logged    map[int]string // the last refusal of each step
	failedAt  time.Time      // when a step last failed
}

func newUnboundExchanges(exchanges []topology.Exchange, tried bool) *unboundExchanges {
	u := &unboundExchanges{exchanges: exchanges, logged: map[int]string{}}
	u.ctx, u.stop = context.WithCancel(context.Background())
	u.tried.Store(tried || len(exchanges) == 0)
	return u
}

// keepDeclared declares them on each new connection, and every reconcile_interval.
func (u *unboundExchanges) keepDeclared(broker *Broker, vhostName string) {
	if len(u.exchanges) == 0 {
		return
	}
	vhost := broker.Connections.Open(vhostName)
	defer vhost.Release()
	lease := vhost.Lease("exchanges")
	defer lease.Release()
	for u.ctx.Err() == nil {
		conn, err := lease.Conn(u.ctx)
		if broker.refusesVHost(err) {
			u.tried.Store(true)
		}
		if err != nil {
			continue // each call waits for another dial
		}
		conn = u.declare(lease, conn, broker.Log)
		u.tried.Store(true)
		if lease.MayRejoin(u.failedAt) {
			lease.Rejoin()
		}
		select {
		case <-u.ctx.Done():
		case <-conn.Done():
		case <-time.After(time.Duration(broker.reconcileInterval.Load())):
		}
		conn.Release()
	}
}

// declare returns the connection that it ends on. A refusal can close one, and it then goes on with the
// next, so that the closed one does not set off another round at once.
func (u *unboundExchanges) declare(lease Lease, conn Conn, log *slog.Logger) Conn {
	for i, step := range u.steps() {
		err := conn.WithSpare(step)
		closedConn := lease.Blame(err)
		if err == nil {
			delete(u.logged, i)
			continue
		}
		u.failedAt = time.Now()
		reason := pool.Describe(err)
		if (closedConn || pool.IsRefusal(err)) && u.logged[i] != reason {
			u.logged[i] = reason
			log.Error("the broker refuses an exchange; trying again every reconcile_interval", "error", reason)
		}
		if closedConn {
			next, err := lease.Conn(u.ctx)
			if err != nil {
				break
			}
			conn.Release()
			conn = next
		}
	}
	return conn
}

// steps has the bindings last, since each needs both its exchanges.
func (u *unboundExchanges) steps() (steps []func(topology.Declarer) error) {
	for _, exchange := range u.exchanges {
		steps = append(steps, exchange.Apply)
	}
	for _, exchange := range u.exchanges {
		for _, binding := range exchange.Bindings {
			steps = append(steps, func(ch topology.Declarer) error { return exchange.Bind(ch, binding) })
		}
	}
	return steps
}
