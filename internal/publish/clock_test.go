package publish

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"amqp-supervisor/test/expect"
)

func TestDelayIsByTheCallersClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, lead := range []time.Duration{-time.Hour, 0, time.Hour} {
			itsNow := time.Now().Add(lead).UTC()
			for _, value := range []string{itsNow.Add(time.Minute).Format(time.RFC3339), "1m"} {
				due, err := parseDue(http.Header{"X-Amqp-Delay": {value}, "Date": {itsNow.Format(http.TimeFormat)}}, 2*time.Minute)
				expect.Equal(t, err, nil)
				expect.Equal(t, time.Until(due), time.Minute)
			}
		}
	})
}
