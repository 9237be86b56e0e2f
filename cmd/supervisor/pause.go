package main

import (
	"context"
	"net/http"

	"github.com/spf13/cobra"

	"amqp-supervisor/internal/httpapi"
)

func newPause() *cobra.Command {
	return pauseCommand("pause", "Stop a queue's intake in one process, until it ends")
}

func newResume() *cobra.Command {
	return pauseCommand("resume", "Restart a queue's intake in one process")
}

func pauseCommand(verb, short string) *cobra.Command {
	cmd := &cobra.Command{Use: verb + " QUEUE", Short: short, Args: oneQueue}
	return clientCommand(cmd, quickAnswer, func(ctx context.Context, c *client, args []string) error {
		return fetch(ctx, c, http.MethodPost, queuePath(args[0], "/"+verb), false, func(out terminal, result *httpapi.PauseResult) {
			out.line("%s is %sd %s.", result.Queue, verb, result.Note)
		})
	})
}
