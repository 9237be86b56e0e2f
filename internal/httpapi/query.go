package httpapi

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/ops/deadletter"
)

// query hands out a request's parameters, and remembers the first that is bad.
type query struct {
	unread url.Values
	err    error
}

func newQuery(r *http.Request) *query { return queryOf(url.ParseQuery(r.URL.RawQuery)) }

// Room for the ids of 10,000 letters, which is as many parameters as net/url takes.
const maxFormSize = 256 << 10

// newFormQuery also reads a form in the body, as `curl -d` sends it. Ignoring a filter there would act on too many letters.
func newFormQuery(w http.ResponseWriter, r *http.Request) *query {
	r.Body = http.MaxBytesReader(w, r.Body, maxFormSize)
	err := r.ParseForm()
	return queryOf(r.Form, err)
}

// queryOf accepts a hyphen in a name for an underscore, since the commands' flags have hyphens.
func queryOf(given url.Values, err error) *query {
	q := &query{url.Values{}, err}
	for name, values := range given {
		name = strings.ReplaceAll(name, "-", "_")
		q.unread[name] = append(q.unread[name], values...)
	}
	return q
}

// take refuses two different values, since ignoring one could turn a dry run into a real drop.
func (q *query) take(name string) (value string, given bool) {
	values := slices.Compact(q.unread[name])
	q.unread.Del(name)
	if len(values) == 0 {
		return "", false
	}
	if len(values) > 1 {
		q.refuse(fmt.Errorf("%s is given more than once, with different values", name))
	}
	return values[0], true
}

func (q *query) refuse(err error) { q.err = cmp.Or(q.err, err) }

func (q *query) number(name string, fallback, least, most int) int {
	text, given := q.take(name)
	if !given {
		return fallback
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < least || n > most {
		q.refuse(fmt.Errorf("%s must be a whole number from %d to %d", name, least, most))
	}
	return n
}

func (q *query) flag(name string) bool {
	text, given := q.take(name)
	set, err := strconv.ParseBool(cmp.Or(text, "true"))
	if err != nil {
		q.refuse(fmt.Errorf("%s must be true or false", name))
	}
	return given && set
}

// LeastRate is that of the slowest replay or retry, in messages a second.
const LeastRate = 0.01

func (q *query) rate() float64 {
	text, given := q.take("rate")
	perSecond, err := strconv.ParseFloat(text, 64)
	if given && (err != nil || !(perSecond >= LeastRate) || math.IsInf(perSecond, 0)) {
		q.refuse(fmt.Errorf("rate must be a number of messages a second, at least %g", LeastRate))
	}
	return perSecond
}

// letters reads which letters a request is about. Its limit is fallback unless one is given; 0 means no limit.
func (q *query) letters(queue *config.Queue, fallback, most int) deadletter.Request {
	filter, err := deadletter.ParseFilter(q.unread, time.Now())
	q.refuse(err)
	filter.Limit = q.number("limit", fallback, 1, most)
	look, _ := q.take("look")
	return deadletter.Request{Queue: queue, Filter: filter, Look: look}
}

func (q *query) page() deadletter.Page {
	page := deadletter.Page{Offset: q.number("offset", 0, 0, math.MaxInt32), WithIDs: q.flag("with_ids")}
	page.Around, _ = q.take("around")
	if text, given := q.take("after"); given {
		cursor, err := deadletter.ParseCursor(text)
		q.refuse(err)
		page.After = cursor
	}
	return page
}

// finish returns the first error. A parameter that nothing has taken is one too, since a misspelt
// filter would choose too many letters.
func (q *query) finish() error {
	if q.err != nil || len(q.unread) == 0 {
		return q.err
	}
	return fmt.Errorf("this route has no parameter %.40q", slices.Sorted(maps.Keys(q.unread))[0])
}
