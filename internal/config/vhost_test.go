package config

import (
	"fmt"
	"strings"
	"testing"

	"amqp-supervisor/test/expect"
)

// queuesAt is a config whose URL has that path.
func queuesAt(path, queues string) string {
	return fmt.Sprintf("broker: {urls: ['amqp://h/%s']}\ndefaults: {handler: {url: 'http://h'}}\nqueues: [%s]\n", path, queues)
}

func idsOf(cfg *Config) (ids []string) {
	for i := range cfg.Queues {
		ids = append(ids, cfg.Queues[i].ID())
	}
	return ids
}

func TestIDNamesTheVHostOnlyOutsideThatOfTheURLs(t *testing.T) {
	const queues = "{name: a}, {name: b, vhost: /}, {name: c, vhost: shop/eu}"
	for path, want := range map[string][]string{
		"":          {"a", "b", "c@shop/eu"},
		"%2F":       {"a", "b", "c@shop/eu"},
		"shop%2Feu": {"a", "b@/", "c"},
		"other":     {"a", "b@/", "c@shop/eu"},
	} {
		expect.Equal(t, idsOf(parse(t, queuesAt(path, queues), nil)), want)
	}
}

func TestQualifyPutsAnotherNameInTheQueuesVHost(t *testing.T) {
	queues := parse(t, queuesAt("home", "{name: q}, {name: q, vhost: shop}"), nil).Queues
	expect.Equal(t, queues[0].Qualify("q.dead"), "q.dead")
	expect.Equal(t, queues[1].Qualify("q.dead"), "q.dead@shop")
}

func TestVHostsAreThoseWithQueuesInTheirFirstOrder(t *testing.T) {
	cfg := parse(t, queuesAt("home", "{name: a, vhost: z}, {name: b}, {name: c, vhost: z}, {name: d, vhost: home}"), nil)
	expect.Equal(t, cfg.VHosts(), []string{"z", "home"})
	expect.Equal(t, parse(t, queuesAt("home", "{name: a, vhost: z}"), nil).VHosts(), []string{"z"})
}

func idsIn(cfg *Config, vhost string) (ids []string) {
	for _, q := range cfg.QueuesByVHost()[vhost] {
		ids = append(ids, q.ID())
	}
	return ids
}

func TestQueuesAreGroupedByVHostInTheirOrder(t *testing.T) {
	cfg := parse(t, queuesAt("home", "{name: b, vhost: shop}, {name: a}, {name: c, vhost: shop}"), nil)
	expect.Equal(t, idsIn(cfg, "shop"), []string{"b@shop", "c@shop"})
	expect.Equal(t, idsIn(cfg, "home"), []string{"a"})
	expect.Equal(t, idsIn(cfg, "unused"), nil)
}

func TestRehomeMovesOnlyTheQueuesThatNameNoVHost(t *testing.T) {
	cfg := parse(t, queuesAt("new", "{name: a}, {name: b, vhost: new}, {name: c, vhost: old}"), nil)
	expect.Equal(t, cfg.Rehome("old"), nil)
	expect.Equal(t, idsIn(cfg, "old"), []string{"a", "c"})
	expect.Equal(t, idsIn(cfg, "new"), []string{"b@new"})

	expect.Equal(t, cfg.Rehome("new"), nil)
	expect.Equal(t, idsIn(cfg, "new"), []string{"a", "b"})
	expect.Equal(t, idsIn(cfg, "old"), []string{"c@old"})
}

func TestRehomeRefusesQueuesThatWouldBecomeOne(t *testing.T) {
	err := parse(t, queuesAt("new", "{name: q}, {name: q, vhost: old}"), nil).Rehome("old")
	if !strings.Contains(fmt.Sprint(err), `"q" is a duplicate of queues[0]`) {
		t.Errorf("got %v", err)
	}
}

func TestNamesClashOnlyWithinAVHostOrAsIDs(t *testing.T) {
	for queues, want := range map[string]string{
		"{name: q}, {name: q, vhost: a}, {name: q, vhost: b}":            "",
		"{name: q}, {name: q, vhost: home}":                              `"q" is a duplicate of queues[0]`,
		"{name: q, vhost: a}, {name: q, vhost: a}":                       `"q@a" is a duplicate of queues[0]`,
		"{name: q@a}, {name: q, vhost: a}":                               `would be "q@a" in commands and metrics`,
		"{name: q@a, vhost: b}, {name: q, vhost: a@b}":                   `would be "q@a@b" in commands and metrics`,
		"{name: q}, {name: r, vhost: a, side_prefix: q}":                 "",
		"{name: q, vhost: a}, {name: r, vhost: a, side_prefix: q}":       "belongs to queues[0] already",
		"{name: q}, {name: q.dead, vhost: a}":                            "",
		"{name: q, vhost: a}, {name: q.dead, vhost: a}":                  `"q.dead" is consumed as queues[1]`,
		`{name: q, vhost: "a\tb"}`:                                       "has a control character",
		"{name: q, vhost: " + strings.Repeat("v", MaxNameLength+1) + "}": "AMQP allows 255",
	} {
		_, err := Parse([]byte(queuesAt("home", queues)), nil)
		if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s\ngot  %v\nwant %s", queues, err, want)
		}
	}
}
