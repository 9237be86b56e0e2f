package health

import (
	"testing"
	"time"

	"amqp-supervisor/internal/config"
)

func TestJudgeReleaser(t *testing.T) {
	now := time.Unix(1e9, 0)
	cfg := config.Health{ProbeInterval: 2 * time.Second, StallAfter: 10 * time.Second, FailAfter: time.Minute}
	since := func(ago time.Duration) Condition { return Condition{Since: now.Add(-ago)} }
	for name, c := range map[string]struct {
		facts  ReleaserFacts
		state  State
		status Status
	}{
		"at work":                  {ReleaserFacts{Beat: now, Blocked: since(time.Second), Starved: since(time.Second)}, Idle, OK},
		"a long outage":            {ReleaserFacts{Connecting: since(time.Hour)}, Connecting, Degraded},
		"refused":                  {ReleaserFacts{Refused: since(time.Hour)}, Refused, Degraded},
		"an alarm":                 {ReleaserFacts{Beat: now, Blocked: since(time.Hour)}, Blocked, Degraded},
		"a full dead queue":        {ReleaserFacts{Beat: now, DeadRefused: since(0)}, Blocked, Degraded},
		"no deliveries":            {ReleaserFacts{Beat: now, Starved: since(10 * time.Second)}, Stalled, Degraded},
		"none in spite of repairs": {ReleaserFacts{Beat: now, Starved: since(time.Minute)}, Stalled, Failed},
		"a stuck loop":             {ReleaserFacts{Beat: now.Add(-time.Hour)}, Stalled, Failed},
	} {
		if got := JudgeReleaser(now, cfg, c.facts); got.State != c.state || got.Status != c.status {
			t.Errorf("%s: got %s and %s", name, got.State, got.Status)
		}
	}
}
