package recovery

import (
	"context"
	"sync/atomic"
	"time"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/topology"
)

// exchanges keeps declared the exchanges that no queue binds to, and so no queue's loop does.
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

func (e *exchanges) run(s *Supervisor) {
	if len(e.unbound) == 0 {
		return
	}
	lease := s.pool.Lease("exchanges")
	defer lease.Release()
	refused := map[string]string{}
	for e.ctx.Err() == nil {
		conn, release, err := lease.Conn(e.ctx)
		if err != nil {
			continue // each call waits for another dial
		}
		release() // the lease keeps its own connection open, and never leaves it here
		lost := conn.Done()
		for _, exchange := range e.unbound {
			err := conn.WithSpare(exchange.Apply)
			guilty := lease.Blame(err)
			if err == nil {
				delete(refused, exchange.Name)
			} else if reason := pool.Describe(err); (guilty || pool.IsRefusal(err)) && refused[exchange.Name] != reason {
				refused[exchange.Name] = reason
				s.log.Error("the broker refuses an exchange; trying again every reconcile_interval", "error", reason)
			}
			if guilty {
				// Its refusal closed the connection, which is no reason to try it again at once.
				if conn, release, err = lease.Conn(e.ctx); err != nil {
					break
				}
				release()
				lost = conn.Done()
			}
		}
		e.tried.Store(true)
		select {
		case <-e.ctx.Done():
		case <-lost:
		case <-time.After(s.view.Load().health.ReconcileInterval):
		}
	}
}
