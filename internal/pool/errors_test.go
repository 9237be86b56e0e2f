package pool

import (
	"testing"

	"amqp-supervisor/test/expect"
)

func TestChannelLimitIsReadFromEachVersionsText(t *testing.T) {
	for text, want := range map[string][]string{
		"NOT_ALLOWED - number of channels opened for user 'app' has reached the maximum allowed user limit of (7)": {"for user", "7"},
		"NOT_ALLOWED - number of channels opened for user 'app' has reached the maximum allowed user limit of 7":   {"for user", "7"},
		"NOT_ALLOWED - number of channels opened on node 'rabbit@a' has reached the maximum allowed limit of (12)": {"on node", "12"},
		"NOT_ALLOWED - number of channels opened on node 'rabbit@a' has reached the maximum allowed limit of 12":   {"on node", "12"},
	} {
		named := channelLimitText.FindStringSubmatch(text)
		if named == nil {
			t.Fatalf("no limit is found in %q", text)
		}
		expect.Equal(t, named[1:], want)
	}
}
