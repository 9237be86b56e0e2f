package risk

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/rabbit/definitions"
	"amqp-supervisor/internal/rabbit/topology"
	"amqp-supervisor/test/expect"
)

// risksOf finds those of the first queue of a config. With no export, the config is all that is known.
func risksOf(t *testing.T, yaml, export string) []health.Risk {
	t.Helper()
	cfg, err := config.Parse([]byte("defaults: {retry: {delays: [30s]}, handler: {url: 'http://h'}}\n"+yaml), nil)
	expect.Equal(t, err, nil)
	var defs *definitions.Definitions
	if export != "" {
		parsed, err := definitions.ParseExport(strings.NewReader(`{"rabbit_version": "4.2.5", ` + export + `}`))
		expect.Equal(t, err, nil)
		defs, err = parsed.In("/")
		expect.Equal(t, err, nil)
	}
	var plans []*topology.Plan
	for i := range cfg.Queues {
		plans = append(plans, new(topology.For(&cfg.Queues[i], cfg.Exchanges)))
	}
	return Find(Evidence{
		Knowledge: topology.Knowledge{Plan: plans[0], Found: new(topology.Found), Definitions: defs}, Config: &cfg.Queues[0], VHost: "/",
		Routes: func() *definitions.Router { return topology.PlannedRoutes(defs, topology.Exchanges(cfg), plans) },
	}, time.Time{})
}

// estate has q, which is bound by order.*, the queue d, and a topic exchange x that takes some keys to d.
func estate(arguments, deadArguments string, keys ...string) string {
	bindings := []string{`{"source": "amq.topic", "destination": "q", "routing_key": "order.*"}`}
	for _, key := range keys {
		bindings = append(bindings, fmt.Sprintf(`{"source": "x", "destination": "d", "routing_key": %q}`, key))
	}
	return fmt.Sprintf(`"queues": [{"name": "q", "arguments": {%s}}, {"name": "d", "arguments": {%s}}],
		"exchanges": [{"name": "x", "type": "topic"}], "bindings": [%s]`, arguments, deadArguments, strings.Join(bindings, ","))
}

