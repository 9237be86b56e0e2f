package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/spf13/cobra"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/ops/risk"
	"amqp-supervisor/internal/rabbit/stored"
	"amqp-supervisor/internal/rabbit/topology"
)

type checkOptions struct {
	connect, verbose bool
	exportPath       string
}

func newCheck() *cobra.Command {
	var file configFlag
	var options checkOptions
	cmd := &cobra.Command{
		Use: "check", Short: "Validate a config, and show what it would declare and the permissions that takes", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			load := config.Load
			if options.exportPath != "" && !options.connect {
				load = config.LoadWithoutSecrets
			}
			cfg, err := file.loadBy(load)
			if err != nil {
				return err
			}
			return runCheck(cmd.Context(), terminal{cmd.OutOrStdout()}, cfg, options)
		},
	}
	file.addTo(cmd)
	cmd.Flags().BoolVar(&options.connect, "connect", false, "also log in and compare with what exists on the broker, changing nothing")
	cmd.Flags().BoolVar(&options.verbose, "verbose", false, "with --connect, list each queue and exchange, not only the problems")
	cmd.Flags().StringVar(&options.exportPath, "definitions", "", "check the policies in a `file` from rabbitmqctl export_definitions")
	return cmd
}

func runCheck(ctx context.Context, out terminal, cfg *config.Config, options checkOptions) error {
	hosts := splitByVHost(cfg)
	if options.exportPath != "" {
		if err := readExport(options.exportPath, hosts); err != nil {
			return err
		}
	}
	for _, h := range hosts {
		h.printHeading(out)
		if options.verbose || !options.connect {
			printTopology(out, h)
			printTargets(out, h)
		}
		printPermissions(out, h)
	}
	for _, warning := range cfg.Warnings {
		out.line("warning: %s", warning)
	}
	printLacking(out, cfg)
	problems := checkCertificates(out, cfg)
	for _, h := range hosts {
		h.printHeading(out)
		problems = append(problems, h.check(ctx, out, options)...)
	}
	if err := errors.Join(problems...); err != nil {
		return runError{err}
	}
	out.line("The config is valid.")
	return nil
}

func printLacking(out terminal, cfg *config.Config) {
	for _, lack := range cfg.Lacking {
		out.line("not checked: %s", lack.Problem)
	}
	if cfg.Broker.LacksVHost() {
		out.line("warning: broker.urls is not set here, so its virtual host is taken to be %q", cfg.Broker.VHost())
	}
}

func printTopology(out terminal, h *checkedHost) {
	describe := func(passive bool, arguments amqp.Table) string {
		if passive {
			return " (not declared; must exist)"
		}
		if len(arguments) == 0 {
			return ""
		}
		return " " + string(stored.FromTable(arguments).AppendJSON(nil))
	}
	printBindings := func(bindings []topology.Binding) {
		for _, b := range bindings {
			out.line("  bound to %s by %q%s", b.Exchange, b.RoutingKey, describe(false, b.Arguments))
		}
	}
	for _, e := range h.exchanges {
		out.line("exchange %s: %s, durable %t%s", e.Name, e.Type, e.Durable, describe(e.Passive, e.Arguments))
		printBindings(e.Bindings)
	}
	for i, plan := range h.plans {
		q := h.queues[i]
		source := plan.Source()
		out.line("queue %s%s", q.ID(), describe(source.Queue.Passive, source.Queue.Arguments))
		out.line("  posts to %s, %s", describeHandler(&q.Handler), describePace(q))
		if q.Stream.Group != "" {
			out.line("  read by the group %s, which starts at %s if it has no position yet", q.Stream.Group, q.Stream.Start)
		}
		for _, selector := range slices.Sorted(maps.Keys(q.Filter)) {
			out.line("  posts no message unless its %s is among %q", selector, q.Filter[selector])
		}
		printBindings(source.Bindings)
		for _, side := range append(plan.GroupQueues(), plan.WaitAndDeadQueues()...) {
			out.line("  queue %s%s%s", side.Name, describe(false, side.Arguments), side.WhenMade())
		}
		if plan.Roster != nil {
			out.line("  queue %s%s", plan.Roster.Name, describe(false, plan.Roster.Arguments))
		}
		if plan.SetsAside {
			first := plan.Lanes[0]
			out.line("  queues %s to .%d%s%s", first.Name, len(plan.Lanes), describe(false, first.Arguments), first.WhenMade())
		}
		if plan.Dead != nil && plan.Dead.IsFallback() {
			out.line("  queue %s%s, when a dead letter first needs it", plan.Dead.Name, describe(false, plan.Dead.Arguments))
		}
	}
	if len(h.queues) > 0 {
		pauses := topology.PauseQueue(h.queues[0])
		out.line("queue %s%s, for pauses", pauses.Name, describe(false, pauses.Arguments))
	}
}

func printPermissions(out terminal, h *checkedHost) {
	least := topology.LeastPermissions(h.plansWithDelays(), h.exchanges, h.targets...)
	out.line("")
	if h.named {
		out.line("Permissions, for rabbitmqctl set_permissions -p %s:", risk.Quote(h.vhost))
	} else {
		out.line("Permissions, for rabbitmqctl set_permissions:")
	}
	out.line("  configure %s", risk.Quote(least.Configure))
	out.line("  write     %s", risk.Quote(least.Write))
	out.line("  read      %s", risk.Quote(least.Read))
	out.line("")
}

func describeHandler(h *config.Handler) string {
	parts := []string{h.URL.String()}
	if h.Protocol != config.ProtocolHTTP1 {
		parts = append(parts, "protocol "+h.Protocol)
	}
	if h.Socket != "" {
		parts = append(parts, "socket "+h.Socket)
	}
	if h.Script != "" {
		parts = append(parts, "script "+h.Script)
	}
	return strings.Join(parts, ", ")
}

func describePace(q *config.Queue) string {
	switch {
	case q.Concurrency != config.Auto:
		return fmt.Sprintf("concurrency %d, prefetch %d", q.Concurrency, q.Prefetch)
	case q.PrefetchMayFollow():
		return fmt.Sprintf("concurrency auto up to %d, prefetch up to %d", q.Ceiling(), q.PrefetchFor(q.Ceiling()))
	default:
		return fmt.Sprintf("concurrency auto up to %d, prefetch %d", q.Ceiling(), q.Prefetch)
	}
}
