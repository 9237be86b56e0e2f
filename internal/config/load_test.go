package config

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"amqp-supervisor/test/expect"
)

const oneQueue = "queues: [{name: q, handler: {url: 'http://localhost/'}}]\n"

// queueWith is a config of one queue with more keys, in flow style.
func queueWith(keys string) string {
	return "defaults: {handler: {url: 'http://localhost/'}}\nqueues: [{name: q, " + keys + "}]\n"
}

func parse(t *testing.T, text string, env Env) *Config {
	t.Helper()
	cfg, err := Parse([]byte(text), env)
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, text)
	}
	return cfg
}

func mustURL(t *testing.T, text string) URL {
	t.Helper()
	u, err := ParseURL(text)
	if err != nil {
		t.Fatal(err)
	}
	return u
}

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestMinimalExampleGetsTheDefaults(t *testing.T) {
	cfg, err := Load("../../configs/minimal.yaml", nil)
	if err != nil {
		t.Fatal(err)
	}
	cfg.Defaults = Queue{}
	expect.Equal(t, *cfg, Config{
		Broker: Broker{
			URLs: []URL{mustURL(t, "amqp://guest:guest@localhost:5672/")}, Auth: "plain",
			Heartbeat: 10 * time.Second, MaxConnections: 4, TagPrefix: "supervisor",
		},
		HTTP: HTTP{Listen: ":8080"},
		Health: Health{
			ProbeInterval: 2 * time.Second, StallAfter: 10 * time.Second, FailAfter: time.Minute,
			MaxOutage: 10 * time.Minute, ReconcileInterval: 30 * time.Second,
		},
		Log:             Log{Level: "info", Format: "auto", Messages: "sampled"},
		ShutdownTimeout: 25 * time.Second,
		Queues: []Queue{{
			Name: "orders", Declare: true, Concurrency: Auto, MaxConcurrency: 256, PrefetchIsDerived: true, VHost: "/", VHostIsDerived: true, Prefetch: 256, DeadLetter: "queue", SidePrefix: "orders",
			Batch:   Batch{Size: 1, Wait: 50 * time.Millisecond, MaxBytes: 1 << 20},
			Retry:   Retry{Mode: "broker", QueueType: "quorum", Delays: []time.Duration{2 * time.Second, 30 * time.Second, 5 * time.Minute}, MaxAttempts: 10, GiveUpAfter: 24 * time.Hour},
			Handler: Handler{URL: mustURL(t, "http://localhost:3000/orders"), Timeout: 20 * time.Second, MaxConnectionAge: 5 * time.Minute, Format: "raw", Protocol: "http1", DefaultContentType: "application/octet-stream"},
		}},
	})
}

func TestProductionExampleHoweverItIsSaved(t *testing.T) {
	text := readFile(t, "../../configs/production.yaml")
	env := Env{"RABBITMQ_PASSWORD": "p@ss/#1", "WEBHOOK_SECRET": "whsec_YSBzZWNyZXQgdGhhdCBvbmx5IHRlc3RzIHVzZQ=="}
	want := parse(t, text, env)
	expect.Equal(t, want.Warnings, nil)
	expect.Equal(t, want.Broker.Password, "p@ss/#1")
	expect.Equal(t, want.Queues[0].Handler.OnStatus, map[int]string{409: "ack"})
	for name, saved := range map[string]string{
		"CRLF":             strings.ReplaceAll(text, "\n", "\r\n"),
		"BOM":              "\ufeff" + text,
		"document markers": "---\n" + text + "---\n",
		"quoted numbers":   strings.NewReplacer("16", `"16"`, "409", `"409"`, "2147483647", `"2147483647"`, "true", `"true"`).Replace(text),
		"floats from Helm": strings.NewReplacer("16", "16.0", "2147483647", "2.147483647e+09").Replace(text),
		"capitals":         strings.NewReplacer("quorum", "QUORUM", "topic", "Topic", "memory", "Memory").Replace(text),
	} {
		t.Run(name, func(t *testing.T) {
			got := parse(t, saved, env)
			got.Defaults = want.Defaults // only what the queues make of them counts
			expect.Equal(t, got, want)
		})
	}
}

