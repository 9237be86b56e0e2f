// Package moment reads a time that a person has typed.
package moment

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// ErrNotATime is for a text that is no time at all. The caller knows what else it might have been.
var ErrNotATime = errors.New("is not a time")

var (
	clocks = []string{"2006-01-02T15:04:05", "2006-01-02 15:04:05", "2006-01-02T15:04", "2006-01-02 15:04"}
	// No other zone goes by its name, since names such as CST and IST stand for several.
	zones = []string{"Z07:00", "Z0700", "Z07", " Z07:00", " Z0700", " Z07", " UTC"}
)

// Parse reads RFC 3339, and the ways in which logs and databases write the same. It refuses a time
// without a zone, since the writer's may not be this machine's. An error reads on from the text.
func Parse(text string) (time.Time, error) {
	text = strings.ToUpper(text)
	for _, clock := range clocks {
		for _, zone := range zones {
			if at, err := time.Parse(clock+zone, text); err == nil {
				return at, nil
			}
		}
	}
	for _, layout := range append([]string{time.DateOnly}, clocks...) {
		if at, err := time.Parse(layout, text); err == nil {
			return time.Time{}, fmt.Errorf("has no time zone; write %s for UTC, or put yours in place of the Z, such as +02:00", at.Format(time.RFC3339))
		}
	}
	return time.Time{}, ErrNotATime
}
