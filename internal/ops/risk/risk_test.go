package risk

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/rabbit/definitions"
	"amqp-supervisor/internal/rabbit/topology"
	"amqp-supervisor/test/expect"
)

// evidence is for a queue q with one delay, under policies that are given as JSON.
func evidence(t *testing.T, keys, version string, policies ...string) Evidence {
	t.Helper()
	cfg, err := config.Parse([]byte("queues: [{name: q, retry: {delays: [30s]}, handler: {url: 'http://h'}, "+keys+"}]"), nil)
	expect.Equal(t, err, nil)
	defs := definitions.New("/")
	defs.Version = version
	for i, text := range policies {
		policy := definitions.Policy{Name: fmt.Sprint("p", i)}
		expect.Equal(t, json.Unmarshal([]byte(strings.TrimPrefix(text, "operator ")), &policy), nil)
		defs.AddPolicy(policy, strings.HasPrefix(text, "operator "))
	}
	known := topology.Knowledge{Plan: new(topology.For(&cfg.Queues[0], nil)), Found: new(topology.Found), Definitions: defs}
	routes := func() *definitions.Router { return topology.PlannedRoutes(defs, nil, nil) }
	return Evidence{Knowledge: known, Config: &cfg.Queues[0], VHost: "/", Routes: routes}
}

func all(definition string) string { return `{"pattern": "", "definition": {` + definition + `}}` }

