package main

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/ops/adopt"
	"amqp-supervisor/internal/rabbit/definitions"
)

func newImport() *cobra.Command {
	var options adopt.Options
	cmd := &cobra.Command{
		Use: "import DEFINITIONS.json --handler URL", Short: "Print a config for a broker's exported definitions, with every queue paused",
		Example: "  rabbitmqctl -q export_definitions - | supervisor import - --handler http://app/events > queues.yaml",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("name one file from rabbitmqctl export_definitions, or - for standard input")
			}
			options.Env = config.Environ(os.Environ())
			if err := options.Check(); err != nil {
				return err
			}
			in := cmd.InOrStdin()
			if args[0] != "-" {
				file, err := os.Open(args[0])
				if err != nil {
					return err
				}
				defer file.Close()
				in = file
			}
			result, err := adoptExport(in, options)
			if err != nil {
				return fmt.Errorf("cannot use %s: %w", args[0], err)
			}
			if _, err := cmd.OutOrStdout().Write(result.YAML); err != nil {
				return runError{err}
			}
			// It is written as a comment, so that the config is valid also where both streams go to one file.
			fmt.Fprintf(cmd.ErrOrStderr(), "# Queues adopted: %d, all paused. Left out: %d.\n", result.Adopted, result.LeftOut)
			return nil
		},
	}
	cmd.Flags().StringVar(&options.Handler, "handler", "", "the `URL` that every queue starts with")
	cmd.Flags().StringVar(&options.VHost, "vhost", "", "take only this virtual `host`, or name the one that the export is of")
	return cmd
}

func adoptExport(in io.Reader, options adopt.Options) (adopt.Result, error) {
	export, err := definitions.ParseExport(in)
	if err != nil {
		return adopt.Result{}, err
	}
	return adopt.Write(export, options)
}
