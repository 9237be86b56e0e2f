// Package backlog says of a queue's waiting messages what holds them up, how long the oldest has waited, and when
// they will be gone. It has no clock, lock or I/O. Begin with tracker.go.
package backlog

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"time"
)

// Figures are what is shown of a backlog. A nil one is unknown, and all are nil while nothing waits.
type Figures struct {
	LimitedBy      *Limit `json:"limited_by"`
	EmptyInSeconds *int   `json:"empty_in_seconds"` // nil if the backlog does not fall
	AgeSeconds     *int   `json:"age_seconds"`
	AgeEstimated   bool   `json:"age_estimated"`   // from counts, and not from a timestamp
	Summary        string `json:"backlog_summary"` // the same in plain words
}

var limitWords = map[Limit]string{
	Handler:     "The handler is at its capacity.",
	Concurrency: "As many requests run as concurrency allows.",
	RateLimit:   "A rate limit sets the pace.",
	Prefetch:    "The prefetch is too small to keep the handler busy.",
	Order:       "Messages wait for earlier ones, to keep their order.",
	Memory:      "memory_limit leaves no room for more at once.",
	Broker:      "The handler has room, and waits for the broker.",
	HeldKeys:    "The handler refuses the messages of some keys.",
	PausedKeys:  "What waits belongs to paused keys.",
}

var haltWords = map[Halt]string{
	Paused:      "The queue is paused.",
	Standby:     "Another consumer has the queue.",
	HandlerDown: "The handler accepts nothing.",
}

var basisWords = map[Basis]string{ByCounts: "about ", AtLeast: "at least "}

// Figures describes the outlook. It takes the present halt, so that a pause shows before the next sample.
func (o Outlook) Figures(halt Halt) (f Figures) {
	if o.At.IsZero() {
		return f
	}
	switch halt {
	case Running:
	case Standby:
		o.Limit = None
	case Paused:
		o.Limit, o.EmptyAt = None, time.Time{}
	case HandlerDown:
		o.Limit, o.EmptyAt = Handler, time.Time{}
	}
	f.LimitedBy = o.Limit.name()
	var times []string
	if !o.Age.Since.IsZero() {
		f.AgeSeconds = seconds(o.At.Sub(o.Age.Since))
		f.AgeEstimated = o.Age.Basis != ByTimestamp
		times = append(times, "the oldest has waited "+basisWords[o.Age.Basis]+inWords(*f.AgeSeconds))
	}
	if !o.EmptyAt.IsZero() {
		f.EmptyInSeconds = seconds(max(o.EmptyAt.Sub(o.At), time.Second))
		times = append(times, "empty in about "+inWords(*f.EmptyInSeconds))
	}
	f.Summary = strings.TrimSpace(cmp.Or(haltWords[halt], limitWords[o.Limit]) + " " + sentence(times))
	return f
}

func seconds(d time.Duration) *int { return new(int(max(d, 0).Round(time.Second) / time.Second)) }

func sentence(clauses []string) string {
	text := strings.Join(clauses, "; ")
	if text == "" {
		return ""
	}
	return strings.ToUpper(text[:1]) + text[1:] + "."
}

// inWords uses the largest unit of which there are at least two.
func inWords(seconds int) string {
	for _, unit := range [...]struct {
		seconds int
		name    string
	}{{86400, "days"}, {3600, "h"}, {60, "min"}} {
		if seconds >= 2*unit.seconds {
			return fmt.Sprintf("%.0f %s", math.Round(float64(seconds)/float64(unit.seconds)), unit.name)
		}
	}
	return fmt.Sprintf("%d s", seconds)
}