func TestWhichQueuesAPolicyPutsAtRisk(t *testing.T) {
	const bounded = "type: quorum, arguments: {x-max-length: 9, x-overflow: reject-publish}"
	for name, c := range map[string]struct {
		keys, version string
		policies      []string
		want          string // a ! marks a loss
	}{
		"none":                       {"", "4", nil, ""},
		"expires":                    {"", "4", []string{all(`"expires": 1`)}, "q! q.retry.30s! q.dead!"},
		"expires, with lanes":        {"fair_by: routing_key", "4", []string{all(`"expires": 1`)}, "q! q.retry.30s! q.set-aside.1! q.dead!"},
		"a policy for one lane":      {"fair_by: routing_key", "4", []string{`{"pattern": "aside.3$", "definition": {"message-ttl": 1}}`}, "q.set-aside.3!"},
		"a length that lanes bypass": {bounded + ", fair_by: routing_key", "4", nil, "q"},
		"a short ttl":                {"", "4", []string{all(`"message-ttl": 1`)}, "q! q.dead! q.retry.30s"},
		"a ttl above the delay":      {"", "4", []string{all(`"message-ttl": 60000, "dead-letter-exchange": "x"`)}, "q.dead!"},
		"a length":                   {"", "4", []string{all(`"max-length": 5`)}, "q! q.retry.30s q.dead"},
		"drop-head beats quorum":     {bounded, "4", []string{all(`"overflow": "drop-head"`)}, "q! q! q.retry.30s!"},
		"but not classic":            {"type: classic", "4", []string{all(`"overflow": "drop-head", "max-length": 5`)}, "q! q.retry.30s! q.retry.30s q.dead"},
		"a delivery limit":           {"type: quorum", "4", []string{all(`"delivery-limit": 5`)}, "q.dead! q"},
		"no limit":                   {"type: quorum", "4", []string{all(`"delivery-limit": -1`)}, ""},
		"no limit, on version 3":     {"type: quorum", "3.13.7", []string{all(`"delivery-limit": -1`)}, "q! q.dead!"},
		"a short timeout":            {"", "4", []string{all(`"consumer-timeout": 1000`)}, "q"},
		"a key of another type":      {"type: classic", "4", []string{all(`"expires": 1, "delivery-limit": 5`)}, "q.retry.30s!"},
		"a key new to classic":       {"type: classic", "3.13.7", []string{all(`"expires": 1, "queue-leader-locator": "balanced"`)}, "q.retry.30s!"},
		"for one type":               {"", "4", []string{`{"pattern": "", "apply-to": "classic_queues", "definition": {"expires": 1}}`}, "q!"},
		"for exchanges":              {"", "4", []string{`{"pattern": "", "apply-to": "exchanges", "definition": {"expires": 1}}`}, ""},
		"a lookahead":                {"", "4", []string{`{"pattern": "^(?!q\\.)", "definition": {"expires": 1}}`}, "q!"},
		"only high priorities":       {"", "4", []string{`{"pattern": "high$", "definition": {"expires": 1}}`}, "q.retry.30s.high!"},
		"outranked":                  {"", "4", []string{all(`"expires": 1`), `{"pattern": "\\.", "priority": 1, "definition": {}}`}, "q!"},
		"an operator's on top":       {"", "4", []string{"operator " + all(`"expires": 1`), `{"pattern": "", "priority": 1, "definition": {}}`}, "q! q.retry.30s! q.dead!"},
		"a tie protects nothing":     {"", "4", []string{all(`"message-ttl": 60000`), all(`"dead-letter-exchange": "x"`)}, "q! q.dead!"},
		"nor does a tied refusal":    {"", "4", []string{all(`"max-length": 5`), all(`"overflow": "reject-publish"`)}, "q! q.retry.30s q.dead"},
		"a stream with no group yet": {"type: stream, paused: true", "4", []string{all(`"max-length-bytes": 5`)}, ""},
		"reject with no exchange":    {"dead_letter: reject", "4", nil, "q"},
	} {
		var got []string
		for _, r := range Find(evidence(t, c.keys, c.version, c.policies...), time.Time{}) {
			if got = append(got, r.Queue); r.Loses {
				got[len(got)-1] += "!"
			}
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestRemedyOutranksAllAndKeepsWhatIsHarmless(t *testing.T) {
	risks := Find(evidence(t, "side_prefix: \"it's+\"", "4", all(`"expires": 1, "federation-upstream": "u"`), `{"pattern": "^other", "priority": 7}`), time.Time{})
	expect.Equal(t, risks[0].Remedy, `rabbitmqctl set_policy -p '/' --priority 8 --apply-to queues 'supervisor-q' '^q$' '{"federation-upstream":"u"}'`)
	expect.Equal(t, risks[1].Remedy, `rabbitmqctl set_policy -p '/' --priority 8 --apply-to queues 'supervisor-q-retry-and-dead' `+
		`'^it'\''s\+\.(dead|retry\..+)$' '{"federation-upstream":"u","overflow":"reject-publish"}'`)
}

func TestOnePolicyOnManyQueuesHasFewCommands(t *testing.T) {
	risks := Find(evidence(t, "", "4", all(`"expires": 1`)), time.Time{})
	remedyFor := func(count int) string {
		var ofAll []health.Risk
		for i := range count {
			for _, r := range risks {
				r.Override.Pattern = strings.Replace(r.Override.Pattern, "q", fmt.Sprint("q", i), 1)
				ofAll = append(ofAll, r)
			}
		}
		remedies := RemediesByPolicy(ofAll)
		expect.Equal(t, len(remedies), 1)
		return remedies[0].Remedy
	}
	expect.Contains(t, remedyFor(2), `'^q0$|^q0\.(dead|retry\..+)$|^q1$|^q1\.(dead|retry\..+)$'`)

	names := map[string]bool{}
	for command := range strings.Lines(remedyFor(1000)) {
		expect.Equal(t, len(command) < longestPattern+200, true)
		names[regexp.MustCompile(`supervisor-\w+`).FindString(command)] = true
	}
	expect.Equal(t, len(names), 2)
}

func TestDeliveryLimitInForce(t *testing.T) {
	for want, e := range map[[2]int64]Evidence{
		{20, 20}:   evidence(t, "type: quorum", "4"),
		{-1, -1}:   evidence(t, "type: quorum", "3.13.7"),
		{5, 5}:     evidence(t, "type: quorum, arguments: {x-delivery-limit: -1}", "4", all(`"delivery-limit": 5`)),
		{100, 100}: evidence(t, "type: quorum", "4", all(`"delivery-limit": 500`), "operator "+all(`"delivery-limit": 100`)),
	} {
		traits := e.Traits(time.Time{})
		expect.Equal(t, [2]int64{traits.DeliveryLimit, traits.LowestDeliveryLimit}, want)
	}
	tied := evidence(t, "type: quorum", "4", all(`"delivery-limit": 500`), all(`"expires": 1`))
	expect.Equal(t, tied.Traits(time.Time{}).DeliveryLimit, 20)
}

func TestLanesAreNotUsedWhereAPolicyCouldDropFromThem(t *testing.T) {
	for definition, used := range map[string]bool{`"max-length": 5`: true, `"message-ttl": 1`: false, `"max-length": 5, "overflow": "drop-head"`: false} {
		traits := evidence(t, "fair_by: routing_key, type: quorum", "4", all(definition)).Traits(time.Time{})
		expect.Equal(t, traits.WhyNoLanes == "", used)
	}
}

func TestTheManualHasEveryKeyOfTheRules(t *testing.T) {
	page, err := os.ReadFile("../../../docs/reference/policies.md")
	expect.Equal(t, err, nil)
	for _, r := range rules {
		for key := range strings.FieldsSeq(r.keys) {
			if !strings.Contains(string(page), "`"+key) {
				t.Errorf("docs/reference/policies.md lacks %s", key)
			}
		}
	}
}
