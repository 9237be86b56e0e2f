package selector

import (
	"math/rand/v2"
	"strings"
	"testing"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/message"
)

func TestFilter(t *testing.T) {
	const gold = `filter: {routing_key: "order.*", "body:tier": [gold, 1, true]}`
	for _, c := range []struct {
		keys, routingKey, body string
		want                   Verdict
	}{
		{"", "any", "text", Wanted},
		{gold, "order.paid", `{"tier": "gold"}` + "\n", Wanted},
		{gold, "order.paid", `{"tier": 1}`, Wanted},
		{gold, "order.paid", `{"tier": true}`, Wanted},
		{gold, "order.paid", `{"tier": "Gold"}`, Unwanted},
		{gold, "order.paid", `[]`, Unwanted},
		{gold, "order.paid", `5`, Unwanted},
		{gold, "order.paid.late", `{"tier": "gold"}`, Unwanted},
		{gold, "mail", "text", Unwanted},
		{gold, "q", `{"tier": "gold"}`, Wanted},
		{gold, "q", `{"tier": "tin"}`, Unwanted},
		{gold, "order.paid", "text", NotJSON},
		{gold, "order.paid", "", NotJSON},
		{gold, "order.paid", `{"tier": "gold", "cut`, NotJSON},
		{gold, "order.paid", `{"tier": "tin"} {}`, NotJSON},
		{`filter: {"header:region": eu}`, "", "text", Wanted},
		{`filter: {"header:region": "e*"}`, "", "", Unwanted},
		{`filter: {"header:absent": eu}`, "", "", Unwanted},
		{`filter: {"header:absent": [eu, ""]}`, "", "", Wanted},
		{`filter: {routing_key: "*"}`, "", "", Unwanted},
		{`filter: {routing_key: [a, "#"]}`, "", "", Wanted},
	} {
		cfg, err := config.Parse([]byte("queues: [{name: q, handler: {url: 'http://app'}, "+c.keys+"}]"), nil)
		if err != nil {
			t.Fatal(err)
		}
		q := &cfg.Queues[0]
		m := &message.Message{Queue: "q", RoutingKey: c.routingKey, Headers: message.Headers{"region": "eu"}, Body: []byte(c.body)}
		ReadBody(q, m, m.OpenBody)
		if got := Filter(q, m, m.OpenBody); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func matchesByDefinition(pattern, key []string) bool {
	switch {
	case len(pattern) == 0:
		return len(key) == 0
	case pattern[0] == "#":
		return matchesByDefinition(pattern[1:], key) || len(key) > 0 && matchesByDefinition(pattern, key[1:])
	default:
		return len(key) > 0 && (pattern[0] == "*" || pattern[0] == key[0]) && matchesByDefinition(pattern[1:], key[1:])
	}
}

func TestTopicPatternsMatchAsTheyAreDefined(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	draw := func() (drawn []string) {
		for range random.IntN(6) {
			drawn = append(drawn, []string{"a", "b", "", "*", "#"}[random.IntN(5)])
		}
		return drawn
	}
	for range 20_000 {
		pattern, key := draw(), draw()
		if got := matchesTopic(pattern, key); got != matchesByDefinition(pattern, key) {
			t.Fatalf("%q on %q: got %t", strings.Join(pattern, "."), strings.Join(key, "."), got)
		}
	}
}