func TestQueuesBuildOnDefaultsAndAnchors(t *testing.T) {
	cfg := parse(t, `
x-slow: &slow {concurrency: 1, paused: true}
x-fast: &fast {concurrency: 64, reply: true}
defaults:
  arguments: {x-max-length: 5}
  retry: {max_attempts: 3}
  handler: {url: "http://localhost/", headers: {x-team: shop, X-Zone: a}}
queues:
  - {<<: [*slow, *fast], name: a, paused: false, arguments: {x-max-length: 6}, retry: {delays: [1s]}, handler: {headers: {X-TEAM: mine}}}
  - {name: b, retry: null}`, nil)
	a, b := cfg.Queues[0], cfg.Queues[1]
	expect.Equal(t, []any{a.Concurrency, a.Reply, a.Paused}, []any{Concurrency(1), true, false})
	expect.Equal(t, a.Retry, Retry{"broker", "quorum", []time.Duration{time.Second}, 3, 24 * time.Hour})
	expect.Equal(t, a.Handler.Headers, map[string]Secret{"X-Team": "mine", "X-Zone": "a"})
	expect.Equal(t, b.Handler.Headers, map[string]Secret{"X-Team": "shop", "X-Zone": "a"})
	expect.Equal(t, []any{a.Arguments["x-max-length"], b.Arguments["x-max-length"], b.Retry.MaxAttempts}, []any{int64(6), int64(5), 3})
}

func TestValuesKeepTheirTextAndType(t *testing.T) {
	cfg := parse(t, "broker: {password: 0123, username: '${ODD}'}\n"+queueWith(`bindings: [{exchange: no, routing_key: 1.10}], arguments: {
  x-message-ttl: "${TTL}", x-dead-letter-routing-key: 007, x-single-active-consumer: "true", x-queue-type: quorum,
  a: "1", b: 1, c: 1.5, d: true, e: null, f: [1, {g: h}]}`), Env{"TTL": "2592000000", "ODD": "a\nb: {c"})
	q := cfg.Queues[0]
	expect.Equal(t, []any{cfg.Broker.Password, cfg.Broker.Username, q.Type, q.SingleActiveConsumer}, []any{Secret("0123"), "a\nb: {c", "quorum", true})
	expect.Equal(t, q.Bindings, []Binding{{Exchange: "no", RoutingKey: "1.10"}})
	expect.Equal(t, q.Arguments, Arguments{
		"x-message-ttl": int64(2592000000), "x-dead-letter-routing-key": "007", "x-single-active-consumer": true, "x-queue-type": "quorum",
		"a": "1", "b": int64(1), "c": 1.5, "d": true, "e": nil, "f": []any{int64(1), Arguments{"g": "h"}},
	})
}

func TestDefaultPrefetch(t *testing.T) {
	for keys, want := range map[string]int{
		"concurrency: 1": 4, "concurrency: 100": 256, "concurrency: 300": 300,
		"batch: {size: 2}": 64, "batch: {size: 100}": 800, "prefetch: 9": 9, "paused: false": 32,
		"concurrency: auto, max_concurrency: 16": 64, "concurrency: auto, order_by: queue": 32, "concurrency: auto, batch: {size: 1000}": 8000,
	} {
		expect.Equal(t, parse(t, queueWith(keys), nil).Queues[0].Prefetch, want)
	}
}

func TestAWaitIsRoundedUpToADelay(t *testing.T) {
	retry := Retry{Delays: []time.Duration{30, 2, 300}}
	for wait, want := range map[time.Duration]time.Duration{0: 2, 2: 2, 3: 30, 300: 300, 301: 300} {
		expect.Equal(t, retry.Covering(wait), want)
	}
}

func TestEnvironmentOverrides(t *testing.T) {
	cfg := parse(t, `
http: {listen: "${UNSET_BUT_OVERRIDDEN}"}
log:
defaults: {arguments: {Dotted.Key: 1}, handler: {url: "http://localhost/"}}
queues: [{name: Orders.EU, arguments: {x.Y: {a.B: c}}}, {name: own, concurrency: 2}]`, Env{
		"SUPERVISOR_BROKER__URLS": "amqp://a/, amqp://b/", "SUPERVISOR_BROKER__PASSWORD": "${literal}", "SUPERVISOR_HTTP__LISTEN": ":1",
		"SUPERVISOR_LOG__LEVEL": "debug", "SUPERVISOR_SHUTDOWN_TIMEOUT": "1m", "SUPERVISOR_DEFAULTS__CONCURRENCY": "3",
		"SUPERVISOR_HTTP__LISTN": ":2",
		// What Kubernetes sets for Services named supervisor and supervisor-http.
		"SUPERVISOR_PORT": "tcp://10.0.0.1:8080", "SUPERVISOR_SERVICE_HOST": "10.0.0.1", "SUPERVISOR_HTTP_PORT_8080_TCP": "tcp://10.0.0.1:8080",
		"SUPERVISOR_CONFIG": "file.yaml", "SUPERVISOR_ADMIN_TOKEN": "the client's",
	})
	expect.Equal(t, cfg.Broker.URLs, []URL{mustURL(t, "amqp://a/"), mustURL(t, "amqp://b/")})
	expect.Equal(t, cfg.HTTP, HTTP{Listen: ":1"})
	expect.Equal(t, []any{cfg.Broker.Password, cfg.Log.Level, cfg.ShutdownTimeout}, []any{Secret("${literal}"), "debug", time.Minute})
	expect.Equal(t, []any{cfg.Queues[0].Name, cfg.Queues[0].Concurrency, cfg.Queues[1].Concurrency}, []any{"Orders.EU", Concurrency(3), Concurrency(2)})
	expect.Equal(t, cfg.Queues[0].Arguments, Arguments{"Dotted.Key": int64(1), "x.Y": Arguments{"a.B": "c"}})
	expect.Equal(t, cfg.Warnings, []string{`"SUPERVISOR_HTTP__LISTN" looks like an override but names no key, and is ignored`})

	_, err := Parse([]byte(oneQueue), Env{"SUPERVISOR_BROKER__HEARTBEAT": "5"})
	expect.Equal(t, fmt.Sprint(err), "broker.heartbeat: 5 has no unit; write 5s for seconds, or use ms, m or h (SUPERVISOR_BROKER__HEARTBEAT)")
}

