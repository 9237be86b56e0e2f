package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"amqp-supervisor/internal/httpapi"
	"amqp-supervisor/internal/ops/deadletter"
)

const dryRunUsage = "only count the letters"

var errFilterOrAll = errors.New("give either a filter or --all")

// dryRun counts the letters that an action would take.
func dryRun(ctx context.Context, c *client, s selection, route string) (httpapi.ActionResult, error) {
	s.params = maps.Clone(s.params)
	s.params.Set("dry_run", "true")
	result, _, err := readStream[httpapi.ActionResult](ctx, c, http.MethodPost, s.path(route), nil)
	return result, err
}

func checkRate(cmd *cobra.Command, rate float64) error {
	if cmd.Flags().Changed("rate") && !(rate >= httpapi.LeastRate) { // written so that NaN is refused too
		return fmt.Errorf("--rate must be at least %g", httpapi.LeastRate)
	}
	return nil
}

func setRate(params url.Values, rate float64) {
	if rate > 0 {
		params.Set("rate", strconv.FormatFloat(rate, 'g', -1, 64))
	}
}

func newDeadReplay() *cobra.Command {
	cmd := &cobra.Command{Use: "replay QUEUE", Short: "Move dead letters back to their queue, oldest first; safe to interrupt"}
	rate := cmd.Flags().Float64("rate", 0, "at most `N` letters a second")
	isDryRun := cmd.Flags().Bool("dry-run", false, dryRunUsage)
	all := cmd.Flags().Bool("all", false, "every letter, as with no filter")
	validate := func(f deadletter.Filter) error {
		if *all && !f.ChoosesAll() {
			return errFilterOrAll
		}
		return checkRate(cmd, *rate)
	}
	options := filterOptions{limitUsage: "how many to replay; default all that match now", validate: validate}
	return filterCommand(cmd, options, func(ctx context.Context, c *client, s selection) error {
		setRate(s.params, *rate)
		if !*isDryRun {
			return replay(ctx, c, s)
		}
		result, err := dryRun(ctx, c, s, "/replay")
		if err == nil {
			c.out.line("would replay %d", result.Total)
		}
		return err
	})
}

func replay(ctx context.Context, c *client, s selection) error {
	shown := ""
	last, _, err := readStream(ctx, c, http.MethodPost, s.path("/replay"), func(step *httpapi.ActionResult) {
		// Until the letters have been counted, "replayed 0 of 0" would say that there are none.
		isCounted := step.Total > 0 || (step.Done && step.Error == "")
		if step.Replayed == nil || !isCounted {
			return
		}
		if line := fmt.Sprintf("replayed %d of %d", *step.Replayed, step.Total); line != shown {
			c.out.line("%s", line)
			shown = line
		}
	})
	if last.Note != "" {
		c.out.line("%s", last.Note)
	}
	if err != nil && shown != "" {
		return fmt.Errorf("the replay stopped; the rest is still in the dead queue: %w", err)
	}
	return err
}

func newDeadDrop() *cobra.Command {
	cmd := &cobra.Command{Use: "drop QUEUE", Short: "Discard dead letters for good"}
	all := cmd.Flags().Bool("all", false, "every letter")
	yes := cmd.Flags().Bool("yes", false, "do not ask")
	isDryRun := cmd.Flags().Bool("dry-run", false, dryRunUsage)
	options := oldestOnly
	options.validate = func(f deadletter.Filter) error {
		switch {
		case *all != f.ChoosesAll():
			return errFilterOrAll
		case !*yes && !*isDryRun && !isTerminal(cmd.InOrStdin()):
			return errors.New("a drop cannot be undone, and there is no terminal to ask on; add --yes, or count first with --dry-run")
		}
		return nil
	}
	return filterCommand(cmd, options, func(ctx context.Context, c *client, s selection) error {
		if *all {
			s.params.Set("all", "true")
		}
		switch {
		case *isDryRun:
			result, err := dryRun(ctx, c, s, "/drop")
			if err == nil {
				c.out.line("would drop %d", result.Total)
			}
			return err
		case *yes:
			return drop(ctx, c, s)
		default:
			return askAndDrop(ctx, c, s)
		}
	})
}

// askAndDrop drops only the letters that it has counted, and none that arrive while the user thinks.
func askAndDrop(ctx context.Context, c *client, s selection) error {
	counted, err := dryRun(ctx, c, s, "/drop")
	if err != nil {
		return err
	}
	if counted.Total == 0 {
		c.out.line("would drop 0")
		return nil
	}
	if !c.confirm(fmt.Sprintf("Drop %s of %s for good?", english.Plural(counted.Total, "dead letter", ""), s.queue)) {
		return errors.New("nothing was dropped")
	}
	s.params.Set("look", counted.Look)
	return drop(ctx, c, s)
}

func drop(ctx context.Context, c *client, s selection) error {
	last, _, err := readStream[httpapi.ActionResult](ctx, c, http.MethodPost, s.path("/drop"), nil)
	if last.Dropped != nil && (err == nil || *last.Dropped > 0) {
		c.out.line("dropped %d of %d", *last.Dropped, last.Total)
	}
	return err
}

func (c *client) confirm(question string) bool {
	fmt.Fprint(c.errOut, printable(question), " [y/N] ")
	answer, _ := bufio.NewReader(c.in).ReadString('\n') // no answer is a no
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "y" || answer == "yes"
}
