package deadletter

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"amqp-supervisor/internal/moment"
)

// Criterion is one way to choose letters. Its name is the route's parameter and, with hyphens, the command's flag.
type Criterion struct {
	Name, Usage string
	// compile turns the values into a test, or says why it cannot. It is nil for the cause, which an index applies.
	compile func(values []string, now time.Time) (test, error)
}

type test func(l letter, idFrom string) bool

const byCause = "cause"

// Criteria lists them all. A letter must pass each that is given, and each value of it, but for the ids.
var Criteria = []Criterion{
	{"id", "the letter's or its message's `ID`; repeat it for several", func(ids []string, _ time.Time) (test, error) {
		wanted := map[string]bool{}
		for _, id := range ids {
			wanted[id] = true
		}
		return func(l letter, idFrom string) bool {
			return wanted[l.ID] || wanted[l.PublishersID(idFrom)] || wanted[l.MadeUpID]
		}, nil
	}},
	{byCause, "a cause's `ID`, from dead summary", nil},
	{"status", "the last HTTP `STATUS`; 0 for no answer", each(func(value string, _ time.Time) (test, error) {
		status, err := strconv.Atoi(value)
		if err != nil || status < 0 || status > 999 {
			return nil, errors.New("is not an HTTP status; write one such as 422, or 0 for no answer")
		}
		return func(l letter, _ string) bool { return l.Failure.Status == status }, nil
	})},
	{"error", "`TEXT` in the error, in upper or lower case", each(errorContains)},
	{"routing_key", "the routing `KEY` that it was published with", each(func(key string, _ time.Time) (test, error) {
		return func(l letter, _ string) bool { return l.RoutingKey == key }, nil
	})},
	{"header", "a header and its value, as `K=V`; repeat it for several", each(func(pair string, _ time.Time) (test, error) {
		name, value, found := strings.Cut(pair, "=")
		if !found || name == "" {
			return nil, errors.New("is not a header and its value; write K=V")
		}
		return func(l letter, _ string) bool {
			_, has := l.Headers[name]
			return has && l.Headers.Text(name) == value
		}, nil
	})},
	{"contains", "`TEXT` in the body", each(func(text string, _ time.Time) (test, error) {
		part := []byte(text)
		return func(l letter, _ string) bool { return bytes.Contains(l.Body, part) }, nil
	})},
	{"search", "`TEXT` in an id, the routing key, the error, a header's value or the body, in upper or lower case", each(anyFieldContains)},
	{"since", "failed at or after `TIME`: RFC 3339, a date in UTC, or an age such as 2h", each(func(value string, now time.Time) (test, error) {
		since, _, err := parseTime(value, now)
		return func(l letter, _ string) bool { return l.Failure.At.Unix() >= since.Unix() }, err
	})},
	{"until", "failed at or before `TIME`", each(func(value string, now time.Time) (test, error) {
		_, until, err := parseTime(value, now)
		return func(l letter, _ string) bool { return !l.Failure.At.IsZero() && !l.Failure.At.After(until) }, err
	})},
}

// errorContains also takes a part of the error as a summary shows it, with blanks.
func errorContains(text string, _ time.Time) (test, error) {
	text = strings.ToLower(text)
	hasBlank := strings.Contains(text, blank)
	return func(l letter, _ string) bool {
		return containsLower(l.Failure.Error, text) || hasBlank && containsLower(causeOf(l).Error, text)
	}, nil
}

func anyFieldContains(text string, _ time.Time) (test, error) {
	text = strings.ToLower(text)
	return func(l letter, _ string) bool {
		for _, field := range [...]string{l.ID, l.MessageID, l.MadeUpID, l.CorrelationID, l.RoutingKey, l.Failure.Error} {
			if containsLower(field, text) {
				return true
			}
		}
		for name := range l.Headers {
			if containsLower(l.Headers.Text(name), text) {
				return true
			}
		}
		return bodyContainsLower(l.Body, text)
	}, nil
}

