package definitions

import (
	"strconv"
	"strings"
	"testing"

	"amqp-supervisor/test/expect"
)

const routes = `{
"queues": [{"name": "q"}, {"name": "rest"}],
"policies": [
  {"name": "a", "pattern": "^(by-policy|tied)$", "definition": {"alternate-exchange": "all"}},
  {"name": "b", "pattern": "^tied$", "definition": {}}],
"exchanges": [
  {"name": "direct", "type": "direct"}, {"name": "topic", "type": "topic"}, {"name": "all", "type": "fanout"},
  {"name": "empty", "type": "fanout"}, {"name": "chain", "type": "topic"}, {"name": "stale", "type": "fanout"},
  {"name": "headers", "type": "headers"}, {"name": "ring", "type": "fanout"},
  {"name": "by-policy", "type": "direct"}, {"name": "tied", "type": "direct"},
  {"name": "spare", "type": "headers", "arguments": {"alternate-exchange": "all"}},
  {"name": "leaky", "type": "direct", "arguments": {"alternate-exchange": "all"}}],
"bindings": [
  {"source": "direct", "destination": "q", "routing_key": "a.*"},
  {"source": "topic", "destination": "q", "routing_key": "a.*"},
  {"source": "all", "destination": "rest"},
  {"source": "stale", "destination": "gone"},
  {"source": "chain", "destination": "topic", "destination_type": "exchange", "routing_key": "*.b"},
  {"source": "ring", "destination": "ring", "destination_type": "exchange"},
  {"source": "headers", "destination": "q", "arguments": {"tier": "gold"}},
  {"source": "spare", "destination": "q", "arguments": {"tier": "gold"}},
  {"source": "leaky", "destination": "empty", "destination_type": "exchange", "routing_key": "lost"}]}`

func TestSurelyRoutes(t *testing.T) {
	export, err := ParseExport(strings.NewReader(routes))
	expect.Equal(t, err, nil)
	d, err := export.In("/")
	expect.Equal(t, err, nil)
	for _, c := range []struct {
		exchange, key string
		want          bool
	}{
		{"", "q", true}, {"", "gone", false}, {"missing", "q", false},
		{"direct", "a.*", true}, {"direct", "a.b", false}, {"topic", "a.b", true}, {"topic", "#", false},
		{"all", "", true}, {"empty", "", false}, {"stale", "", false}, {"ring", "", false},
		{"chain", "a.b", true}, {"chain", "a.c", false}, {"chain", "c.b", false},
		{"headers", "", false}, {"spare", "", true}, {"leaky", "other", true}, {"leaky", "lost", false},
		{"by-policy", "k", true}, {"tied", "k", false},
	} {
		if got := d.SurelyRoutes(c.exchange, c.key); got != c.want {
			t.Errorf("exchange %q, key %q: got %t", c.exchange, c.key, got)
		}
	}
}

func TestNothingSurelyRoutesWhereRoutesAreUnknown(t *testing.T) {
	unread := New("/")
	unread.AddQueue(Queue{Name: "q"})
	expect.Equal(t, unread.SurelyRoutes("", "q"), false)
	expect.Equal(t, (*Definitions)(nil).SurelyRoutes("", "q"), false)
}

func TestWhichKeysABindingTakes(t *testing.T) {
	for _, c := range []struct {
		bound, sent string
		want        Certainty
	}{
		{"#", "", Surely}, {"#", "a.#", Surely}, {"a.#", "a", Surely}, {"*.b", "*.b", Surely}, {"#.b", "#.a.b", Surely},
		{"a.*", "a.#", Maybe}, {"a.b", "*.b", Maybe}, {"a.#", "#.b", Maybe}, {"", "#", Maybe},
		{"a.*", "a", Never}, {"a.#", "b.#", Never}, {"*", "", Never},
		{strings.Repeat("#.", 60) + "b", strings.Repeat("#.", 60) + "a", Never},
	} {
		if got := Pattern(c.bound).takes(Pattern(c.sent)); got != c.want {
			t.Errorf("%q takes %q: got %d, want %d", c.bound, c.sent, got, c.want)
		}
	}
	expect.Equal(t, Exactly("#").takes(Exactly("a")), Never)
}

func TestOneKeyIsTriedOnlyAgainstItsOwnBindingsAndThePatterns(t *testing.T) {
	bindings := []binding{{keys: Pattern("#")}}
	for i := range 1000 {
		bindings = append(bindings, binding{keys: Exactly("k." + strconv.Itoa(i))})
	}
	e := newExchange("topic", "", bindings)
	expect.Equal(t, e.candidates(Exactly("k.7")), []binding{{keys: Exactly("k.7")}, {keys: Pattern("#")}})
	expect.Equal(t, len(e.candidates(Pattern("k.*"))), len(bindings))
}
