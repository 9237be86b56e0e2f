package risk

import (
	"regexp"
	"strings"
	"testing"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/rabbit/topology"
	"amqp-supervisor/test/expect"
)

func delayEvidence(t *testing.T, policies ...string) Evidence {
	t.Helper()
	e := evidence(t, "", "4", policies...)
	e.Config = (&config.PublishTarget{Name: "t"}).DueQueue()
	e.Plan = new(topology.ForDelays(e.Config))
	return e
}

func TestWhichQueuesOfDelayedMessagesAPolicyPutsAtRisk(t *testing.T) {
	// A ! marks a loss.
	for policy, want := range map[string]string{
		all(`"federation-upstream": "u"`):                     "",
		all(`"expires": 1`):                                   "due! .dead! .wait.720h!",
		all(`"message-ttl": 60000`):                           "due! .dead! .wait.720h",
		all(`"max-length": 5`):                                "due .dead .wait.720h",
		all(`"max-length": 5, "overflow": "drop-head"`):       "due! .dead! .wait.720h!",
		all(`"delivery-limit": 5`):                            "due! .dead!",
		`{"pattern": "\\.1h$", "definition": {"expires": 1}}`: ".wait.1h!",
	} {
		var got []string
		for _, r := range FindForDelays(delayEvidence(t, policy)) {
			name := strings.TrimPrefix(r.Queue, "delayed.t")
			if name == "" {
				name = "due"
			}
			if r.Loses {
				name += "!"
			}
			got = append(got, name)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %q, want %q", policy, got, want)
		}
	}
}

func TestOneRemedyCoversAllQueuesOfDelayedMessages(t *testing.T) {
	e := delayEvidence(t, all(`"expires": 1`))
	for _, r := range FindForDelays(e) {
		covered := regexp.MustCompile(r.Override.Pattern)
		for _, q := range append(e.Plan.SideQueues(), e.Plan.Queue) {
			expect.Equal(t, covered.MatchString(q.Name), true)
		}
		expect.Equal(t, covered.MatchString("delayed.t2"), false)
	}
}
