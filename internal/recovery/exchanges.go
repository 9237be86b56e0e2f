package recovery

import (
	"context"
	"sync/atomic"
	"time"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/topology"
)

// exchanges declares the exchanges that no queue binds to, in the URLs' virtual host.
// A queue's loop declares only its own.
type exchanges struct {
	unbound []topology.Exchange
	ctx     context.Context
	stop    context.CancelFunc
	tried   atomic.Bool
}

func newExchanges(unbound []topology.Exchange, tried bool) *exchanges {
	e := &exchanges{unbound: unbound}
	e.ctx, e.stop = context.WithCancel(context.Background())
	e.tried.Store(tried || len(unbound) == 0)
	return e
}

func (e *exchanges) run(s *Supervisor, home string) {
	if len(e.unbound) == 0 {
		return
	}
	vhost := s.Broker.Open(home)
	defer vhost.Release()
	lease := vhost.Lease("exchanges")
	defer lease.Release()
	refused := map[string]string{}
	for e.ctx.Err() == nil {
		conn, err := lease.Conn(e.ctx)
		if s.turnsAway(err) {
			e.tried.Store(true)
		}
		if err != nil {
			continue // each call waits for another dial
		}
		for _, exchange := range e.unbound {
			err := conn.WithSpare(exchange.Apply)
			guilty := lease.Blame(err)
			if err == nil {
				delete(refused, exchange.Name)
			} else if reason := pool.Describe(err); (guilty || pool.IsRefusal(err)) && refused[exchange.Name] != reason {
				refused[exchange.Name] = reason
				s.Log.Error("the broker refuses an exchange; trying again every reconcile_interval", "error", reason)
			}
			if guilty {
				// Its refusal closed the connection. Watching the next one keeps that from causing a new round at once.
				next, err := lease.Conn(e.ctx)
				if err != nil {
					break
				}
				conn.Release()
				conn = next
			}
		}
		e.tried.Store(true)
		select {
		case <-e.ctx.Done():
		case <-conn.Done():
		case <-time.After(s.view.Load().health.ReconcileInterval):
		}
		conn.Release()
	}
}
