// Package daemon wires the parts into one process: start, reload and shutdown.
package daemon

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync/atomic"

	"golang.org/x/term"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/handler/webhook"
	"amqp-supervisor/internal/httpapi"
	"amqp-supervisor/internal/limits"
	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/observe/fate"
	"amqp-supervisor/internal/observe/journal"
	"amqp-supervisor/internal/observe/metrics"
	"amqp-supervisor/internal/observe/tracing"
	"amqp-supervisor/internal/ops/deadletter"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/publish"
	"amqp-supervisor/internal/rabbit/management"
	"amqp-supervisor/internal/rabbit/queue"
	"amqp-supervisor/internal/rabbit/stream"
	"amqp-supervisor/internal/recovery"
)

// Options are the process's surroundings.
type Options struct {
	Path            string
	Env             config.Env
	Version, Commit string
	Log             *os.File
	Reload          <-chan os.Signal
}

type daemon struct {
	Options
	log         *slog.Logger
	level       slog.LevelVar
	metrics     *metrics.Metrics
	memory      *memlimit.Budget
	connections *pool.Group
	supervisor  *recovery.Supervisor
	deadLetters *deadletter.Service
	publishing  *publish.Service
	fates       fate.Tracker
	streams     *stream.Broker
	booted      *config.Config
	current     atomic.Pointer[config.Config]
	status      atomic.Pointer[httpapi.ConfigStatus]
}

// Run serves cfg until ctx ends, and then returns within the shutdown timeout. seen is the
// state of the file from before cfg was read.
func Run(ctx context.Context, o Options, cfg *config.Config, seen FileState) error {
	d := &daemon{Options: o, booted: cfg, metrics: metrics.New(o.Version, o.Commit)}
	events := new(journal.Journal)
	d.log = slog.New(slog.NewMultiHandler(events.Handler(), d.logHandler(o.Log, cfg.Log.Format)))
	d.setLevel(cfg.Log.Level)

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", cfg.HTTP.Listen)
	if err != nil {
		return fmt.Errorf("http.listen: %w", err)
	}
	defer listener.Close()
	tracer, flushSpans, err := tracing.Start(ctx, o.Env, o.Version, d.log)
	if err != nil {
		return err
	}
	budget, err := limits.OfProcess(brokerConnections(cfg))
	if err != nil {
		return err
	}
	memory := memlimit.OfProcess(int(cfg.MemoryLimit), budget, d.log)
	d.memory = memory
	d.metrics.WatchMemory(memory.Usage)
	d.log.Info("starting", "version", o.Version, "listen", listener.Addr().String(), "queues", len(cfg.Queues), "memory_limit", memory.Usage().Limit)
	connections := pool.NewGroup(cfg.Broker, d.log)
	d.connections = connections
	connections.Watch(d.followAddress)
	policies := management.Watch(ctx, d.running, d.log)
	broker := queue.NewBroker(queue.Parts{
		Connections: queue.Pooled(connections),
		Heartbeat:   cfg.Broker.Heartbeat,
		Management:  policies,
		Log:         d.log,
	})
	d.streams = stream.NewBroker(broker)
	d.supervisor = d.newSupervisor(d.streams, connections, &webhook.Shared{Tracer: tracer, Descriptors: budget})
	d.publishing = d.newPublishing(connections, policies)
	d.deadLetters = deadletter.NewService(connections, memory, withDueQueues{broker, d.publishing})
	d.apply(cfg)

	server := d.newServer(ctx, events)
	defer server.Close()
	served := make(chan error, 1)
	go func() { served <- server.Serve(quickListener{listener}) }()
	go d.watch(ctx, seen)

	select {
	case <-ctx.Done():
	case err = <-served:
	}
	d.shutdown(flushSpans)
	return err
}

// brokerConnections counts the consuming ones, the publishers of the virtual hosts after the first, and those of publish targets.
func brokerConnections(cfg *config.Config) int {
	return len(cfg.AllVHosts())*(cfg.Broker.MaxConnections+1) - 1 + len(cfg.Publish)
}

// running is the config in force, in which the broker's keys are those of the start.
func (d *daemon) running() *config.Config {
	cfg := *cmp.Or(d.current.Load(), d.booted)
	cfg.Broker = d.booted.Broker
	return &cfg
}

func (d *daemon) logHandler(out *os.File, format string) slog.Handler {
	options := &slog.HandlerOptions{Level: &d.level}
	if format == "text" || format == "auto" && term.IsTerminal(int(out.Fd())) {
		return slog.NewTextHandler(out, options)
	}
	return slog.NewJSONHandler(out, options)
}

func (d *daemon) setLevel(name string) {
	_ = d.level.UnmarshalText([]byte(name)) // the config allows only names that slog knows
}
