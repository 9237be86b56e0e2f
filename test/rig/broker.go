package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Broker is a throwaway RabbitMQ node on loopback.
type Broker struct {
	*Process
	Node string
	Addr string

	managementAddr string
	streamAddr     string
	bin, dir       string
	env            []string
	epmd           *Process
}

// BrokerOptions add to a node's configuration.
type BrokerOptions struct {
	Config        string // lines of rabbitmq.conf
	Advanced      string // entries of the rabbit application in advanced.config
	Applications  string // other applications in advanced.config
	Plugins       string
	Management    bool
	NativeStreams bool // the plugin for the stream protocol
}

// StartBroker returns once the node takes connections.
func StartBroker(options BrokerOptions) (*Broker, error) {
	nodes, err := StartCluster(1, options)
	if err != nil {
		return nil, err
	}
	return nodes[0], nil
}

// StartCluster starts size nodes as one cluster. Close the first last: it has the port mapper.
func StartCluster(size int, options BrokerOptions) (nodes []*Broker, err error) {
	server, err := Tool("rabbitmq-server")
	if err != nil {
		return nil, err
	}
	defer func() {
		for i := len(nodes) - 1; err != nil && i >= 0; i-- {
			nodes[i].Close()
		}
	}()
	epmdPort := strconv.Itoa(FreePort())
	for i := range size {
		b := &Broker{Node: fmt.Sprintf("node%d@localhost", i), Addr: Loopback(FreePort()), bin: filepath.Dir(server)}
		nodes = append(nodes, b)
		if err := b.prepare(options, epmdPort); err != nil {
			return nodes, err
		}
		if i == 0 {
			// Left to itself, Erlang would start a port mapper that stays behind.
			if b.epmd, err = Spawn(b.command(context.Background(), "/usr/bin/env", "epmd", "-port", epmdPort, "-address", "127.0.0.1")); err != nil {
				return nodes, err
			}
		}
		if err := b.Start(); err != nil {
			return nodes, err
		}
		if i > 0 {
			if err := errors.Join(b.Ctl("stop_app"), b.Ctl("join_cluster", nodes[0].Node), b.Ctl("start_app")); err != nil {
				return nodes, err
			}
		}
	}
	return nodes, nil
}

func (b *Broker) prepare(options BrokerOptions, epmdPort string) (err error) {
	if b.dir, err = os.MkdirTemp("", "rabbitmq-"); err != nil {
		return err
	}
	if options.Management {
		port := FreePort()
		b.managementAddr = Loopback(port)
		options.Plugins = strings.TrimPrefix(options.Plugins+",rabbitmq_management", ",")
		options.Config += fmt.Sprintf("\nmanagement.tcp.ip = 127.0.0.1\nmanagement.tcp.port = %d\ncollect_statistics_interval = 1000", port)
	}
	if options.NativeStreams {
		b.streamAddr = Loopback(FreePort())
		options.Plugins = strings.TrimPrefix(options.Plugins+",rabbitmq_stream", ",")
		options.Config += "\nstream.listeners.tcp.1 = " + b.streamAddr
	}
	for name, text := range map[string]string{
		"rabbitmq.conf":   "listeners.tcp.1 = " + b.Addr + "\ndistribution.listener.interface = 127.0.0.1\n" + options.Config + "\n",
		"advanced.config": "[" + strings.TrimSuffix("{rabbit, ["+options.Advanced+"]},"+options.Applications, ",") + "].\n",
		"enabled_plugins": "[" + options.Plugins + "].\n",
		".erlang.cookie":  "throwaway" + epmdPort,
	} {
		if err := os.WriteFile(filepath.Join(b.dir, name), []byte(text), 0o600); err != nil {
			return err
		}
	}
	const loopbackOnly = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none"
	b.env = append(os.Environ(),
		"PATH="+b.bin+":"+os.Getenv("PATH"), "HOME="+b.dir, "LANG=C.UTF-8", "ERL_EPMD_PORT="+epmdPort, "ERL_CRASH_DUMP_BYTES=0",
		"RABBITMQ_NODENAME="+b.Node, "RABBITMQ_DIST_PORT="+strconv.Itoa(FreePort()),
		"RABBITMQ_CONF_ENV_FILE="+b.dir+"/none", "RABBITMQ_CONFIG_FILE="+b.dir+"/rabbitmq.conf",
		"RABBITMQ_ADVANCED_CONFIG_FILE="+b.dir+"/advanced.config", "RABBITMQ_ENABLED_PLUGINS_FILE="+b.dir+"/enabled_plugins",
		"RABBITMQ_MNESIA_BASE="+b.dir+"/data", "RABBITMQ_LOG_BASE="+b.dir+"/log",
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS="+loopbackOnly, "RABBITMQ_CTL_ERL_ARGS="+loopbackOnly,
		// With this the start script becomes the broker, so signals reach the broker itself.
		"RUNNING_UNDER_SYSTEMD=true",
	)
	return nil
}

func (b *Broker) command(ctx context.Context, path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env, cmd.Dir = b.env, b.dir
	return cmd
}

// URL logs in as guest.
func (b *Broker) URL() string { return "amqp://guest:guest@" + b.Addr + "/" }

// Launch starts a stopped node and does not wait for it.
func (b *Broker) Launch() (err error) {
	b.Process, err = Spawn(b.command(context.Background(), filepath.Join(b.bin, "rabbitmq-server")))
	return err
}

// AwaitUp returns once the node takes connections.
func (b *Broker) AwaitUp() error {
	var err error
	Poll(3*Patience, func() bool {
		var conn *amqp.Connection
		if conn, err = amqp.Dial(b.URL()); err == nil {
			conn.Close()
		}
		return err == nil || b.Exited()
	})
	if err != nil {
		return fmt.Errorf("RabbitMQ did not start: %w\n%s", err, b.Output.Tail())
	}
	return nil
}

// Start starts a stopped node, and returns once it takes connections.
func (b *Broker) Start() error {
	if err := b.Launch(); err != nil {
		return err
	}
	return b.AwaitUp()
}

// Restart stops the node in good order and starts it again.
func (b *Broker) Restart() error {
	b.Stop()
	return b.Start()
}

// Wipe deletes a stopped node's data.
func (b *Broker) Wipe() error { return os.RemoveAll(filepath.Join(b.dir, "data")) }

// Close kills the node and deletes its files.
func (b *Broker) Close() {
	for _, p := range []*Process{b.Process, b.epmd} {
		if p != nil {
			p.Kill()
		}
	}
	os.RemoveAll(b.dir)
}

// Run runs one of RabbitMQ's command-line tools against the node.
func (b *Broker) Run(tool string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*Patience)
	defer cancel()
	out, err := b.command(ctx, filepath.Join(b.bin, tool), append([]string{"-q"}, args...)...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w\n%s", tool, strings.Join(args, " "), err, out)
	}
	return string(out), nil
}

// Ctl runs rabbitmqctl.
func (b *Broker) Ctl(args ...string) error {
	_, err := b.Run("rabbitmqctl", args...)
	return err
}

// SetAlarm raises or clears a memory alarm.
func (b *Broker) SetAlarm(on bool) error {
	if on {
		return b.Ctl("set_vm_memory_high_watermark", "absolute", "1MB")
	}
	return b.Ctl("set_vm_memory_high_watermark", "0.6")
}
