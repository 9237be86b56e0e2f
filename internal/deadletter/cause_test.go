package deadletter

import (
	"testing"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/test/expect"
)

func TestACauseLeavesOutWhatVaries(t *testing.T) {
	for written, want := range map[string]string{
		"handler answers 500 Internal Server Error":                    "handler answers 500 Internal Server Error",
		"read tcp 10.0.0.7:51234->10.0.3.1:80: connection reset":       "read tcp *->*: connection reset",
		"dial tcp [2001:db8::1]:443: refused":                          "dial tcp *: refused",
		"no answer within 1m30s, 3 times.":                             "no answer within *, * times.",
		"order 7c9e6679-7425-40de-944b-e07fc1f90ae7 has 500 positions": "order * has 500 positions",
	} {
		expect.Equal(t, causeOf(letter{Letter: &message.Letter{Failure: message.Failure{Status: 500, Error: written}}}).Error, want)
	}
}