// containsLower reports whether s, in lower case, contains text.
func containsLower(s, text string) bool { return strings.Contains(strings.ToLower(s), text) }

// bodyContainsLower is containsLower for a body, which it converts in parts so as not to copy all of it.
func bodyContainsLower(body []byte, text string) bool {
	// The parts overlap by the longest possible match. A character can take more bytes in upper case than in lower.
	overlap := utf8.UTFMax * len(text)
	for start := 0; start < len(body); start += bodyPartSize {
		part := body[start:min(start+bodyPartSize+overlap, len(body))]
		if bytes.Contains(bytes.ToLower(part), []byte(text)) {
			return true
		}
	}
	return false
}

// each makes a criterion of which every value must match.
func each(compile func(value string, now time.Time) (test, error)) func([]string, time.Time) (test, error) {
	return func(values []string, now time.Time) (test, error) {
		var tests []test
		for _, value := range values {
			t, err := compile(value, now)
			if err != nil {
				return nil, fmt.Errorf("%q %w", value, err)
			}
			tests = append(tests, t)
		}
		return allOf(tests), nil
	}
}

func allOf(tests []test) test {
	return func(l letter, idFrom string) bool {
		return !slices.ContainsFunc(tests, func(t test) bool { return !t(l, idFrom) })
	}
}

// parseTime gives the first and last moment that a value names, which differ for a date.
func parseTime(value string, now time.Time) (first, last time.Time, _ error) {
	if age, err := time.ParseDuration(value); err == nil && age >= 0 {
		return now.Add(-age), now.Add(-age), nil
	}
	if day, err := time.Parse(time.DateOnly, value); err == nil {
		return day, day.AddDate(0, 0, 1).Add(-time.Second), nil
	}
	at, err := moment.Parse(value)
	if errors.Is(err, moment.ErrNotATime) {
		err = errors.New("is not a time; write 2026-01-05T10:00:00Z, 2026-01-05 for that day in UTC, or an age such as 90m")
	}
	return at, at, err
}

// Filter chooses letters. The zero value chooses all.
type Filter struct {
	Limit int // if above 0, only so many of the oldest

	given url.Values
	tests []test
}

// ParseFilter takes the criteria out of values, and leaves the other parameters.
func ParseFilter(values url.Values, now time.Time) (Filter, error) {
	f := Filter{given: url.Values{}}
	for _, c := range Criteria {
		given := values[c.Name]
		if len(given) == 0 {
			continue
		}
		// An unset variable in a script must not widen a drop to everything.
		if slices.Contains(given, "") && c.Name != "routing_key" {
			return f, fmt.Errorf("%s is empty; give it a value, or leave it out", c.Name)
		}
		f.given[c.Name] = given
		delete(values, c.Name)
		if c.compile != nil {
			t, err := c.compile(given, now)
			if err != nil {
				return f, fmt.Errorf("%s: %w", c.Name, err)
			}
			f.tests = append(f.tests, t)
		}
	}
	return f, nil
}

// ChoosesAll reports whether the filter leaves out no letter.
func (f Filter) ChoosesAll() bool { return len(f.given) == 0 && f.Limit == 0 }

// String gives the filter as a query, for the log.
func (f Filter) String() string {
	if f.ChoosesAll() {
		return "all"
	}
	values := url.Values{}
	maps.Copy(values, f.given)
	if f.Limit > 0 {
		values.Set("limit", strconv.Itoa(f.Limit))
	}
	return values.Encode()
}

// scope is the same for filters that one index serves: those that differ only in cause and limit.
func (f Filter) scope() string {
	values := maps.Clone(f.given)
	delete(values, byCause)
	return values.Encode()
}

func (f Filter) inScope(l letter, idFrom string) bool { return allOf(f.tests)(l, idFrom) }

func (f Filter) namesCauses() bool { return len(f.given[byCause]) > 0 }

func (f Filter) admits(c *Cause) bool {
	return !f.namesCauses() || slices.Contains(f.given[byCause], c.ID)
}
