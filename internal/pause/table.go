package pause

import (
	"cmp"
	"maps"
	"time"
)

// A resume is kept this long, so that a replica that was cut off cannot bring back the pause before it.
const resumeLifetime = 7 * 24 * time.Hour

// Target is a queue, or one key of its fair_by.
type Target struct {
	Queue string `json:"queue"`
	IsKey bool   `json:"is_key,omitempty"`
	Key   string `json:"key,omitempty"` // empty stands for the messages that lack the value
}

// Change is one pause or resume. Its JSON is a stored format.
type Change struct {
	Target
	Paused bool      `json:"paused"`
	By     string    `json:"by"`
	At     time.Time `json:"at"`
	Reason string    `json:"reason,omitempty"`
	// Version is At in Unix milliseconds, or one more than the version that it replaces if that is higher.
	// So clocks decide only between changes that knew nothing of each other.
	Version int64 `json:"version"`
}

// replaces is a total order, so all replicas choose the same one of two changes.
func (c Change) replaces(other Change) bool {
	if c.Version == other.Version && c.Paused != other.Paused {
		return c.Paused
	}
	return cmp.Or(cmp.Compare(c.Version, other.Version), c.At.Compare(other.At), cmp.Compare(c.By, other.By), cmp.Compare(c.Reason, other.Reason)) > 0
}

// Table has the latest change of each target. Tables can be merged in any order, and any number of times.
type Table map[Target]Change

// Add keeps a change unless the table covers it.
func (t Table) Add(c Change) {
	if !t.has(c) {
		t[c.Target] = c
	}
}

// Merge adds all changes of another table.
func (t Table) Merge(other Table) {
	for _, c := range other {
		t.Add(c)
	}
}

// Covers reports whether merging other would change nothing.
func (t Table) Covers(other Table) bool {
	for _, c := range other {
		if !t.has(c) {
			return false
		}
	}
	return true
}

func (t Table) has(c Change) bool {
	latest, found := t[c.Target]
	return found && !c.replaces(latest)
}

// WithoutOldResumes returns a copy that has only what is worth storing.
func (t Table) WithoutOldResumes(now time.Time) Table {
	kept := maps.Clone(t)
	maps.DeleteFunc(kept, func(_ Target, c Change) bool { return !c.Paused && now.Sub(c.At) > resumeLifetime })
	return kept
}
