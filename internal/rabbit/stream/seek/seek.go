// Package seek has what a seek comes to, for those who ask for one and need nothing else of package stream.
package seek

import "errors"

// Why a seek cannot be made.
var (
	ErrNoGroup      = errors.New("it is not a stream with a group")
	ErrNoSuchOffset = errors.New("the stream has no such offset")
)

// Result describes a move of a group's position.
type Result struct {
	From *int64 `json:"from"` // nil where another replica has the position
	To   int64  `json:"to"`
	// MaySkip says that messages before To may not be done yet.
	MaySkip bool `json:"may_skip"`
	Moved   bool `json:"moved"`
}
