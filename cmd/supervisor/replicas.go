package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"amqp-supervisor/internal/handler/balance"
)

// replica is one of several daemons that a command goes to.
type replica struct {
	name string // its URL, fit to show
	url  string
	ip   netip.Addr // if valid, it is dialled in place of the URL's host
	err  error      // why its name could not be looked up
}

// replicasCommand is clientCommand for a command that can go to several daemons. It runs one for a
// single --addr without --all, and otherwise several.
func replicasCommand(
	cmd *cobra.Command,
	one clientAction,
	several func(ctx context.Context, out terminal, replicas []replica, args []string) error,
) *cobra.Command {
	addrs := cmd.Flags().StringArray("addr", []string{defaultAddr}, "the daemon's `URL`; repeat it for several replicas")
	all := cmd.Flags().Bool("all", false, "go to every address of --addr's name")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(*addrs) == 1 && !*all {
			return runClient(cmd, (*addrs)[0], shortTimeout, one, args)
		}
		replicas, err := findReplicas(cmd.Context(), *addrs, *all)
		if err != nil {
			return err
		}
		if err := several(cmd.Context(), terminal{cmd.OutOrStdout()}, replicas, args); err != nil {
			return runError{err}
		}
		return nil
	}
	return cmd
}

// findReplicas fails only for bad usage. A name that cannot be looked up is a replica that has failed.
func findReplicas(ctx context.Context, addrs []string, all bool) ([]replica, error) {
	var targets []*url.URL
	for _, addr := range addrs {
		target, err := parseAddr(addr)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(targets, func(other *url.URL) bool { return other.String() == target.String() }) {
			targets = append(targets, target)
		}
	}
	if all {
		return slices.Concat(concurrently(ctx, targets, resolveReplicas)...), nil
	}
	var replicas []replica
	for _, target := range targets {
		replicas = append(replicas, replica{name: target.Redacted(), url: target.String()})
	}
	return replicas, nil
}

// resolveReplicas gives one replica for each address of the URL's host.
func resolveReplicas(ctx context.Context, target *url.URL) []replica {
	ips, err := balance.Resolve(ctx, target.Hostname())
	if err != nil {
		return []replica{{name: target.Redacted(), err: err}}
	}
	var replicas []replica
	for _, ip := range slices.SortedFunc(slices.Values(ips), netip.Addr.Compare) {
		shown := *target
		shown.Host = strings.TrimSuffix(net.JoinHostPort(ip.String(), target.Port()), ":")
		replicas = append(replicas, replica{name: shown.Redacted(), url: target.String(), ip: ip})
	}
	return replicas
}

// client keeps the URL's host for the Host header and TLS. With an ip it takes no proxy, which would choose an address itself.
func (r replica) client() *client {
	if !r.ip.IsValid() {
		return &client{addr: r.url, http: http.DefaultClient}
	}
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		_, port, _ := net.SplitHostPort(address)
		return new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(r.ip.String(), port))
	}
	return &client{addr: r.url, http: &http.Client{Transport: &http.Transport{DialContext: dial}}}
}

// replicaAnswer has either an answer or an error. It is an element of what status --json prints.
type replicaAnswer[T any] struct {
	Replica string `json:"replica"`
	Answer  *T     `json:"answer,omitempty"`
	Error   string `json:"error,omitempty"`
}

// fetchAll asks every replica. Its error names those that failed, and the others' answers are returned with it.
func fetchAll[T any](ctx context.Context, replicas []replica, method, path string) ([]replicaAnswer[T], error) {
	answers := concurrently(ctx, replicas, func(ctx context.Context, r replica) replicaAnswer[T] {
		result := replicaAnswer[T]{Replica: r.name}
		err := r.err
		if err == nil {
			result.Answer, err = fetch[T](ctx, r.client(), method, path)
		}
		if err != nil {
			result.Error = printable(err.Error())
		}
		return result
	})
	var failures []error
	for _, a := range answers {
		if a.Answer == nil {
			failures = append(failures, fmt.Errorf("%s: %s", a.Replica, a.Error))
		}
	}
	if len(failures) > 0 {
		return answers, fmt.Errorf("%d of %d replicas failed:\n%w", len(failures), len(answers), errors.Join(failures...))
	}
	return answers, nil
}

// concurrently does all items at once, each under its own timeout, and keeps their order.
func concurrently[Item, Result any](ctx context.Context, items []Item, do func(context.Context, Item) Result) []Result {
	results := make([]Result, len(items))
	var running sync.WaitGroup
	for i, item := range items {
		running.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, shortTimeout)
			defer cancel()
			results[i] = do(ctx, item)
		})
	}
	running.Wait()
	return results
}
