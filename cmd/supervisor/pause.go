package main

import (
	"context"
	"fmt"
	"net/http"
	"net/url"

	"github.com/spf13/cobra"

	"amqp-supervisor/internal/httpapi"
)

func newPause() *cobra.Command {
	return pauseCommand("pause", "Stop a queue, or one key of its fair_by, on every replica")
}

func newResume() *cobra.Command {
	return pauseCommand("resume", "Restart a queue, or one key of its fair_by, on every replica")
}

func pauseCommand(verb, short string) *cobra.Command {
	cmd := &cobra.Command{Use: verb + " QUEUE", Short: short, Args: oneQueue}
	reason := cmd.Flags().String("reason", "", "why, for the status and the log")
	key := cmd.Flags().String("key", "", "only this `value` of fair_by; \"\" is the messages that lack one")
	local := cmd.Flags().Bool("local", false, "only in the processes that are asked, until they end")
	path := func(queue string) string {
		query := url.Values{}
		if *reason != "" {
			query.Set("reason", *reason)
		}
		if cmd.Flags().Changed("key") {
			query.Set("key", *key)
		}
		if *local {
			query.Set("local", "true")
		}
		route := url.URL{Path: "/" + verb, RawQuery: query.Encode()}
		return queuePath(queue, route.String())
	}
	one := func(ctx context.Context, c *client, args []string) error {
		result, err := fetch[httpapi.PauseResult](ctx, c, http.MethodPost, path(args[0]))
		if err == nil {
			c.out.line("%s", describePause(result))
		}
		return err
	}
	several := func(ctx context.Context, out terminal, replicas []replica, args []string) error {
		results, err := fetchAll[httpapi.PauseResult](ctx, replicas, http.MethodPost, path(args[0]))
		for _, r := range results {
			if r.Answer != nil {
				out.line("%s: %s", r.Replica, describePause(r.Answer))
			}
		}
		return err
	}
	return replicasCommand(cmd, one, several)
}

func describePause(result *httpapi.PauseResult) string {
	target := result.Queue
	if result.Key != nil {
		target = fmt.Sprintf("Key %s of %s", keyLabel(*result.Key), result.Queue)
	}
	state := "resumed"
	if result.Paused {
		state = "paused"
	}
	return fmt.Sprintf("%s is %s %s.", target, state, result.Note)
}
