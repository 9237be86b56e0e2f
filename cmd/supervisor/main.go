// Command supervisor forwards RabbitMQ messages to HTTP handlers.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"unicode"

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

func main() {
	err := newRoot().Execute()
	if err == nil {
		return
	}
	for line := range strings.Lines(err.Error()) {
		fmt.Fprintln(os.Stderr, printable(strings.ReplaceAll(strings.TrimSuffix(line, "\n"), "\t", "  ")))
	}
	if _, atRunTime := errors.AsType[runError](err); atRunTime {
		os.Exit(exitFailed)
	}
	os.Exit(exitUsage)
}

func newRoot() *cobra.Command {
	root := newRun()
	root.Use = "supervisor"
	root.Short = "Forward RabbitMQ messages to HTTP handlers, and never stop silently"
	root.Args = nil
	root.Version = versionLine()
	root.SetVersionTemplate("{{.Version}}\n")
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(newRun(), newCheck(), newImport(), newSend(), newHealthcheck(), newStatus(), newPause(), newResume(), newDead(), &cobra.Command{
		Use: "version", Short: "Print the version and commit", Args: cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) { fmt.Fprintln(cmd.OutOrStdout(), versionLine()) },
	})
	return root
}

func versionLine() string {
	version, commit := build()
	return "supervisor " + version + " (commit " + commit + ")"
}

func build() (string, string) {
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

// printable escapes whatever a terminal would act on instead of showing.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
