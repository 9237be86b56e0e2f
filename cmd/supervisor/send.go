package main

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/handler/webhook"
)

func newSend() *cobra.Command {
	var file configFlag
	var flags messageFlags
	cmd := &cobra.Command{
		Use: "send QUEUE", Short: "Make one request to a queue's handler as the daemon would, with no broker",
		Example: `  supervisor send orders --config app.yaml --body order.json --content-type application/json
  supervisor dead export orders --limit 1 | supervisor send orders --config app.yaml`,
		Args: oneQueue,
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg, err := file.load()
			if err != nil {
				return err
			}
			at := slices.IndexFunc(cfg.Queues, func(q config.Queue) bool { return q.ID() == args[0] })
			if at < 0 {
				return fmt.Errorf("%s has no queue %q", file.path(), args[0])
			}
			q := &cfg.Queues[at]
			m, err := flags.message(cmd, q.Name)
			if err != nil {
				return err
			}
			client := webhook.New(q, new(webhook.Shared))
			defer client.Close()
			began := time.Now()
			seen := client.Inspect(cmd.Context(), &delivery.Message{Message: m})
			out := terminal{cmd.OutOrStdout()}
			printExchange(out, q, &seen, time.Since(began))
			return printOutcome(out, &seen.Result)
		},
	}
	file.addTo(cmd)
	flags.addTo(cmd)
	return cmd
}

func printExchange(out terminal, q *config.Queue, seen *webhook.Inspection, took time.Duration) {
	indented := func(text string) {
		for line := range strings.Lines(text) {
			out.line("  %s", strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    "))
		}
	}
	if seen.Path != "" {
		target := q.Handler.URL.Reveal()
		out.line("POST %s://%s%s", target.Scheme, target.Host, seen.Path)
	}
	if answer := &seen.Answer; answer.Status != 0 {
		out.line("%d %s, after %s", answer.Status, http.StatusText(answer.Status), took.Round(100*time.Microsecond))
		for _, name := range slices.Sorted(maps.Keys(answer.Header)) {
			out.line("  %s: %s", name, strings.Join(answer.Header[name], ", "))
		}
		if len(answer.Body) > 0 {
			out.line("Body:")
			indented(string(answer.Body))
		}
		if answer.BodyErr != nil {
			out.line("The rest of the body was not read: %v", answer.BodyErr)
		}
	}
	if seen.Result.ErrorOutput != "" {
		out.line("Error output:")
		indented(seen.Result.ErrorOutput)
	}
}

var consequences = map[delivery.Outcome]string{
	delivery.Ack:   "the message would leave the queue",
	delivery.Retry: "the message would be tried again after a delay, and dead-lettered when its attempts end",
	delivery.Hold:  "the message would go again at no cost, and the queue would hold if no other were accepted",
	delivery.Dead:  "the message would be dead-lettered",
	delivery.Later: "the message would wait, and be posted again at no cost",
}

// printOutcome fails unless the handler has accepted the message.
func printOutcome(out terminal, result *delivery.Result) error {
	if result.Each != nil {
		result = &result.Each[0]
	}
	out.line("Outcome: %s; %s", result.Outcome, consequences[result.Outcome])
	if result.Outcome == delivery.Ack || result.Outcome == delivery.Later {
		return nil
	}
	return runError{errors.New(result.Reason)}
}
