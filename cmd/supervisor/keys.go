package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"amqp-supervisor/internal/observe/health"
)

// longestKeyShown keeps one long key from widening every row.
const longestKeyShown = 64

func newKeys() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{Use: "keys QUEUE", Short: "Show the busiest and the failing keys of a queue's fair_by", Args: oneQueue}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON, with each key whole")
	show := func(out terminal, reports ...*health.KeysReport) error {
		sum := sumKeys(reports)
		if asJSON {
			return printJSON(out, sum)
		}
		printKeys(out, sum)
		return nil
	}
	one := func(ctx context.Context, c *client, args []string) error {
		report, err := fetch[health.KeysReport](ctx, c, http.MethodGet, queuePath(args[0], "/keys"))
		if err != nil {
			return err
		}
		return show(c.out, report)
	}
	several := func(ctx context.Context, out terminal, replicas []replica, args []string) error {
		answers, err := fetchAll[health.KeysReport](ctx, replicas, http.MethodGet, queuePath(args[0], "/keys"))
		var reports []*health.KeysReport
		for _, a := range answers {
			if a.Answer != nil {
				reports = append(reports, a.Answer)
			}
		}
		if len(reports) == 0 {
			return err
		}
		return errors.Join(err, show(out, reports...))
	}
	return replicasCommand(cmd, one, several)
}

func printKeys(out terminal, report health.KeysReport) {
	out.line("fair by: %s, set aside: %s", report.FairBy, count(report.SetAside))
	out.line("")
	if len(report.Keys) == 0 {
		out.line("No key has had a message lately.")
		return
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "KEY\tSTATE\tACCEPTED/S\tFAILED/S\tIN FLIGHT\tWAITING\tSET ASIDE\tREASON")
	for _, k := range report.Keys {
		fmt.Fprintf(table, "%s\t%s\t%.2f\t%.2f\t%d\t%d\t%d\t%s\n", keyLabel(k.Key), printable(string(k.State)),
			k.AcceptedPerSecond, k.FailedPerSecond, k.InFlight, k.Waiting, k.SetAside, printable(keyReason(&k)))
	}
	table.Flush()
}

func keyReason(k *health.Key) string {
	if k.Pause != nil {
		return k.Pause.String()
	}
	return cmp.Or(k.Reason, "-")
}

// keyLabel quotes a key that is not one plain word, so that it cannot pass for another, or for further columns.
func keyLabel(key string) string {
	if key == "" {
		return "(no value)"
	}
	if runes := []rune(key); len(runes) > longestKeyShown {
		return strconv.Quote(string(runes[:longestKeyShown])) + "..."
	}
	if quoted := strconv.Quote(key); quoted != `"`+key+`"` || strings.Contains(key, " ") {
		return quoted
	}
	return key
}
