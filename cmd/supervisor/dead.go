package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"amqp-supervisor/internal/ops/deadletter"
)

func newDead() *cobra.Command {
	dead := &cobra.Command{
		Use: "dead", Short: "Find, replay, drop, export and import dead letters", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return errors.New("write dead list QUEUE, or summary, replay, drop, export or import in place of list; see supervisor dead --help")
		},
	}
	dead.AddCommand(newDeadSummary(), newDeadList(), newDeadReplay(), newDeadDrop(), newDeadExport(), newDeadImport())
	return dead
}

// selection is the letters that a command is about.
type selection struct {
	queue  string
	params url.Values
}

func (s selection) path(route string) string {
	return queuePath(s.queue, "/dead"+route+"?"+s.params.Encode())
}

// filterOptions are what differs between the commands that take a filter.
type filterOptions struct {
	defaultLimit int // 0 is none
	limitUsage   string
	validate     func(deadletter.Filter) error // if set, it may refuse more as bad usage
}

var oldestOnly = filterOptions{limitUsage: "only so many of the oldest"}

// filterCommand gives cmd the flags of a filter, and refuses a bad one as bad usage.
func filterCommand(cmd *cobra.Command, options filterOptions, run func(context.Context, *client, selection) error) *cobra.Command {
	given := map[string]*[]string{}
	for _, c := range deadletter.Criteria {
		given[c.Name] = cmd.Flags().StringArray(strings.ReplaceAll(c.Name, "_", "-"), nil, c.Usage)
	}
	limit := cmd.Flags().Int("limit", options.defaultLimit, options.limitUsage)
	params := func() url.Values {
		values := url.Values{}
		for name, list := range given {
			if len(*list) > 0 {
				values[name] = *list
			}
		}
		if *limit > 0 {
			values.Set("limit", strconv.Itoa(*limit))
		}
		return values
	}
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if err := oneQueue(cmd, args); err != nil {
			return err
		}
		if cmd.Flags().Changed("limit") && *limit < 1 {
			return errors.New("--limit must be at least 1")
		}
		filter, err := deadletter.ParseFilter(params(), time.Now())
		if err != nil {
			return fmt.Errorf("--%w", err)
		}
		if options.validate == nil {
			return nil
		}
		filter.Limit = *limit
		return options.validate(filter)
	}
	return clientCommand(cmd, 0, func(ctx context.Context, c *client, args []string) error {
		return run(ctx, c, selection{args[0], params()})
	})
}
