package quota

import (
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/clock"
	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/topology"
)

// The back-off starts over once a roster has lasted this long.
const steadyAfter = 5 * time.Second

// Service implements recovery.Quota for RabbitMQ.
type Service struct{ Connections *pool.Group }

// Keep grants a queue's engine its share until ctx ends. While there is none to be had, it says why, and tries on.
func (s Service) Keep(ctx context.Context, q *config.Queue, pacer *engine.Engine) {
	host := s.Connections.Open(q.VHost)
	defer host.Release()
	lease := host.RosterLease(q.Name)
	defer lease.Release()
	pause := pool.NewBackOff(25*time.Millisecond, 4*time.Second)
	for {
		began := time.Now()
		err := attendRoster(ctx, q, lease, pacer)
		if ctx.Err() != nil {
			return
		}
		lease.Blame(err)
		if err == nil {
			lease.Rejoin()
			continue
		}
		pacer.DenyShare(pool.Describe(err))
		if time.Since(began) >= steadyAfter {
			pause.Reset()
		}
		wait := pause.NextBackOff()
		if pool.Code(err) == 0 || pool.Code(err) == amqp.ConnectionForced {
			wait = min(wait, leaseTime) // only a refusal is likely to last
		}
		if !clock.Sleep(ctx, wait) {
			return
		}
	}
}

// attendRoster returns nil when ctx ends, or when it is time to give up a connection of its own.
func attendRoster(ctx context.Context, q *config.Queue, lease *pool.Lease, pacer Pacer) error {
	conn, release, err := lease.Conn(ctx)
	if err != nil {
		return err
	}
	defer release()
	planned := topology.RosterQueue(q)
	if err := conn.WithSpare(func(ch *pool.Spare) error { return planned.ApplySide(ch) }); err != nil {
		return err
	}
	roster, err := conn.OpenRoster(planned.Name)
	if err != nil {
		return err
	}
	defer roster.Close()
	if lease.Isolated() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, lease.RejoinAfter())
		defer cancel()
	}
	m := member{limit: q.TotalRateLimit, roster: roster, pacer: pacer}
	return planned.ExplainSide(m.run(ctx))
}
