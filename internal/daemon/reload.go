package daemon

import (
	"fmt"
	"reflect"
	"slices"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/httpapi"
	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/recovery"
)

// A thousand queues may share one risky default.
const loggedWarnings = 50

func (d *daemon) reload() {
	cfg, err := d.load()
	d.metrics.Reloaded(err == nil)
	if err != nil {
		status := *d.status.Load()
		status.Error = err.Error()
		d.status.Store(&status)
		d.log.Error("reload failed; the previous config keeps running", "error", err)
		return
	}
	changes := d.apply(cfg)
	d.log.Info("config reloaded", "added", changes.Added, "changed", changes.Changed, "removed", changes.Removed)
}

// load reads the config, and counts the memory that this takes. It never waits for memory that messages
// hold, since a reload may be what ends an incident.
func (d *daemon) load() (*config.Config, error) {
	claim := d.memory.NewClaim()
	cost := 0
	defer d.memory.Sweep()
	defer claim.Release()
	cfg, err := config.LoadMetered(d.Path, d.Env, func(more int) error {
		cost += more
		if err := d.memory.CheckSize(cost); err != nil {
			return fmt.Errorf("the config cannot be read beside the running one, since %w; make it smaller, or restart", err)
		}
		claim.Set(cost)
		return nil
	})
	if err != nil {
		return nil, err
	}
	if err := memlimit.Check(d.memory.Usage().Limit, cfg.Queues); err != nil {
		return nil, err
	}
	return cfg, cfg.Rehome(d.booted.Broker.VHost())
}

// apply serves the start and every reload. Loading has done all that can fail.
func (d *daemon) apply(cfg *config.Config) recovery.Changes {
	d.setLevel(cfg.Log.Level)
	status := &httpapi.ConfigStatus{LoadedAt: time.Now().UTC(), NeedsRestart: needsRestart(d.booted, cfg), Warnings: cfg.Warnings}
	fresh := cfg.Warnings
	if previous := d.current.Swap(cfg); previous != nil {
		logged := map[string]bool{}
		for _, warning := range previous.Warnings {
			logged[warning] = true
		}
		fresh = slices.DeleteFunc(slices.Clone(fresh), func(warning string) bool { return logged[warning] })
	}
	for _, warning := range fresh[:min(len(fresh), loggedWarnings)] {
		d.log.Warn("risky setting", "warning", warning)
	}
	if len(fresh) > loggedWarnings {
		d.log.Warn("more risky settings; `supervisor check` lists all", "count", len(fresh)-loggedWarnings)
	}
	d.metrics.NeedRestart(len(status.NeedsRestart))
	if len(status.NeedsRestart) > 0 {
		d.log.Warn("these keys need a restart to take effect", "keys", status.NeedsRestart)
	}
	d.connections.SetRejoinAfter(cfg.Health.FailAfter)
	// Under a limit on connections, each virtual host has to be known before any gets its second.
	for _, vhost := range cfg.AllVHosts() {
		defer d.connections.Open(vhost).Release()
	}
	d.memory.Plan(cfg.Queues)
	changes := d.supervisor.Apply(d.running())
	for _, name := range changes.Removed {
		d.metrics.Forget(name)
	}
	d.publishing.Apply(cfg)
	d.status.Store(status)
	return changes
}

func (d *daemon) logMessages() string { return d.current.Load().Log.Messages }

func needsRestart(booted, next *config.Config) []string {
	var keys []string
	was := reflect.ValueOf(booted.Broker)
	is := reflect.ValueOf(next.Broker)
	for field, value := range was.Fields() {
		if !reflect.DeepEqual(value.Interface(), is.FieldByIndex(field.Index).Interface()) {
			keys = append(keys, "broker."+field.Tag.Get("key"))
		}
	}
	if booted.HTTP.Listen != next.HTTP.Listen {
		keys = append(keys, "http.listen")
	}
	if booted.MemoryLimit != next.MemoryLimit {
		keys = append(keys, "memory_limit")
	}
	if booted.Log.Format != next.Log.Format {
		keys = append(keys, "log.format")
	}
	return keys
}