func TestArgumentsAndKeys(t *testing.T) {
	const (
		theirs    = "queues: [{name: q, declare: false}]"
		rejecting = "queues: [{name: q, declare: false, dead_letter: reject, dead_queue: d}]"
		ttl       = `"x-message-ttl": 5`
		toX       = `"x-dead-letter-exchange": "x"`
		ttlToX    = ttl + ", " + toX
		oursToX   = "queues: [{name: q, arguments: {x-message-ttl: 5, x-dead-letter-exchange: x}}"
		makesX    = "exchanges: [{name: x, type: direct}]\n"
	)
	for name, c := range map[string]struct {
		config, export string
		want, words    string // a ! marks a loss
	}{
		"a ttl":                     {theirs, estate(ttl, ""), "q!", "no dead-letter exchange"},
		"a length":                  {theirs, estate(`"x-max-length-bytes": 5`, ""), "q!", "anew without x-max-length-bytes"},
		"a length that refuses":     {theirs, estate(`"x-max-length": 5, "x-overflow": "reject-publish"`, ""), "", ""},
		"a name without x-":         {theirs, estate(`"message-ttl": 5`, ""), "", ""},
		"a missing exchange":        {theirs, estate(ttl+`, "x-dead-letter-exchange": "gone"`, ""), "q!", `"gone" does not exist`},
		"another key":               {theirs, estate(ttlToX, "", "bill.#", "q"), "q!", `every key of "order.*"`},
		"only some keys":            {theirs, estate(ttlToX, "", "order.placed", "q"), "q!", `every key of "order.*"`},
		"not a retry's key":         {theirs, estate(ttlToX, "", "order.#"), "q!", "back from a wait queue"},
		"and no wait queues":        {"queues: [{name: q, declare: false, retry: {mode: memory}}]", estate(ttlToX, "", "order.#"), "q", "replayed"},
		"all keys":                  {theirs, estate(ttlToX, "", "order.#", "q"), "", ""},
		"a fixed key":               {theirs, estate(ttlToX+`, "x-dead-letter-routing-key": "k"`, "", "k"), "", ""},
		"a fixed key, unbound":      {theirs, estate(ttlToX+`, "x-dead-letter-routing-key": "k"`, "", "order.#", "q"), "q!", `the key "k"`},
		"back to the queue":         {theirs, estate(ttl+`, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q"`, ""), "q!", "no other queue"},
		"a policy, another key":     {theirs, estate(toX, "", "k") + `, "policies": [{"pattern": "^q$", "definition": {"max-length": 5}}]`, "q!", "set_policy"},
		"a ttl on the dead queue":   {rejecting, estate(toX, ttl, "#"), "d!", "dead letters are dropped"},
		"a length on it":            {rejecting, estate(toX, `"x-max-length": 5`, "#"), "d!", "drops the oldest"},
		"a policy on it":            {rejecting, estate(toX, "", "#") + `, "policies": [{"pattern": "^d", "definition": {"expires": 5}}]`, "d!", `'supervisor-d' '^d$'`},
		"a dead queue that returns": {rejecting, estate(toX, ttl+`, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q"`, "#"), "", ""},
		"reject, another key":       {rejecting, estate(toX, "", "k"), "q", `go to "d" instead`},
		"reject, the first keys":    {rejecting, estate(toX, "", "order.*"), "", ""},
		"the config's own binding":  {oursToX + ", {name: e, bindings: [{exchange: x, routing_key: q}]}]", `"exchanges": [{"name": "x", "type": "direct"}]`, "", ""},
		"its own exchange too":      {makesX + oursToX + ", {name: e, bindings: [{exchange: x, routing_key: q}]}]", `"queues": []`, "", ""},
		"its binding, another key":  {makesX + oursToX + ", {name: e, bindings: [{exchange: x, routing_key: k}]}]", `"queues": []`, "q!", `the key "q"`},

		"alone: a ttl":              {"queues: [{name: q, arguments: {x-message-ttl: 5}}]", "", "q!", "write the queue's arguments without"},
		"alone: x-expires":          {"queues: [{name: q, arguments: {x-expires: 5, x-dead-letter-exchange: x}}]", "", "q!", "x-expires: 5"},
		"alone: a negative limit":   {"queues: [{name: q, type: quorum, arguments: {x-delivery-limit: -1}}]", "", "q", "RabbitMQ 3"},
		"alone: others' exchange":   {oursToX + "]", "", "", ""},
		"alone: our exchange":       {makesX + oursToX + "]", "", "q", "as far as the config shows"},
		"alone: reject":             {rejecting, "", "", ""},
		"alone: as import wrote it": {"queues: [{name: q, declare: false, dead_letter: reject, arguments: {x-message-ttl: 5}}]", "", "q", "unless a policy"},

		"a classic wait queue":   {theirs, `"queues": [{"name": "q.retry.30s"}]`, "q.retry.30s!", "delete_queue -p '/' --if-empty 'q.retry.30s'"},
		"one that was asked for": {"queues: [{name: q, retry: {queue_type: classic}}]", `"queues": [{"name": "q.retry.30s"}]`, "q.retry.30s", "remove retry.queue_type"},
	} {
		var got, lines []string
		for _, r := range risksOf(t, c.config, c.export) {
			got = append(got, r.Queue+map[bool]string{true: "!"}[r.Loses])
			lines = append(lines, r.Effect, r.Remedy)
		}
		text := strings.Join(lines, "\n")
		if strings.Join(got, " ") != c.want || !strings.Contains(text, c.words) {
			t.Errorf("%s: got %q, want %q with %q, in:\n%s", name, got, c.want, c.words, text)
		}
	}
}
