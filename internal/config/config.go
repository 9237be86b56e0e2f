// Package config turns a YAML file and the environment into a valid, typed value.
//
// The struct tags are the one description of every key: `key` names it, `default`,
// `enum`, `min` and `max` bound it, and `doc` explains it. The decoder, the
// environment overrides and the JSON Schema all read them.
package config

import "time"

// Config is a whole configuration file.
type Config struct {
	Broker          Broker        `key:"broker" doc:"How to reach RabbitMQ."`
	HTTP            HTTP          `key:"http" doc:"The port for probes, metrics, the status page and the admin routes."`
	Health          Health        `key:"health" doc:"How flow is watched and judged."`
	Log             Log           `key:"log" doc:"What is logged, and how."`
	ShutdownTimeout time.Duration `key:"shutdown_timeout" default:"25s" min:"100ms" doc:"How long requests in flight may take to finish after SIGTERM."`
	MemoryLimit     ByteSize      `key:"memory_limit" min:"64MiB" max:"1TiB" doc:"The memory that the process stays within, by taking fewer messages; by default the container's limit."`
	Exchanges       []Exchange    `key:"exchanges" doc:"Exchanges to declare."`
	Defaults        Queue         `key:"defaults" doc:"Any key of a queue but its name, for all queues."`
	Queues          []Queue       `key:"queues" doc:"The queues to consume, each with its handler."`

	Publish []PublishTarget `key:"publish" doc:"The exchanges and queues that take messages over HTTP."`

	// Warnings name settings that are valid but risky.
	Warnings []string
	// Lacking is empty but after LoadWithoutSecrets.
	Lacking []Lack

	origins *origins
}

// HTTP configures the daemon's own port.
type HTTP struct {
	Listen         string `key:"listen" default:":8080" doc:"The address to listen on."`
	AdminToken     Secret `key:"admin_token" doc:"The bearer token of the admin routes; without one they are off."`
	AdminTokenFile string `key:"admin_token_file" doc:"A file with the admin token."`

	AdminTokens map[string]Secret `key:"admin_tokens" doc:"More admin tokens, by name. The log says which one acted."`
}

// Health sets how flow is watched and judged.
type Health struct {
	ProbeInterval     time.Duration `key:"probe_interval" default:"2s" min:"10ms" doc:"How often the broker is asked for each queue's backlog and consumers."`
	StallAfter        time.Duration `key:"stall_after" default:"10s" min:"10ms" doc:"Waiting work, free capacity and no delivery for this long is a stall."`
	FailAfter         time.Duration `key:"fail_after" default:"60s" min:"10ms" doc:"A stall that repair has not ended by then fails /healthz."`
	MaxOutage         time.Duration `key:"max_outage" default:"10m" min:"0s" doc:"No broker connection for this long fails /healthz; 0s means never."`
	ReconcileInterval time.Duration `key:"reconcile_interval" default:"30s" min:"10ms" doc:"How often exchanges, queues and bindings are asserted again."`
}

// Values of log.messages.
const (
	LogSampled  = "sampled"
	LogFailures = "failures"
	LogAll      = "all"
)

// Log sets what is logged.
type Log struct {
	Level    string `key:"level" default:"info" enum:"debug,info,warn,error" doc:"The least level that is logged."`
	Format   string `key:"format" default:"auto" enum:"auto,json,text" doc:"auto is text on a terminal and JSON elsewhere."`
	Messages string `key:"messages" default:"sampled" enum:"sampled,failures,all" doc:"sampled: a few failures. failures: every failed attempt and dead letter. all: successes too."`
}

// Exchange is an exchange that queues bind to.
type Exchange struct {
	Name      string    `key:"name" doc:"The exchange's name."`
	Type      string    `key:"type" default:"topic" doc:"direct, fanout, topic, headers, or a plugin's x- type."`
	Durable   bool      `key:"durable" default:"true" doc:"Whether it survives a broker restart."`
	Declare   bool      `key:"declare" default:"true" doc:"false: someone else owns it; only check that it exists."`
	Arguments Arguments `key:"arguments" doc:"Declared as written."`
	Bindings  []Binding `key:"bindings" doc:"What routes messages from other exchanges to this one."`
}
