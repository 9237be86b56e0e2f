package deadletter

import (
	"fmt"
	"strings"
	"testing"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/rabbit/stored"
	"amqp-supervisor/test/expect"
)

func TestACauseLeavesOutWhatVaries(t *testing.T) {
	for written, want := range map[string]string{
		"handler answers 500 Internal Server Error":                    "handler answers 500 Internal Server Error",
		"read tcp 10.0.0.7:51234->10.0.3.1:80: connection reset":       "read tcp *->*: connection reset",
		"dial tcp [2001:db8::1]:443: refused":                          "dial tcp *: refused",
		`no account for "a.b+c@example.org"`:                           `no account for "*"`,
		"no answer within 1m30s, 3 times.":                             "no answer within *, * times.",
		"order 7c9e6679-7425-40de-944b-e07fc1f90ae7 has 500 positions": "order * has 500 positions",
	} {
		expect.Equal(t, causeOf(letter{Letter: &stored.Letter{Failure: message.Failure{Status: 500, Error: written}}}).Error, want)
	}
}

func TestAnswersThatWereCutAtDifferentPointsHaveOneCause(t *testing.T) {
	known := causes{}
	of := func(order int) *Cause {
		answer := fmt.Sprintf("order %d: %s", order, strings.Repeat("and so on ", 30))
		return known.of(letter{Letter: &stored.Letter{Failure: message.Failure{Error: "handler answers 500: " + answer[:200]}}})
	}
	expect.Equal(t, of(7), of(7_000_000))
}
