package adopt

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/rabbit/definitions"
	"amqp-supervisor/test/expect"
)

func write(export, vhost string) (Result, error) {
	parsed, err := definitions.ParseExport(strings.NewReader(export))
	if err != nil {
		return Result{}, err
	}
	return Write(parsed, Options{Handler: "http://app/{routing_key}", VHost: vhost})
}

// adopted loads what is written, and holds every queue to the promise of disturbing nothing.
func adopted(t *testing.T, export, vhost string) (queues []config.Queue, yaml string) {
	t.Helper()
	result, err := write(export, vhost)
	if err != nil {
		t.Fatal(err)
	}
	cfg, err := config.Parse(result.YAML, nil)
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, result.YAML)
	}
	for _, q := range cfg.Queues {
		expect.Equal(t, []bool{q.Declare, q.Paused}, []bool{false, true})
	}
	return cfg.Queues, string(result.YAML)
}

func describe(queues []config.Queue, one func(*config.Queue) string) string {
	var all []string
	for i := range queues {
		all = append(all, one(&queues[i]))
	}
	return strings.Join(all, ", ")
}

func requireWords(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is missing from:\n%s", word, text)
		}
	}
}

// The files are of one broker, from rabbitmqctl and the management API. Its virtual host late got
// quorum for a default between its two queues. RabbitMQ 3 exports the older with no argument for its
// type, so a broker that loads such a file makes it quorum.
func TestRealExports(t *testing.T) {
	const shop = "audit@shop stream false audit.dead, orders@shop quorum true rejects"
	const whole = "mail classic false mail.dead, transient classic false transient.dead, " +
		"after@late quorum false after.dead, before@late classic false before.dead, " + shop
	reloaded := strings.Replace(whole, "before@late classic", "before@late quorum", 1)
	for _, c := range []struct{ file, vhost, want string }{
		{"ctl-3.13.7", "", reloaded}, {"ctl-4.2.5", "", whole}, {"api-3.13.7", "", reloaded}, {"api-4.2.5", "", whole},
		{"ctl-4.2.5", "shop", shop}, {"api-shop-4.2.5", "", shop}, {"api-shop-3.13.7", "shop", shop},
		{"api-shop-3.13.7", "", "audit stream false audit.dead, orders quorum true rejects"},
	} {
		export, err := os.ReadFile("testdata/" + c.file + ".json")
		expect.Equal(t, err, nil)
		queues, yaml := adopted(t, string(export), c.vhost)
		expect.Equal(t, describe(queues, func(q *config.Queue) string {
			return fmt.Sprint(q.ID(), " ", q.Type, " ", q.SingleActiveConsumer, " ", q.DeadQueue())
		}), c.want)
		requireWords(t, yaml, "A stream needs a group", `": a dead-letter queue, which gets the dead letters of "orders"`)
	}
}

func TestNoSecretIsCopied(t *testing.T) {
	queues, yaml := adopted(t, `{"users": [{"name": "u", "password_hash": "hunter2"}], "vhosts": [{"name": "v", "metadata": {"default_queue_type": "quorum"}}],
		"parameters": [{"vhost": "v", "component": "shovel", "name": "s", "value": {"src-uri": "amqp://u:hunter2@h"}}],
		"queues": [{"vhost": "v", "name": "q", "arguments": {"token": "hunter2", "x-max-length": 1e6}}]}`, "")
	expect.Equal(t, strings.Contains(yaml, "hunter2"), false)
	expect.Equal(t, queues[0].Arguments, config.Arguments{"x-max-length": int64(1_000_000)})
	expect.Equal(t, queues[0].Type, definitions.Quorum)
}

func TestNamesStayText(t *testing.T) {
	names := []string{
		"${HOME}", "$${A}", "${", "a # b", `"'`, "- a: b", "*a", "!a", "&a", "null", "~", "0123", "1e3", "true", "<<", " a ", "a\u2028b: c", "\ufeffé", "a@b",
		strings.Repeat("x", 255), strings.Repeat("x", 254) + "y", strings.Repeat("é", 127), strings.Repeat("long ", 40), "amq",
	}
	var listed []string
	for _, name := range slices.Concat(names, []string{"a\nqueues: []", "b\rlog: 1", "c\u0085log: 1"}) {
		quoted, _ := json.Marshal(name)
		listed = append(listed, fmt.Sprintf(`{"name": %s, "arguments": {"x-dead-letter-exchange": %[1]s, "x-dead-letter-routing-key": "\n%s}}`, quoted, `${KEY}"`))
	}
	queues, yaml := adopted(t, `{"queues": [`+strings.Join(listed, ",")+`]}`, "${V} #")
	slices.Sort(names)
	expect.Equal(t, len(queues), len(names))
	for i, q := range queues {
		expect.Equal(t, []string{q.Name, q.VHost}, []string{names[i], "${V} #"})
		expect.Equal(t, q.Arguments, config.Arguments{"x-dead-letter-exchange": names[i], "x-dead-letter-routing-key": "\n${KEY}"})
	}
	requireWords(t, yaml, `# "a\nqueues: []@${V} #": its name`)
}

func TestBadImportNamesTheCause(t *testing.T) {
	for _, c := range [][3]string{
		{`{"queues": [{"name": "s", "arguments": {"x-queue-type": "x-other"}}]}`, "", "no queue to adopt\n  \"s\": neither"},
		{`{"queues": [{"name": "q", "vhost": "shop"}]}`, "mail", `lacks the virtual host "mail"; it has ["shop"]`},
		{`{"queues": [}`, "", "near byte"},
	} {
		_, err := write(c[0], c[1])
		requireWords(t, fmt.Sprint(err), c[2])
	}
	for handler, cause := range map[string]string{"": "--handler is required", "ftp://h": "must start with http", "http://h/${X}": "needs X"} {
		requireWords(t, fmt.Sprint(Options{Handler: handler}.Check()), cause)
	}
}

func TestQueuesWithOneIDAreNotBothAdopted(t *testing.T) {
	queues, yaml := adopted(t, `{"queues": [{"vhost": "/", "name": "a@shop"}, {"vhost": "shop", "name": "a"}]}`, "")
	expect.Equal(t, len(queues), 1)
	requireWords(t, yaml, "has the same name")
}

func TestRosterOfTotalRateLimitIsLeftOut(t *testing.T) {
	queues, yaml := adopted(t, `{"queues": [{"name": "mail", "durable": true}, {"name": "mail.rate-shares", "durable": true}]}`, "")
	expect.Equal(t, describe(queues, (*config.Queue).ID), "mail")
	requireWords(t, yaml, `"mail.rate-shares": a supervisor's queue for total_rate_limit`)
}

func TestAGroupsOwnQueuesAreLeftOut(t *testing.T) {
	const ours = `"arguments": {"x-queue-type": "quorum", "x-delivery-limit": 2147483647}`
	queues, _ := adopted(t, `{"queues": [{"name": "s.g.due", `+ours+`}, {"name": "s.g.position", `+ours+`}, {"name": "bills.due", `+ours+`}]}`, "")
	expect.Equal(t, describe(queues, (*config.Queue).ID), "bills.due")
}
