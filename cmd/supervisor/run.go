package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/daemon"
	"amqp-supervisor/internal/limits/memlimit"
)

// ballastSize is for the collector. The live heap is a megabyte or two, so the collector would run hundreds of times a second.
// Untouched ballast spaces it out and takes no memory itself. Unlike a higher GOGC, it does
// not multiply the cost of large messages.
func ballastSize(memoryLimit int) int {
	const usual = 8 << 20
	if memoryLimit == 0 {
		return usual
	}
	return min(usual, memoryLimit/32) // it counts against Go's soft limit
}

// configFlag is the file or folder that run, check and send read.
type configFlag struct{ flag string }

func (c *configFlag) addTo(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&c.flag, "config", "c", "", "the YAML `file`, or a folder of them; default $SUPERVISOR_CONFIG")
}

func (c *configFlag) path() string { return cmp.Or(c.flag, os.Getenv("SUPERVISOR_CONFIG")) }

func (c *configFlag) load() (*config.Config, error) { return c.loadBy(config.Load) }

func (c *configFlag) loadBy(load func(string, config.Env) (*config.Config, error)) (*config.Config, error) {
	if c.path() == "" {
		return nil, errors.New("no config; pass --config FILE or set SUPERVISOR_CONFIG, or see supervisor --help")
	}
	cfg, err := load(c.path(), config.Environ(os.Environ()))
	if err == nil {
		err = memlimit.Check(int(cfg.MemoryLimit), cfg.Queues)
	}
	if err != nil {
		return nil, c.unusable(err)
	}
	return cfg, nil
}

func (c *configFlag) unusable(problems error) error {
	return fmt.Errorf("cannot use %s:\n  %s", c.path(), strings.ReplaceAll(problems.Error(), "\n", "\n  "))
}

func newRun() *cobra.Command {
	var file configFlag
	cmd := &cobra.Command{
		Use: "run", Short: "Run the daemon", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			reload := make(chan os.Signal, 1)
			signal.Notify(reload, syscall.SIGHUP)
			ctx := untilSignal()
			// The state is taken first, so that a change during the load still causes a reload.
			fileState := daemon.Stat(file.path())
			cfg, err := file.load()
			if err != nil {
				return err
			}
			// load has checked memory_limit. Only run also checks the container's limit, since check may run elsewhere.
			limit := memlimit.InForce(int(cfg.MemoryLimit))
			if err := memlimit.Check(limit, cfg.Queues); err != nil {
				return err
			}
			defer runtime.KeepAlive(make([]byte, ballastSize(limit)))
			options := daemon.Options{Path: file.path(), Env: config.Environ(os.Environ()), Log: os.Stderr, Reload: reload}
			options.Version, options.Commit = versionAndCommit()
			if err := daemon.Run(ctx, options, cfg, fileState); err != nil {
				return runError{err}
			}
			return nil
		},
	}
	file.addTo(cmd)
	return cmd
}

// untilSignal ends at the first SIGTERM or SIGINT. The second ends the process. That takes a call of
// os.Exit, since the kernel ignores a signal's default action for a container's first process.
func untilSignal() context.Context {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT)
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		<-signals
		cancel()
		<-signals
		os.Exit(exitFailed)
	}()
	return ctx
}
