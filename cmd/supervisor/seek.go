package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/httpapi"
)

func newSeek() *cobra.Command {
	cmd := &cobra.Command{Use: "seek QUEUE --to PLACE", Short: "Move a group's position in its stream, for every replica", Args: oneQueue}
	to := cmd.Flags().String("to", "", "the `PLACE`: first, next, a time with its zone, an age such as 24h, or an offset")
	yes := cmd.Flags().Bool("yes", false, "do not ask before a move that skips messages")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *to == "" {
			return errors.New("say where to go with --to, such as --to first or --to 24h")
		}
		if _, err := config.ParseStreamPlace(*to, time.Now()); err != nil {
			return fmt.Errorf("--to: %w", err)
		}
		return nil
	}
	return clientCommand(cmd, 0, func(ctx context.Context, c *client, args []string) error {
		result, err := seek(ctx, c, args[0], *to, *yes)
		if err != nil && result.MaySkip {
			if !c.confirm(describeSkip(result)) {
				return errors.New("the position was not moved; answer y, or add --yes")
			}
			// By its offset, so that nothing is skipped that has arrived while the user thought.
			result, err = seek(ctx, c, args[0], strconv.FormatInt(result.To, 10), true)
		}
		if err == nil {
			c.out.line("%s goes on at offset %d, once its requests in flight have ended.", result.Queue, result.To)
		}
		return err
	})
}

func describeSkip(result httpapi.SeekResult) string {
	if result.From == nil {
		return fmt.Sprintf("Another replica has the position of %s. Skip any unread messages before offset %d?", result.Queue, result.To)
	}
	count := english.Plural(int(result.To-*result.From), "message", "")
	return fmt.Sprintf("Skip up to %s of %s, from offset %d to %d?", count, result.Queue, *result.From, result.To)
}

// seek returns the result beside the error of a move that has to be confirmed.
func seek(ctx context.Context, c *client, queue, to string, yes bool) (result httpapi.SeekResult, _ error) {
	params := url.Values{"to": {to}, "yes": {strconv.FormatBool(yes)}}
	resp, err := c.send(ctx, http.MethodPost, queuePath(queue, "/seek?"+params.Encode()), nil)
	if err != nil {
		return result, err
	}
	defer resp.Body.Close()
	err = json.NewDecoder(resp.Body).Decode(&result)
	if resp.StatusCode != http.StatusOK {
		return result, refusal(resp.StatusCode, result.Error)
	}
	return result, err
}
