package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"amqp-supervisor/internal/httpapi"
	"amqp-supervisor/internal/ops/deadletter"
)

const dryRunUsage = "only count the letters"

// countFor is a dry run of an action.
func countFor(ctx context.Context, c *client, s selection, route string) (httpapi.ActionResult, error) {
	s.params.Set("dry_run", "true")
	defer s.params.Del("dry_run")
	result, _, err := follow[httpapi.ActionResult](ctx, c, http.MethodPost, s.path(route), nil)
	return result, err
}

// checkDaemon keeps a filter from a daemon that would ignore it and replay every letter. Such a
// daemon has no route for a summary. A later one refuses the limit, and so reads nothing.
func checkDaemon(ctx context.Context, c *client, s selection) error {
	resp, err := c.send(ctx, http.MethodGet, queuePath(s.queue, "/dead/summary?limit=0"), nil)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusNotFound && resp.Header.Get("Content-Type") != "application/json" {
		return errors.New("the daemon is older than this command, and would ignore its flags; upgrade the daemon")
	}
	return nil
}

func newDeadReplay() *cobra.Command {
	cmd := &cobra.Command{Use: "replay QUEUE", Short: "Move dead letters back to their queue, oldest first; safe to interrupt"}
	rate, dryRun := cmd.Flags().Float64("rate", 0, "at most `N` letters a second"), cmd.Flags().Bool("dry-run", false, dryRunUsage)
	all := cmd.Flags().Bool("all", false, "every letter, as with no filter")
	check := func(f deadletter.Filter) error {
		switch {
		case cmd.Flags().Changed("rate") && !(*rate >= httpapi.LeastRate):
			return fmt.Errorf("--rate must be at least %g", httpapi.LeastRate)
		case *all && !f.ChoosesAll():
			return errFilterOrAll
		}
		return nil
	}
	return filterCommand(cmd, 0, "how many to replay; default all that match now", check, func(ctx context.Context, c *client, s selection) error {
		if *rate > 0 {
			s.params.Set("rate", strconv.FormatFloat(*rate, 'g', -1, 64))
		}
		if isPlain := len(s.params) == 0 || len(s.params) == 1 && s.params.Has("limit"); !isPlain || *dryRun {
			if err := checkDaemon(ctx, c, s); err != nil {
				return err
			}
		}
		if !*dryRun {
			return replay(ctx, c, s)
		}
		result, err := countFor(ctx, c, s, "/replay")
		if err == nil {
			c.out.line("would replay %d", result.Total)
		}
		return err
	})
}

func replay(ctx context.Context, c *client, s selection) error {
	shown := ""
	last, _, err := follow(ctx, c, http.MethodPost, s.path("/replay"), func(step *httpapi.ActionResult) {
		if step.Replayed == nil || step.Total == 0 && (!step.Done || step.Error != "") {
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

var errFilterOrAll = errors.New("give either a filter or --all")

func newDeadDrop() *cobra.Command {
	cmd := &cobra.Command{Use: "drop QUEUE", Short: "Discard dead letters for good"}
	all, yes := cmd.Flags().Bool("all", false, "every letter"), cmd.Flags().Bool("yes", false, "do not ask")
	dryRun := cmd.Flags().Bool("dry-run", false, dryRunUsage)
	check := func(f deadletter.Filter) error {
		switch {
		case *all != f.ChoosesAll():
			return errFilterOrAll
		case !*yes && !*dryRun && !term.IsTerminal(int(os.Stdin.Fd())):
			return errors.New("a drop cannot be undone, and there is no terminal to ask on; add --yes, or count first with --dry-run")
		}
		return nil
	}
	return filterCommand(cmd, 0, "only so many of the oldest", check, func(ctx context.Context, c *client, s selection) error {
		if *all {
			s.params.Set("all", "true")
		}
		if *dryRun || !*yes {
			counted, err := countFor(ctx, c, s, "/drop")
			switch {
			case err != nil:
				return err
			case *dryRun, counted.Total == 0:
				c.out.line("would drop %d", counted.Total)
				return nil
			case !confirm(fmt.Sprintf("Drop %d dead letters of %s for good?", counted.Total, s.queue)):
				return errors.New("nothing was dropped")
			}
			s.params.Set("look", counted.Look)
		}
		last, _, err := follow[httpapi.ActionResult](ctx, c, http.MethodPost, s.path("/drop"), nil)
		if last.Dropped != nil && (err == nil || *last.Dropped > 0) {
			c.out.line("dropped %d of %d", *last.Dropped, last.Total)
		}
		return err
	})
}

func confirm(question string) bool {
	fmt.Fprint(os.Stderr, printable(question), " [y/N] ")
	answer, _ := bufio.NewReader(os.Stdin).ReadString('\n') // no answer is a no
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "y" || answer == "yes"
}
