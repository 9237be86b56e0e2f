package pausequeue

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	"amqp-supervisor/internal/pause"
)

// With this many records, a summary replaces them. A reader would miss a change if the count came round
// to the same number between two of its looks, and so many writes take far longer than that.
const mostRecords = 200

// record is the body of one message. docs/internals/stored-formats.md describes it.
type record struct {
	Changes []pause.Change `json:"changes"`
}

func encode(changes pause.Table) ([]byte, error) {
	return json.Marshal(record{slices.Collect(maps.Values(changes))})
}

// decode gives an empty table for a message that is no record.
func decode(body []byte) pause.Table {
	table := pause.Table{}
	var r record
	if json.Unmarshal(body, &r) == nil {
		for _, change := range r.Changes {
			table.Add(change)
		}
	}
	return table
}

func merge(records []pause.Table) pause.Table {
	merged := pause.Table{}
	for _, r := range records {
		merged.Merge(r)
	}
	return merged
}

// findSummary looks for a record that can stand for all, if there are too many.
func findSummary(records []pause.Table, now time.Time) (index int, found bool) {
	if len(records) < mostRecords {
		return 0, false
	}
	needed := merge(records).WithoutOldResumes(now)
	// One that has more may have a pause that only an old resume ends.
	index = slices.IndexFunc(records, func(r pause.Table) bool { return r.Covers(needed) && needed.Covers(r.WithoutOldResumes(now)) })
	return index, index >= 0
}
