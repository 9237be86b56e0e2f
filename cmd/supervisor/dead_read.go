package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"amqp-supervisor/internal/httpapi"
	"amqp-supervisor/internal/ops/deadletter"
)

// printAnswer hands the last line of a stream to show or, with asJSON, prints it as it came.
func printAnswer[T any](ctx context.Context, c *client, path string, asJSON bool, show func(terminal, *T)) error {
	answer, raw, err := readStream[T](ctx, c, http.MethodGet, path, nil)
	if err != nil {
		return err
	}
	if asJSON {
		_, err = fmt.Fprintf(c.out, "%s\n", raw)
		return err
	}
	show(c.out, &answer)
	return nil
}

func newDeadSummary() *cobra.Command {
	cmd := &cobra.Command{Use: "summary QUEUE", Short: "Group dead letters by cause"}
	asJSON := cmd.Flags().Bool("json", false, "print it as JSON")
	return filterCommand(cmd, oldestOnly, func(ctx context.Context, c *client, s selection) error {
		return printAnswer(ctx, c, s.path("/summary"), *asJSON, printCauses)
	})
}

func printCauses(out terminal, summary *deadletter.Summary) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if len(summary.Causes) > 0 {
		fmt.Fprintln(table, "COUNT\tCAUSE\tSTATUS\tROUTING KEY\tFIRST\tLAST\tERROR")
	}
	for _, c := range summary.Causes {
		fmt.Fprintf(table, "%d\t%s\t%d\t%s\t%s\t%s\t%s\n",
			c.Count, printable(c.ID), c.Status, printable(c.RoutingKey), timeOrDash(c.First), timeOrDash(c.Last), printable(c.Error))
	}
	table.Flush()
	if summary.MoreCauses > 0 {
		out.line("%d smaller causes are left out; a filter narrows them down.", summary.MoreCauses)
	}
	if summary.Matched == summary.Total {
		out.line("%s.", english.Plural(summary.Total, "dead letter", ""))
	} else {
		out.line("%d of %d dead letters match.", summary.Matched, summary.Total)
	}
}

func timeOrDash(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.Format(time.RFC3339)
}

func newDeadList() *cobra.Command {
	cmd := &cobra.Command{Use: "list QUEUE", Short: "Show dead letters, oldest first, and leave them where they are"}
	asJSON := cmd.Flags().Bool("json", false, "print them with properties, headers and up to 64 KiB of each body")
	after := cmd.Flags().String("after", "", "the `CURSOR` that the page before ended with")
	options := filterOptions{defaultLimit: 20, limitUsage: fmt.Sprintf("how many to show, up to %d", httpapi.MaxListLimit)}
	return filterCommand(cmd, options, func(ctx context.Context, c *client, s selection) error {
		if *after != "" {
			s.params.Set("after", *after)
		}
		return printAnswer(ctx, c, s.path(""), *asJSON, printLetters)
	})
}

func printLetters(out terminal, listing *deadletter.Listing) {
	for i := range listing.Messages {
		letter := &listing.Messages[i]
		out.line("%s  id %q  routing key %q  attempts %d  letter %s",
			letter.FailedAt.Format(time.RFC3339), letter.MessageID, letter.RoutingKey, letter.Attempts, letter.ID)
		out.line("  error: %s", letter.Error)
		if letter.Body != nil {
			out.line("  body (%d bytes): %.300s", letter.Size, *letter.Body)
		} else {
			out.line("  body (%d bytes): binary; see --json", letter.Size)
		}
	}
	out.line("%d of %d dead letters shown.", len(listing.Messages), listing.Total)
	if listing.Matched != listing.Total {
		out.line("The filter matches %d.", listing.Matched)
	}
	if listing.Next != "" {
		out.line("For the next page, add --after=%s", listing.Next)
	}
}

func newDeadExport() *cobra.Command {
	cmd := &cobra.Command{Use: "export QUEUE", Short: "Write whole letters as JSON Lines, and leave them where they are"}
	return filterCommand(cmd, oldestOnly, func(ctx context.Context, c *client, s selection) error {
		resp, err := c.open(ctx, http.MethodGet, s.path("/export"))
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if contentType := resp.Header.Get("Content-Type"); contentType != httpapi.StreamType {
			return notTheDaemon(fmt.Errorf("its type is %q", contentType))
		}
		if _, err := io.Copy(c.out, resp.Body); err != nil {
			return fmt.Errorf("the export is not complete; if the daemon broke it off, its log says why: %w", err)
		}
		return nil
	})
}
