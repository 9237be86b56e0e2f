package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"amqp-supervisor/internal/engine/window"
	"amqp-supervisor/internal/httpapi"
	"amqp-supervisor/internal/observe/health"
)

// shortTimeout is for the routes that answer from memory, without the broker.
const shortTimeout = 5 * time.Second

func newHealthcheck() *cobra.Command {
	cmd := &cobra.Command{Use: "healthcheck", Short: "Exit 0 if /healthz answers 200, else 1", Args: cobra.NoArgs}
	return clientCommand(cmd, shortTimeout, func(ctx context.Context, c *client, _ []string) error {
		resp, err := c.send(ctx, http.MethodGet, "/healthz", nil)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		var probe httpapi.Probe
		_ = json.NewDecoder(resp.Body).Decode(&probe) // the status decides; the body only adds words
		if resp.StatusCode != http.StatusOK {
			return fmt.Errorf("/healthz answers %d %s; supervisor status says why", resp.StatusCode, probe.Status)
		}
		c.out.line("%s", probe.Status)
		return nil
	})
}

const overviewPath = "/api/v1/queues"

func newStatus() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{Use: "status", Short: "Show the queues of one running daemon or several", Args: cobra.NoArgs}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print all that "+overviewPath+" says")
	one := func(ctx context.Context, c *client, _ []string) error {
		if asJSON {
			raw, err := fetch[json.RawMessage](ctx, c, http.MethodGet, overviewPath)
			if err != nil {
				return err
			}
			return json.NewEncoder(c.out).Encode(raw)
		}
		overview, err := fetch[httpapi.Overview](ctx, c, http.MethodGet, overviewPath)
		if err == nil {
			printStatus(c.out, overview)
		}
		return err
	}
	several := func(ctx context.Context, out terminal, replicas []replica, _ []string) error {
		if asJSON {
			overviews, err := fetchAll[json.RawMessage](ctx, replicas, http.MethodGet, overviewPath)
			return errors.Join(err, json.NewEncoder(out).Encode(overviews))
		}
		overviews, err := fetchAll[httpapi.Overview](ctx, replicas, http.MethodGet, overviewPath)
		for _, o := range overviews {
			if o.Answer != nil {
				out.line("replica %s", o.Replica)
				printStatus(out, o.Answer)
				out.line("")
			}
		}
		return err
	}
	return replicasCommand(cmd, one, several)
}

func printStatus(out terminal, o *httpapi.Overview) {
	out.line("status: %s, broker connections: %d", o.Status, o.Broker.Connections)
	if o.Broker.Reason != "" {
		out.line("broker: %s", o.Broker.Reason)
	}
	for _, limit := range o.Broker.Limits {
		out.line("limit: %s", limit)
	}
	switch check := o.Broker.Policies; {
	case check.Error != "":
		out.line("policies: cannot be checked: %s", check.Error)
	case !check.Configured:
		out.line("policies: not checked; give the user the management tag, or set broker.management.url")
	}
	for line := range strings.Lines(o.Config.Error) {
		out.line("reload failed: %s", strings.TrimSpace(line))
	}
	if len(o.Config.NeedsRestart) > 0 {
		out.line("needs a restart: %s", strings.Join(o.Config.NeedsRestart, ", "))
	}
	out.line("")
	worstFirst := []health.Status{health.Failed, health.Degraded, health.OK}
	slices.SortStableFunc(o.Queues, func(a, b health.QueueReport) int {
		return slices.Index(worstFirst, a.Status) - slices.Index(worstFirst, b.Status)
	})
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "QUEUE\tSTATE\tFOR\tBACKLOG\tIN FLIGHT\tWAITING\tDEAD\tREASON")
	for i := range o.Queues {
		q := &o.Queues[i]
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\t%s\t%s\t%s\n", printable(q.Name), printable(string(q.State)),
			since(q.Since), count(q.Backlog), q.InFlight, count(q.Waiting), count(q.Dead), printable(q.Reason))
	}
	table.Flush()
	printWaiting(out, o.Queues)
	printBacklogs(out, o.Queues)
	printPacing(out, o.Queues)
	printTargetStates(out, o.Publish)
	var risks []health.Risk
	for i := range o.Queues {
		risks = append(risks, o.Queues[i].Risks...)
	}
	for i := range o.Publish {
		risks = append(risks, o.Publish[i].Delayed.Risks...)
	}
	if len(risks) > 0 {
		out.line("")
		printRisks(out, risks)
	}
}

func printWaiting(out terminal, queues []health.QueueReport) {
	separate := sync.OnceFunc(func() { out.line("") })
	for i := range queues {
		var parts []string
		for _, part := range queues[i].WaitingByDelay {
			if part.Messages > 0 {
				parts = append(parts, fmt.Sprintf("%d for %s", part.Messages, part.Delay))
			}
		}
		if len(parts) > 0 {
			separate()
			out.line("%s: waiting %s", queues[i].Name, strings.Join(parts, ", "))
		}
	}
}

func printBacklogs(out terminal, queues []health.QueueReport) {
	separate := sync.OnceFunc(func() { out.line("") })
	for i := range queues {
		q := &queues[i]
		if q.Summary != "" {
			separate()
			out.line("%s: %s", q.Name, q.Summary)
		}
		if q.SetAside > 0 {
			separate()
			out.line("%s: fair_by has set aside %d of the backlog", q.Name, q.SetAside)
		}
	}
}

// printPacing shows the windows that are not simply the config's number, and how each of several addresses is.
func printPacing(out terminal, queues []health.QueueReport) {
	separate := sync.OnceFunc(func() { out.line("") })
	for i := range queues {
		q := &queues[i]
		w := q.Window
		if w.Auto || (w.Cause != "" && w.Cause != string(window.Configured)) {
			separate()
			out.line("%s: window %.5g of %d, %s (%s ago)", q.Name, math.Round(w.Size*1000)/1000, w.Ceiling, w.Reason, since(w.ChangedAt))
		}
		for _, a := range q.Addresses {
			separate()
			if a.LeftOut {
				out.line("%s: address %s is left out: %s", q.Name, a.Address, a.Reason)
			} else {
				out.line("%s: address %s is in use, %d in flight", q.Name, a.Address, a.InFlight)
			}
		}
	}
}

func since(t time.Time) time.Duration { return max(time.Since(t), 0).Round(time.Second) }

func count(n *int) string {
	if n == nil {
		return "-"
	}
	return strconv.Itoa(*n)
}
