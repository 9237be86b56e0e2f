package delay

import (
	"testing"
	"time"

	"amqp-supervisor/test/expect"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func TestParseDue(t *testing.T) {
	for value, want := range map[string]time.Duration{
		"1s": time.Second, "1h30m": 90 * time.Minute, "72h": 72 * time.Hour, "0s": 0, "2030-01-01 13:00:00Z": time.Hour,
		"2030-01-01T12:00:01.5Z": 1500 * time.Millisecond, "2030-01-01T15:00:00+02:00": time.Hour, "2030-01-01T11:00:00Z": -time.Hour,
	} {
		due, err := ParseDue(value, noon, 72*time.Hour)
		expect.Equal(t, err, nil)
		expect.Equal(t, due.Sub(noon), want)
	}
	for value, want := range map[string]string{
		"": "must be", "30": "must be", "3d": "must be", "-1s": "must be", "2030-01-02": "no time zone", "2030-01-01T13:00:00": "no time zone",
		"9999999999h": "must be", "72h1ms": "max_delay of 72h", "9999-01-01T00:00:00Z": "max_delay of 72h",
	} {
		_, err := ParseDue(value, noon, 72*time.Hour)
		if err == nil {
			t.Fatalf("%q was accepted", value)
		}
		expect.Contains(t, err.Error(), want)
	}
}

func FuzzParseDue(f *testing.F) {
	for _, seed := range []string{"1s", "2562047h", "-0s", "2030-01-01T15:00:00+02:00", "0000-01-01T00:00:00Z"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		due, err := ParseDue(value, noon, time.Hour)
		if err == nil && due.Sub(noon) > time.Hour {
			t.Errorf("%q is due at %s, beyond the limit", value, due)
		}
	})
}
