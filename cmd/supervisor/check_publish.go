package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/topology"
)

// addTargets gives a virtual host its publish targets, and the exchanges that only they declare there.
func (h *checkedHost) addTargets(cfg *config.Config) {
	for i := range cfg.Publish {
		t := &cfg.Publish[i]
		if t.VHost != h.vhost {
			continue
		}
		h.targets = append(h.targets, t)
		if exchange := topology.LeftToTarget(cfg, map[string][]topology.Exchange{h.vhost: h.exchanges}, t); exchange != nil {
			h.exchanges = append(h.exchanges, *exchange)
		}
	}
}

func printTargets(out terminal, h *checkedHost) {
	for _, t := range h.targets {
		out.line("publish target %s: to %s, bodies of up to %d bytes", t.Name, t.Destination(), t.MaxBody)
		printDelays(out, t)
	}
}

// checkTargets tries each target by a publish that is rolled back.
func checkTargets(ctx context.Context, out terminal, host *pool.Pool, h *checkedHost) (problem error) {
	for _, t := range h.targets {
		conn, err := host.Dial(ctx, "check")
		if err != nil {
			return fmt.Errorf("cannot connect to the broker: %w", err)
		}
		err = (&pool.Outlet{Conn: conn}).Try(ctx, t.Exchange, t.Queue)
		switch {
		case err == nil:
			out.line("  publish target %q can publish", t.Name)
		case errors.Is(err, pool.ErrAlarm):
			out.line("  publish target %q was not tried, since the broker blocks publishing just now (%s)", t.Name, conn.Alarm())
		case pool.Code(err) == amqp.NotFound && h.willDeclare(t):
			out.line("  publish target %q can publish once its %s is declared", t.Name, t.Destination())
		default:
			out.line("  problem: publish target %q: %s", t.Name, pool.Describe(err))
			problem = errors.New("the broker would refuse a publish target")
		}
		conn.Close()
	}
	return problem
}

func (h *checkedHost) willDeclare(t *config.PublishTarget) bool {
	return slices.ContainsFunc(h.exchanges, func(e topology.Exchange) bool { return e.Name == t.Exchange && !e.Passive }) ||
		slices.ContainsFunc(h.queues, func(q *config.Queue) bool { return q.Name == t.Queue && q.Declare })
}
