package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/topology"
)

func checkBroker(ctx context.Context, out terminal, h *checkedHost) error {
	connections := pool.NewGroup(h.cfg.Broker, slog.New(slog.DiscardHandler))
	defer connections.Close()
	conn, err := connections.Open(h.vhost).Dial(ctx, "check")
	if err != nil {
		return fmt.Errorf("cannot connect to the broker: %w", err)
	}
	defer conn.Close()
	out.line("Logged in to the broker.")
	failed := false
	copy(h.found, topology.Survey(ctx, conn, h.exchanges, h.plans, func(finding topology.Finding) {
		if finding.Err != nil {
			failed = true
			out.line("  problem: %s", pool.Describe(finding.Err))
		} else {
			out.line("  %s", finding.Note)
		}
	}))
	if failed {
		return errors.New("the broker would refuse part of this config")
	}
	return nil
}