func TestTheLaterLayerChoosesBetweenASecretAndItsFile(t *testing.T) {
	file := writeFile(t, "from file\r\n")
	for _, c := range []struct {
		keys string
		env  Env
		want Secret
	}{
		{"admin_token_file: " + file, nil, "from file"},
		{"admin_token: '', admin_token_file: " + file, nil, "from file"},
		{"admin_token: inline", Env{"SUPERVISOR_HTTP__ADMIN_TOKEN_FILE": file}, "from file"},
		{"admin_token: inline", Env{"SUPERVISOR_HTTP__ADMIN_TOKEN_FILE": ""}, "inline"},
		{"admin_token_file: /missing", Env{"SUPERVISOR_HTTP__ADMIN_TOKEN": "from env"}, "from env"},
	} {
		expect.Equal(t, parse(t, "http: {"+c.keys+"}\n"+oneQueue, c.env).HTTP.AdminToken.Reveal(), c.want.Reveal())
	}
	for _, c := range [][3]string{
		{"client_secret: shared", "client_secret_file: " + file, "from file"},
		{"client_secret: shared", "client_secret: null, client_secret_file: " + file, "from file"},
		{"client_secret_file: /missing", "client_secret: own", "own"},
		{"client_secret_file: " + file, "client_id: other", "from file"},
	} {
		cfg := parse(t, fmt.Sprintf(`
defaults: {handler: {url: "http://localhost/", oauth2: {token_url: "http://localhost/token", client_id: id, %s}}}
queues: [{name: q, handler: {oauth2: {%s}}}]`, c[0], c[1]), nil)
		expect.Equal(t, cfg.Queues[0].Handler.OAuth2.ClientSecret.Reveal(), c[2])
	}
	broker := parse(t, "broker: {password: inline}\n"+oneQueue, Env{"SUPERVISOR_BROKER__PASSWORD_FILE": file}).Broker
	expect.Equal(t, []string{broker.Password.Reveal(), broker.PasswordFile}, []string{"", file})
}

func TestSizeLimit(t *testing.T) {
	atLimit := oneQueue + "#" + strings.Repeat("x", MaxFileSize-len(oneQueue)-1)
	if _, err := Load(writeFile(t, atLimit), nil); err != nil {
		t.Error(err)
	}
	_, err := Load(writeFile(t, atLimit+"x"), nil)
	expect.Equal(t, fmt.Sprint(err), "the config is larger than the limit of 4 MiB")
}

func TestFormattingShowsNoSecret(t *testing.T) {
	cfg := parse(t, `
broker: {urls: ["amqp://hunter2:hunter2@host/?x=hunter2"], password: hunter2}
http: {admin_token: hunter2}
queues:
  - name: a
    handler: {url: "http://hunter2@host/path?key=hunter2", headers: {X-Key: hunter2}, signing_secrets: [hunter2A]}
  - name: b
    handler: {url: "http://host/", oauth2: {token_url: "http://host/?hunter2", client_id: id, client_secret: hunter2}}`, nil)
	var out strings.Builder
	fmt.Fprintf(&out, "%v %+[1]v %#[1]v %s %[2]q", *cfg, cfg.Broker.Password)
	slog.New(slog.NewTextHandler(&out, nil)).Info("", "all", cfg, "one", cfg.Broker.Password, "url", cfg.Broker.URLs[0])
	if err := json.NewEncoder(&out).Encode(cfg); err != nil {
		t.Fatal(err)
	}
	if strings.Contains(out.String(), "hunter2") || !strings.Contains(out.String(), "http://host/path") {
		t.Error(out.String())
	}
}
