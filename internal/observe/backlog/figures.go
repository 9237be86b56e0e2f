// Package backlog says of a queue's waiting messages what holds them up, how long the oldest has waited, and when
// they will be gone. It has no clock, lock or I/O.
package backlog

// Figures are what is shown of a backlog. A nil one is unknown, and all are nil while nothing waits.
type Figures struct {
	LimitedBy      *Limit `json:"limited_by"`
	EmptyInSeconds *int   `json:"empty_in_seconds"` // nil if the backlog does not fall
	AgeSeconds     *int   `json:"age_seconds"`
	AgeEstimated   bool   `json:"age_estimated"`   // from counts, and not from a timestamp
	Summary        string `json:"backlog_summary"` // the same in plain words
}
