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
	left url.Values
	err  error
}

// newQuery takes a hyphen in a name for an underscore, as the flags have it.
func newQuery(r *http.Request) *query {
	given, err := url.ParseQuery(r.URL.RawQuery)
	q := &query{url.Values{}, err}
	for name, values := range given {
		name = strings.ReplaceAll(name, "-", "_")
		q.left[name] = append(q.left[name], values...)
	}
	return q
}

func (q *query) take(name string) (value string, given bool) {
	defer q.left.Del(name)
	return q.left.Get(name), q.left.Has(name)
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

// LeastRate is that of the slowest replay, in letters a second.
const LeastRate = 0.01

func (q *query) rate() float64 {
	text, given := q.take("rate")
	perSecond, err := strconv.ParseFloat(text, 64)
	if given && (err != nil || !(perSecond >= LeastRate) || math.IsInf(perSecond, 0)) {
		q.refuse(fmt.Errorf("rate must be a number of letters a second, at least %g", LeastRate))
	}
	return perSecond
}

// letters reads which letters a request is about. Without a limit it takes fallback, where 0 is none.
func (q *query) letters(queue *config.Queue, fallback, most int) deadletter.Request {
	filter, err := deadletter.ParseFilter(q.left, time.Now())
	q.refuse(err)
	filter.Limit = q.number("limit", fallback, 1, most)
	look, _ := q.take("look")
	return deadletter.Request{Queue: queue, Filter: filter, Look: look}
}

// isValid answers 400 if it is not. An unknown parameter is refused, since a misspelt filter would choose too much.
func (q *query) isValid(w http.ResponseWriter) bool {
	if names := slices.Sorted(maps.Keys(q.left)); len(names) > 0 {
		q.refuse(fmt.Errorf("this route has no parameter %.40q", names[0]))
	}
	if q.err != nil {
		respond(w, http.StatusBadRequest, Problem{q.err.Error()})
	}
	return q.err == nil
}
