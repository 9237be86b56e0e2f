package definitions

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"amqp-supervisor/test/expect"
)

// RabbitMQ 3.13 writes an operator policy's definition as a list of pairs.
const twoVHosts = `{"rabbit_version": "3.13.7",
"vhosts": [{"name": "/"}, {"name": "shop", "metadata": {"default_queue_type": "quorum"}}],
"parameters": [
  {"vhost": "shop", "component": "vhost-limits", "name": "limits", "value": {"max-queues": 7}},
  {"vhost": "shop", "component": "shovel", "name": "s", "value": 5},
  {"vhost": "shop", "component": "operator_policy", "name": "cap", "value": {"pattern": "^é", "definition": [["max-length", 3]]}}],
"policies": [{"vhost": "/", "name": "other", "pattern": "", "definition": {"max-length": 1}},
  {"vhost": "shop", "name": "odd", "pattern": "(", "definition": {}}],
"queues": [{"vhost": "shop", "name": "é", "arguments": {"x-queue-type": "quorum", "x-max-length": 9}}, {"vhost": "/", "name": "other"}],
"exchanges": [{"vhost": "shop", "name": "unbound"}], "bindings": [{"vhost": "shop", "source": "amq.topic"}]}`

func TestExportIsReadHoweverItWasSaved(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(twoVHosts)
	expect.Equal(t, err, nil)
	for _, text := range []string{
		twoVHosts, "\ufeff" + strings.ReplaceAll(twoVHosts, "\n", "\r\n"), utf16,
		strings.NewReplacer("3]", `"3"]`, "7}", "7e+00}", `"pattern": "^é"`, `"priority": "1", "pattern": "^é"`).Replace(twoVHosts),
	} {
		d, err := readVHost(text, "shop")
		if err != nil {
			t.Fatal(err)
		}
		q := d.Settings(d.Queues["é"], true)
		length, _ := q.Limit("max-length")
		expect.Equal(t, []int{len(d.Queues), d.MaxQueues, int(length)}, []int{1, 7, 3})
		expect.Equal(t, []string{d.DefaultType, q.Type, q.Policies[0].Name}, []string{Quorum, Quorum, "cap"})
		expect.Equal(t, []bool{d.Policies[0].Unreadable(), d.Router.HasExchange("amq.topic"), d.SurelyRoutes("unbound", "")}, []bool{true, true, false})
	}
}

func TestBadExportNamesTheCause(t *testing.T) {
	for text, cause := range map[string]string{
		"":                           "not the JSON",
		twoVHosts[:200]:              "not the JSON",
		"[]":                         "not the JSON",
		`{"name": "a package.json"}`: "neither queues nor policies",
		twoVHosts:                    `lacks the virtual host "mail"`,
		`{"queues": [], "original_vhost_name": "shop"}`:                                               `lacks the virtual host "mail"`,
		`{"queues": [], "parameters": [{"component": "operator_policy", "name": "cap", "value": 5}]}`: `operator_policy "cap"`,
	} {
		if _, err := readVHost(text, "mail"); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.40q: got %v, want %q", text, err, cause)
		}
	}
}

func readVHost(text, vhost string) (*Definitions, error) {
	e, err := ParseExport(strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	return e.In(vhost)
}
