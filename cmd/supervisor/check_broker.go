package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/topology"
)

func checkBroker(ctx context.Context, out terminal, h *checkedHost, verbose bool) error {
	connections := pool.NewGroup(*h.broker, slog.New(slog.DiscardHandler))
	defer connections.Close()
	host := connections.Open(h.vhost)
	conn, err := host.Dial(ctx, "check")
	if err != nil {
		return fmt.Errorf("cannot connect to the broker: %w", err)
	}
	out.line("Logged in to the broker.")
	failed := false
	var existing, missing int
	copy(h.found, topology.Survey(ctx, conn, h.exchanges, h.plansWithDelays(), func(finding topology.Finding) {
		switch {
		case finding.Err != nil:
			failed = true
			out.line("  problem: %s", pool.Describe(finding.Err))
		case finding.Exists && !verbose:
			existing++
		case finding.WillBeDeclared && !verbose:
			missing++
		default:
			out.line("  %s", finding.Note)
		}
	}))
	conn.Close()
	if existing+missing > 0 {
		out.line("  queues and exchanges: %d exist, and %d will be declared; --verbose lists them", existing, missing)
	}
	var refusal error
	if failed {
		refusal = errors.New("the broker would refuse part of this config")
	}
	return errors.Join(refusal, checkTargets(ctx, out, host, h), checkOneCluster(ctx, out, host, h))
}

func checkOneCluster(ctx context.Context, out terminal, host *pool.Pool, h *checkedHost) error {
	var queues []string
	for i := range h.plans {
		queues = append(queues, h.plans[i].Queue.Name)
	}
	err := host.CompareURLs(ctx, queues)
	if errors.Is(err, pool.ErrOtherCluster) {
		return fmt.Errorf("broker.urls lead to different clusters, of which only one would be consumed: %w", err)
	}
	if err != nil {
		out.line("  %s; that takes write permission on amq.default, or a queue with a consumer", err)
	}
	return nil
}
