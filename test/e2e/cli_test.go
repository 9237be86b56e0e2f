package e2e

import (
	"net"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/rig"
)

func TestExitStatuses(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(readsNoMessage)
	taken := rig.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer taken.Close()
	good, nowhere := rig.WriteConfig(t, s.config("")), rig.Loopback(rig.FreePort())
	for _, c := range []struct {
		args, env string
		status    int
		words     string
	}{
		{"version", "", 0, "commit"},
		{"check --config " + filepath.Join(rig.Root(), "configs", "minimal.yaml"), "", 0, "orders.retry.30s"},
		{"check", "SUPERVISOR_CONFIG=" + good, 0, "valid"},
		{"", "SUPERVISOR_CONFIG=", 2, "--config"},
		{"frobnicate", "", 2, "unknown command"},
		{"run --nope", "", 2, "--help"},
		{"pause", "", 2, "one queue"},
		{"dead", "", 2, "dead list"},
		{"dead replay q --limit 0", "", 2, "at least 1"},
		{"--config /no/such/file", "", 2, "no such file"},
		{"run --config " + rig.WriteConfig(t, "shutdown_timeout: 5\nqueues: [{name: \"\\e[2J\"}]"), "", 2, "queues[0].handler.url"},
		{"run --config " + rig.WriteConfig(t, strings.Repeat("# padding\n", 500_000)), "", 2, "4 MiB"},
		{"--config " + good, "SUPERVISOR_HTTP__LISTEN=" + taken.Addr().String(), 1, "http.listen"},
		{"check --connect --config " + good, "SUPERVISOR_BROKER__URLS=amqp://" + nowhere, 1, "cannot connect"},
		{"check --config " + good, "SUPERVISOR_BROKER__URLS=amqp://a/one,amqp://b/two", 2, `names the vhost "two"`},
		{"check --config " + rig.WriteConfig(t, s.config("broker: {urls: ['amqp://a:1,b:2/v']}")), "", 2, "lists several hosts"},
		{"check --config " + good, "SUPERVISOR_DEFAULTS__HANDLER__TIMEOUT=1h", 0, "raise consumer-timeout by a policy"},
		{"check --config " + good + " --definitions " + good, "", 2, "export_definitions"},
		{"healthcheck --addr " + nowhere, "", 1, "cannot reach"},
		{"status --addr " + nowhere, "", 1, "cannot reach"},
		{"status --all --addr " + nowhere, "", 1, nowhere + ": cannot reach"},
		{"pause q --addr " + nowhere + " --addr %", "", 2, "not a URL"},
		{"healthcheck --addr % --addr " + nowhere, "", 1, "cannot reach"},
	} {
		out, status := suite.Binary.Run(t, strings.Fields(c.env), strings.Fields(c.args)...)
		equal(t, "exit status of "+c.args+": "+out, status, c.status)
		contains(t, out, c.words)
		lacks(t, out, "\x1b")
	}
}

func TestCheckConnectChangesNothing(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(readsNoMessage)
	out, status := s.check(boundQueue, "--connect")
	equal(t, "exit status", status, 0)
	contains(t, out, "0 exist, and 4 will be declared", "configure '^(", "Policies were not checked")
	lacks(t, out, "queue "+s.q, `queue "`+s.q)
	out, _ = s.check(boundQueue, "--connect", "--verbose")
	contains(t, out, "queue "+s.q+" {", `queue "`+s.q+`" will be declared`)
	equal(t, "the queue", s.Inspect(s.q).Messages, -1)

	s.declareSource(amqp.Table{"x-max-length": int64(1)})
	out, status = s.check("queues: [{name: <Q>}, {name: <Q>.theirs, declare: false}]", "--connect")
	equal(t, "exit status", status, 1)
	contains(t, out, "x-max-length", `"`+s.q+`.theirs": 404`)
	equal(t, "the dead queue", s.Inspect(s.q+".dead").Messages, -1)
}

func TestCheckConnectNamesEachMissingPermission(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(readsNoMessage)
	s.declareSource(nil)
	s.Declare(s.q+".secret", nil)
	login := as(s.addUser("secret", "^$", "^$", "^"+s.q+"$"))
	const needsOnlyRead = "declare: false, retry: {mode: memory}, dead_letter: reject"
	for config, words := range map[string][]string{
		queue("declare: false"):                                 {s.q + ".dead", "403", "amq.default"},
		"queues: [{name: <Q>.secret, " + needsOnlyRead + "}]\n": {`consuming queue "` + s.q + `.secret": 403`},
	} {
		out, status := s.check(config+login, "--connect")
		equal(t, "exit status", status, 1)
		contains(t, out, words...)
	}
	out, status := s.check(queue(needsOnlyRead)+login, "--connect", "--verbose")
	equal(t, out, status, 0)
	contains(t, out, "may not copy a dead letter", "when a dead letter first needs it")
}
