package delay

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"time"

	"amqp-supervisor/internal/moment"
)

// Header is the request header that asks for a delay.
const Header = "X-Amqp-Delay"

// ParseDue reads the value of Header. A time that has passed is no error, since the caller's clock
// may be behind, or it may be repeating a request.
func ParseDue(value string, now time.Time, longest time.Duration) (time.Time, error) {
	due, err := moment.Parse(value)
	if errors.Is(err, moment.ErrNotATime) {
		delay, err := time.ParseDuration(value)
		if err != nil || delay < 0 {
			return time.Time{}, errors.New(Header + " must be a duration such as 90s or 72h, or a time such as 2030-01-31T09:00:00Z")
		}
		due = now.Add(delay)
	} else if err != nil {
		return time.Time{}, fmt.Errorf("%s %w", Header, err)
	}
	if due.After(now.Add(longest)) {
		return time.Time{}, fmt.Errorf("%s is beyond this target's max_delay of %s", Header, longest)
	}
	return due, nil
}

// A Date has whole seconds, and a request takes a while to arrive.
const clockTolerance = 2 * time.Second

// ClockLead is how far a caller's clock is ahead of ours, as far as the Date of its request shows.
func ClockLead(date string, now time.Time) time.Duration {
	its, err := http.ParseTime(date)
	lead := its.Sub(now)
	// Past some 290 years a Duration cannot hold it.
	if err != nil || lead.Abs() <= clockTolerance || lead.Abs() == math.MaxInt64 {
		return 0
	}
	return lead
}
