package main

import (
	"fmt"
	"text/tabwriter"

	"amqp-supervisor/internal/observe/health"
)

func printTargetStates(out terminal, targets []health.TargetReport) {
	if len(targets) == 0 {
		return
	}
	out.line("")
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "PUBLISH TARGET\tSTATE\tFOR\tPUBLISHED\tREFUSED\tNOT STORED\tNOT KNOWN\tREASON")
	for i := range targets {
		t := &targets[i]
		refused := t.Counts.Invalid + t.Counts.Unauthorized + t.Counts.Unroutable
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%d\t%d\t%d\t%s\n", printable(t.Name), printable(string(t.State)), since(t.Since),
			t.Counts.Published, refused, t.Counts.Unavailable, t.Counts.Unknown, printable(t.Reason))
	}
	table.Flush()
	for i := range targets {
		if d := &targets[i].Delayed; d.Waiting != nil && *d.Waiting+*d.Dead > 0 {
			out.line("%s: %d delayed messages wait, of which %d are due; %d are dead", d.Queue, *d.Waiting, *d.Due, *d.Dead)
		}
	}
}
