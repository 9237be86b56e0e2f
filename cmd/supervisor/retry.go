package main

import (
	"context"
	"fmt"
	"net/http"
	"net/url"

	"github.com/spf13/cobra"

	"amqp-supervisor/internal/httpapi"
)

func newRetry() *cobra.Command {
	cmd := &cobra.Command{Use: "retry QUEUE", Short: "Make failed messages that wait for a retry due now; safe to interrupt", Args: oneQueue}
	rate := cmd.Flags().Float64("rate", 0, "at most `N` messages a second")
	isDryRun := cmd.Flags().Bool("dry-run", false, "only count the messages")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error { return checkRate(cmd, *rate) }
	return clientCommand(cmd, 0, func(ctx context.Context, c *client, args []string) error {
		params := url.Values{}
		setRate(params, *rate)
		if *isDryRun {
			params.Set("dry_run", "true")
		}
		result, _, err := readStream[httpapi.RetryResult](ctx, c, http.MethodPost, queuePath(args[0], "/retry?"+params.Encode()), nil)
		switch {
		case err == nil:
			printRetry(c.out, &result)
		case result.Released > 0 && !*isDryRun:
			return fmt.Errorf("the retry stopped after releasing %d, and the rest go on waiting: %w", result.Released, err)
		}
		return err
	})
}

func printRetry(out terminal, result *httpapi.RetryResult) {
	if result.DryRun {
		out.line("would release %d, and keep %d that wait for later", result.Released, result.Kept)
	} else {
		out.line("released %d, and kept %d that wait for later", result.Released, result.Kept)
	}
	if result.InPlace > 0 {
		out.line("%d of them waited in this process; ask each other replica for its own", result.InPlace)
	}
}
