// Command supervisor forwards RabbitMQ messages to HTTP handlers.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
)

// Set by the linker in release builds.
var version, commit string

const (
	exitFailed = 1
	exitUsage  = 2
)

// runError is a failure at run time, as opposed to bad usage or a bad config.
type runError struct{ error }

func main() { os.Exit(execute(newRoot())) }

// execute runs a command, prints its error, and returns the exit status.
func execute(root *cobra.Command) int {
	err := root.Execute()
	if err == nil {
		return 0
	}
	errOut := terminal{root.ErrOrStderr()}
	for line := range strings.Lines(err.Error()) {
		errOut.line("%s", strings.ReplaceAll(strings.TrimSuffix(line, "\n"), "\t", "  "))
	}
	if _, atRunTime := errors.AsType[runError](err); atRunTime {
		return exitFailed
	}
	return exitUsage
}

// newRoot runs the daemon when it is given no command.
func newRoot() *cobra.Command {
	root := newRun()
	root.Use = "supervisor"
	root.Short = "Forward RabbitMQ messages to HTTP handlers, and never stop silently"
	root.Args = nil
	root.Version = versionLine()
	root.SetVersionTemplate("{{.Version}}\n")
	root.SilenceErrors = true
	root.SilenceUsage = true
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(newRun(), newCheck(), newImport(), newSend(), newHealthcheck(), newStatus(), newKeys(), newPause(), newResume(), newDead(), newVersion())
	root.AddCommand(newRetry(), newSeek())
	return root
}

func newVersion() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print the version and commit", Args: cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) { fmt.Fprintln(cmd.OutOrStdout(), versionLine()) },
	}
}

func versionLine() string {
	version, commit := versionAndCommit()
	return "supervisor " + version + " (commit " + commit + ")"
}

func versionAndCommit() (string, string) {
	var module, revision string
	if info, ok := debug.ReadBuildInfo(); ok {
		module = strings.Trim(info.Main.Version, "()")
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				revision = setting.Value
			}
		}
	}
	return cmp.Or(version, module, "devel"), cmp.Or(commit, revision, "unknown")
}
