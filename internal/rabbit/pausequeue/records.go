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

// redundant lists all records but a summary, if there are too many and one is a summary.
func redundant(records []pause.Table, now time.Time) []int {
	if len(records) < mostRecords {
		return nil
	}
	needed := merge(records).WithoutOldResumes(now)
	// Such a record has a pause that only an old resume ends.
	isOutdated := func(r pause.Table) bool { return !needed.Covers(r.WithoutOldResumes(now)) }
	summary := slices.IndexFunc(records, func(r pause.Table) bool { return r.Covers(needed) && !isOutdated(r) })
	if summary < 0 {
		return nil
	}
	var outdated, others []int
	for i, r := range records {
		if isOutdated(r) {
			outdated = append(outdated, i)
		} else if i != summary {
			others = append(others, i)
		}
	}
	// In this order, a crash halfway brings no pause back.
	return append(outdated, others...)
}
