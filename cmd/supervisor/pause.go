package main

import (
	"context"
	"net/http"

	"github.com/spf13/cobra"

	"amqp-supervisor/internal/httpapi"
)

func newPause() *cobra.Command {
	return pauseCommand("pause", "Stop a queue's intake in one process or several, until they end")
}

func newResume() *cobra.Command {
	return pauseCommand("resume", "Restart a queue's intake in one process or several")
}

func pauseCommand(verb, short string) *cobra.Command {
	cmd := &cobra.Command{Use: verb + " QUEUE", Short: short, Args: oneQueue}
	one := func(ctx context.Context, c *client, args []string) error {
		result, err := fetch[httpapi.PauseResult](ctx, c, http.MethodPost, queuePath(args[0], "/"+verb))
		if err == nil {
			c.out.line("%s is %sd %s.", result.Queue, verb, result.Note)
		}
		return err
	}
	several := func(ctx context.Context, out terminal, replicas []replica, args []string) error {
		results, err := fetchAll[httpapi.PauseResult](ctx, replicas, http.MethodPost, queuePath(args[0], "/"+verb))
		for _, r := range results {
			if r.Answer != nil {
				out.line("%s: %s is %sd until that process ends.", r.Replica, r.Answer.Queue, verb)
			}
		}
		return err
	}
	return replicasCommand(cmd, one, several)
}
