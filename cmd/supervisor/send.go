package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/spf13/cobra"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/handler/webhook"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/message/selector"
)

type sendOptions struct {
	file    configFlag
	message messageFlags
	url     string
	attempt int
	asJSON  bool
}

func newSend() *cobra.Command {
	var options sendOptions
	cmd := &cobra.Command{
		Use: "send QUEUE", Short: "Make one request to a queue's handler as the daemon would, with no broker",
		Example: `  supervisor send orders --config app.yaml --body order.json --content-type application/json
  supervisor dead export orders --limit 1 | supervisor send orders --config app.yaml --url http://localhost:3000/orders`,
		Args: oneQueue,
		RunE: func(cmd *cobra.Command, args []string) error { return runSend(cmd, args[0], &options) },
	}
	options.file.addTo(cmd)
	options.message.addTo(cmd)
	cmd.Flags().StringVar(&options.url, "url", "", "post to this `URL` instead of handler.url, with the same secrets")
	cmd.Flags().IntVar(&options.attempt, "attempt", 1, "send it as attempt `N`")
	cmd.Flags().BoolVar(&options.asJSON, "json", false, "print the answer and the outcome as JSON")
	return cmd
}

func runSend(cmd *cobra.Command, name string, options *sendOptions) error {
	if options.attempt < 1 || options.attempt > math.MaxInt32 {
		return fmt.Errorf("--attempt must be from 1 to %d", math.MaxInt32)
	}
	q, err := options.queue(name)
	if err != nil {
		return err
	}
	m, err := options.message.message(cmd, q.Name)
	if err != nil {
		return err
	}
	m.Attempts = options.attempt - 1
	m.Redelivered = m.Redelivered || m.Attempts > 0
	report := sendOnce(cmd.Context(), q, &m)
	out := terminal{cmd.OutOrStdout()}
	if !options.asJSON {
		report.print(out)
	} else if err := printJSON(out, report); err != nil {
		return runError{err}
	}
	if report.Outcome == delivery.Ack || report.Outcome == delivery.Later {
		return nil
	}
	return runError{errors.New(report.Reason)}
}

func (o *sendOptions) queue(name string) (*config.Queue, error) {
	cfg, err := o.file.loadBy(config.LoadWithoutSecrets)
	if err != nil {
		return nil, err
	}
	queues := make([]*config.Queue, len(cfg.Queues))
	for i := range queues {
		queues[i] = &cfg.Queues[i]
	}
	at, err := config.FindQueue(queues, name)
	if err != nil {
		return nil, fmt.Errorf("%q in %s: %w", name, o.file.path(), err)
	}
	q := queues[at]
	if o.url != "" {
		if err := q.SetHandlerURL(o.url); err != nil {
			return nil, fmt.Errorf("--url: %w", err)
		}
	}
	if problems := cfg.HandlerLacks(at); problems != nil {
		return nil, o.file.unusable(problems)
	}
	return q, nil
}

func sendOnce(ctx context.Context, q *config.Queue, m *message.Message) sendReport {
	selector.ReadBody(q, m, m.OpenBody)
	if verdict := selector.Filter(q, m, m.OpenBody); verdict != selector.Wanted {
		return newSendReport(q, m, &webhook.Inspection{Result: engine.FilterResult(verdict)}, 0)
	}
	client := webhook.New(q, new(webhook.Shared))
	defer client.Close()
	began := time.Now()
	seen := client.Inspect(ctx, &delivery.Message{Message: *m})
	return newSendReport(q, m, &seen, time.Since(began))
}
