package pausequeue

import (
	"slices"
	"testing"
	"time"

	"amqp-supervisor/internal/pause"
	"amqp-supervisor/test/expect"
)

func TestFormat3IsRead(t *testing.T) {
	const body = `{"changes":[{"queue":"orders","is_key":true,"key":"acme","paused":true,"by":"ann","at":"2026-03-01T10:00:00Z","reason":"why","version":7}]}`
	target := pause.Target{Queue: "orders", IsKey: true, Key: "acme"}
	want := pause.Table{target: {Target: target, Paused: true, By: "ann", At: time.Date(2026, 3, 1, 10, 0, 0, 0, time.UTC), Reason: "why", Version: 7}}
	expect.Equal(t, decode([]byte(body)), want)
	encoded, _ := encode(want)
	expect.Equal(t, string(encoded), body)
	expect.Equal(t, decode([]byte("no record")), pause.Table{})
}

func TestRecordsGoOnlyBehindASummary(t *testing.T) {
	now := time.Now()
	recordOf := func(changes ...pause.Change) pause.Table {
		table := pause.Table{}
		for _, change := range changes {
			table.Add(change)
		}
		return table
	}
	oldPause := pause.Change{Target: pause.Target{Queue: "a"}, Paused: true, Version: 1}
	oldResume := pause.Change{Target: pause.Target{Queue: "a"}, Version: 2}
	current := pause.Change{Target: pause.Target{Queue: "b"}, Paused: true, Version: 3}

	// The first has all that is paused, but on its own it would pause more.
	records := append([]pause.Table{recordOf(oldPause, current)}, slices.Repeat([]pause.Table{recordOf(oldResume)}, mostRecords)...)
	_, found := findSummary(records, now)
	expect.Equal(t, found, false)
	index, _ := findSummary(append(records, recordOf(current)), now)
	expect.Equal(t, index, len(records))
}
