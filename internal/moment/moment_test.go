package moment

import (
	"fmt"
	"testing"
	"time"

	"amqp-supervisor/test/expect"
)

func TestATimeWithAZoneIsReadHoweverItIsWritten(t *testing.T) {
	for _, text := range []string{
		"2026-01-26T08:30:00Z", "2026-01-26 08:30:00Z", "2026-01-26t08:30:00z", "2026-01-26T08:30Z", "2026-01-26T08:30:00.000Z",
		"2026-01-26 08:30 UTC", "2026-01-26T10:30:00+02:00", "2026-01-26T08:30:00+0000", "2026-01-26 09:30:00+01",
		"2026-01-26 03:30:00 -0500", "2026-01-26 14:00 +05:30",
	} {
		t.Run(text, func(t *testing.T) {
			at, err := Parse(text)
			expect.Equal(t, err, nil)
			expect.Equal(t, at.UTC().Format(time.RFC3339Nano), "2026-01-26T08:30:00Z")
		})
	}
}

func TestAZoneIsNeverGuessed(t *testing.T) {
	for text, want := range map[string]string{
		"2026-01-26":           "has no time zone; write 2026-01-26T00:00:00Z for UTC",
		"2026-01-26 08:30":     "has no time zone; write 2026-01-26T08:30:00Z for UTC",
		"2026-01-26T08:30:15":  "has no time zone; write 2026-01-26T08:30:15Z for UTC",
		"2026-01-26 08:30 CST": "is not a time",
		"2026-02-30T08:30:00Z": "is not a time",
		"01/02/2026":           "is not a time",
		"":                     "is not a time",
	} {
		_, err := Parse(text)
		expect.Contains(t, fmt.Sprint(err), want)
	}
}
