package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"amqp-supervisor/internal/deadletter"
	"amqp-supervisor/internal/httpapi"
)

func oneQueue(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("name one queue: %s", cmd.UseLine())
	}
	if limit, err := cmd.Flags().GetInt("limit"); err == nil && cmd.Flags().Changed("limit") && limit < 1 {
		return errors.New("--limit must be at least 1")
	}
	return nil
}

func limitQuery(limit int) string {
	if limit == 0 {
		return ""
	}
	return "?limit=" + strconv.Itoa(limit)
}

func newDead() *cobra.Command {
	dead := &cobra.Command{
		Use: "dead", Short: "Look at and replay dead letters", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return errors.New("write dead list QUEUE or dead replay QUEUE") },
	}
	dead.AddCommand(newDeadList(), newDeadReplay())
	return dead
}

func newDeadList() *cobra.Command {
	var limit int
	var asJSON bool
	cmd := &cobra.Command{Use: "list QUEUE", Short: "Show the oldest dead letters, and leave them where they are", Args: oneQueue}
	cmd.Flags().IntVar(&limit, "limit", 20, "how many to show")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print them with properties, headers and up to 64 KiB of each body")
	return clientCommand(cmd, time.Minute, func(ctx context.Context, c *client, args []string) error {
		return fetch(ctx, c, http.MethodGet, queuePath(args[0], "/dead"+limitQuery(limit)), asJSON, printLetters)
	})
}

func printLetters(out terminal, listing *deadletter.Listing) {
	for i := range listing.Messages {
		letter := &listing.Messages[i]
		out.line("%s  id %q  routing key %q  attempts %d", letter.FailedAt.Format(time.RFC3339), letter.MessageID, letter.RoutingKey, letter.Attempts)
		out.line("  error: %s", letter.Error)
		if letter.Body != nil {
			out.line("  body (%d bytes): %.300s", letter.Size, *letter.Body)
		} else {
			out.line("  body (%d bytes): binary; see --json", letter.Size)
		}
	}
	out.line("%d of %d dead letters shown.", len(listing.Messages), listing.Total)
}

func newDeadReplay() *cobra.Command {
	var limit int
	cmd := &cobra.Command{Use: "replay QUEUE", Short: "Move dead letters back to their queue; safe to interrupt", Args: oneQueue}
	cmd.Flags().IntVar(&limit, "limit", 0, "how many to replay; default all that are there now")
	return clientCommand(cmd, 0, func(ctx context.Context, c *client, args []string) error {
		body, err := c.open(ctx, http.MethodPost, queuePath(args[0], "/dead/replay"+limitQuery(limit)))
		if err != nil {
			return err
		}
		defer body.Close()
		var last httpapi.ReplayResult
		for lines := json.NewDecoder(body); !last.Done; {
			if err := lines.Decode(&last); err != nil {
				return fmt.Errorf("the replay broke off; the rest is still in the dead queue: %w", err)
			}
			c.out.line("replayed %d of %d", last.Replayed, last.Total)
		}
		if last.Error != "" {
			return fmt.Errorf("the replay stopped; the rest is still in the dead queue: %s", last.Error)
		}
		return nil
	})
}
