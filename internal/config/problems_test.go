package config

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"amqp-supervisor/test/expect"
)

func TestEachMistakeIsNamedOnceWithItsRemedy(t *testing.T) {
	top := func(keys string) string { return keys + "\n" + oneQueue }
	handler := func(keys string) string { return queueWith("handler: {" + keys + "}") }
	two := func(first, second string) string { return queueWith(first + "}, {" + second) }
	const oauth2 = "oauth2: {token_url: 'http://h/', client_id: a, client_secret: b}"
	long := strings.Repeat("n", 256)
	for _, c := range []struct{ text, path, says string }{
		{"", "queues", "list at least one"},
		{"queues: [{name: q}]", "queues[0].handler.url", "is required"},
		{"queues: [{handler: {url: 'http://h/'}}]", "queues[0].name", "is required"},
		{"queues: {name: q}", "queues", `start each entry with "- "`},
		{handler("url: 'http://{routing_key}.shop/'"), "queues[0].handler.url", "path or query only"},
		{handler("url: 'http://h:{header:port}/'"), "queues[0].handler.url", "path or query only"},
		{handler("url: 'http://{type}@h/'"), "queues[0].handler.url", "path or query only"},
		{handler("url: 'http://h{routing_key}'"), "queues[0].handler.url", "path or query only"},
		{handler("url: 'http://h/#{type}'"), "queues[0].handler.url", "after #"},
		{handler("url: 'http://h/{type}/{routingkey}'"), "queues[0].handler.url", "no placeholder"},
		{queueWith("batch: {size: 2}, handler: {url: 'http://h/?t={type}'}"), "queues[0].handler.url", "batch.size"},
		{handler("protocol: grpc"), "queues[0].handler.protocol", "http1, http2, fastcgi"},
		{handler("protocol: fastcgi"), "queues[0].handler.script", "is required"},
		{handler("script: /a.php"), "queues[0].handler.script", "only for protocol: fastcgi"},
		{handler("protocol: fastcgi, script: /a.php, url: 'https://h/'"), "queues[0].handler.url", "no TLS"},
		{handler("socket: 'unix:/run/a.sock'"), "queues[0].handler.socket", "not a path"},
		{handler("socket: /" + long), "queues[0].handler.socket", "may have 107"},
		{handler("default_content_type: json"), "queues[0].handler.default_content_type", "not a media type"},
		{handler("oauth2: {token_url: 'http://h/', client_id: a, client_secret: b, params: {scope: c}}"), "queues[0].handler.oauth2.params.scope", "oauth2.scopes"},
		{top("brokr: {}"), "brokr", "did you mean broker?"},
		{top("broker.urls: x"), "broker.urls", "the keys here are broker, http"},
		{top(`"\e[2J": 1`), `"\x1b[2J"`, "is not a key"},
		{top("log: debug"), "log", "must be a mapping"},
		{top("log: {level: [a]}"), "log.level", "single value"},
		{top("log: {level: loud}"), "log.level", "debug, info, warn, error"},
		{top("shutdown_timeout: 30"), "shutdown_timeout", "write 30s"},
		{top("shutdown_timeout: 1d"), "shutdown_timeout", "24h"},
		{top("health: {max_outage: -1s}"), "health.max_outage", "at least 0s"},
		{top("http: {listen: 8080}"), "http.listen", "write :8080"},
		{top("http: {admin_token: '${A}${B}'}"), "http.admin_token", "needs A and B"},
		{top("http: {admin_token: a, admin_token_file: " + writeFile(t, "b") + "}"), "http.admin_token", "keep one"},
		{top("http: {admin_token_file: " + writeFile(t, "\n") + "}"), "http.admin_token_file", "is empty"},
		{top("defaults: {filter: {tier: gold}}"), "queues[0].filter.tier", "is not a selector"},
		{top("defaults: {filter: {routing_key: []}}"), "queues[0].filter.routing_key", "every message would be dropped"},
		{top("defaults: {filter: {routing_key: [a.*, 'order*']}}"), "queues[0].filter.routing_key", `"order*" has * or # inside a word`},
		{top("defaults: {filter: {routing_key: 'a.#b'}}"), "queues[0].filter.routing_key", "inside a word"},
		{top("defaults: {filter: {routing_key: 'a,b'}}"), "defaults.filter.routing_key", "has a comma"},
		{top("http: {admin_token: a, admin_tokens: {admin: b}}"), "http.admin_tokens.admin", "choose another"},
		{top("http: {admin_token: a, admin_tokens: {ops: a}}"), "http.admin_tokens.ops", "same token as http.admin_token"},
		{top("http: {admin_tokens: {dev: a, ops: a}}"), "http.admin_tokens.ops", "same token as http.admin_tokens.dev"},
		{top("broker: {password_file: /missing}"), "broker.password_file", "cannot be read"},
		{top("broker: {urls: []}"), "broker.urls", "at least one"},
		{top("broker: {urls: [null]}"), "broker.urls[0]", "is empty"},
		{top("broker: {urls: ['http://h/']}"), "broker.urls[0]", "amqp://"},
		{top("broker: {urls: ['amqp://a/,amqp://b/']}"), "broker.urls[0]", "several URLs"},
		{top("broker: {urls: 'amqp://h:70000/'}"), "broker.urls[0]", "65535"},
		{top("broker: {urls: 'amqp://h/" + long + "'}"), "broker.urls[0]", "virtual host"},
		{top("broker: {tls: {server_name: h}}"), "broker.urls[0]", "write amqps://"},
		{top("broker: {urls: 'amqps://h/', auth: external}"), "broker.auth", "cert_file"},
		{top("broker: {urls: 'amqps://h/', tls: {cert_file: a}}"), "broker.tls", "both or neither"},
		{top("exchanges: [{name: e}, {name: e}]"), "exchanges[1].name", "twice"},
		{top("exchanges: [{name: e, type: topics}]"), "exchanges[0].type", "direct, fanout"},
		{top("defaults: {name: q}"), "defaults.name", "its own name"},
		{"defaults: {handler: {url: '${URL}'}}\nqueues: [{name: a}, {name: b}]", "defaults.handler.url", "needs URL"},
		{two("paused: true", "name: q"), "queues[1].name", "duplicate of queues[0]"},
		{two("paused: true", "name: amq.x"), "queues[1].name", "declare: false"},
		{two("paused: true", `name: "a\nb"`), "queues[1].name", "control character"},
		{two("paused: true", "name: "+long), "queues[1].name", "255"},
		{two("paused: true", "name: "+long[:250]), "queues[1].side_prefix", "shorter side_prefix"},
		{two("paused: true", "name: r, side_prefix: q"), "queues[1].side_prefix", "belongs to queues[0]"},
		{two("paused: true", "name: q.dead"), "queues[0].side_prefix", "declare: false"},
		{two("paused: true", "name: q.retry.2s, declare: false"), "queues[0].side_prefix", "is consumed"},
		{queueWith("side_prefix: amq"), "queues[0].side_prefix", "the broker's"},
		{queueWith("durable: false"), "queues[0].durable", "is not a key"},
		{queueWith("type: stream"), "queues[0].stream.group", "is required for a stream"},
		{queueWith("arguments: {x-queue-type: stream}"), "queues[0].stream.group", "is required for a stream"},
		{queueWith("stream: {group: g}"), "queues[0].stream", "is only for streams"},
		{queueWith("type: stream, stream: {group: g, start: last}"), "queues[0].stream.start", "is no place in a stream"},
		{queueWith("type: stream, stream: {group: g, start: 2026-01-26}"), "queues[0].stream.start", "has no time zone; write 2026-01-26T00:00:00Z"},
		{queueWith("type: stream, stream: {group: g}, arguments: {x-max-age: 7d}"), "queues[0].arguments.x-max-age", "such as 7D"},
		{two("type: stream, stream: {group: a}, arguments: {x-max-age: 7D}", "name: q, type: stream, stream: {group: b}"), "queues[1].arguments", "differ from those of q:a"},
		{queueWith("type: stream, stream: {group: g, start: 24}"), "queues[0].stream.start", "has no unit"},
		{queueWith("type: stream, stream: {group: g}, dead_letter: reject"), "queues[0].dead_letter", "no dead-letter exchange"},
		{queueWith("type: stream, stream: {group: g}, single_active_consumer: true"), "queues[0].single_active_consumer", "cannot go with a stream"},
		{queueWith("type: stream, stream: {group: g}, reply: true"), "queues[0].reply", "cannot go with a stream"},
		{queueWith("type: stream, stream: {group: g}, retry: {queue_type: classic}"), "queues[0].retry.queue_type", "cannot go with a stream"},
		{queueWith("type: classic, arguments: {x-queue-type: quorum}"), "queues[0].type", "keep one"},
		{queueWith("single_active_consumer: true, arguments: {x-single-active-consumer: false}"), "queues[0].single_active_consumer", "keep one"},
		{queueWith("arguments: {x-message-ttl: 5s}"), "queues[0].arguments.x-message-ttl", "whole number"},
		{queueWith("arguments: {x-dead-letter-exchange: null}"), "queues[0].arguments.x-dead-letter-exchange", `""`},
		{queueWith("arguments: {a: [" + strings.Repeat("1,", 5000) + "]}"), "queues[0].arguments", "32 KiB"},
		{queueWith("bindings: [{routing_key: a}]"), "queues[0].bindings[0].exchange", "is required"},
		{queueWith("bindings: [{exchange: e, routing_key: " + long + "}]"), "queues[0].bindings[0].routing_key", "255"},
		{queueWith("paused: maybe"), "queues[0].paused", "true nor false"},
		{queueWith("concurrency: 0"), "queues[0].concurrency", "at least 1"},
		{queueWith("concurrency: 1.5"), "queues[0].concurrency", "whole number"},
		{queueWith("concurrency: 1000, batch: {size: 1000}"), "queues[0].concurrency", "lower one"},
		{queueWith("prefetch: 65536"), "queues[0].prefetch", "at most 65535"},
		{queueWith("rate_limit: NaN"), "queues[0].rate_limit", "not a number"},
		{queueWith("batch: {max_bytes: '1,5MB'}"), "queues[0].batch.max_bytes", "512KiB"},
		{queueWith("order_by: 'header:'"), "queues[0].order_by", "header:NAME"},
		{queueWith("fair_by: tenant"), "queues[0].fair_by", "body:PATH"},
		{queueWith("fair_by: 'body:a..b'"), "queues[0].fair_by", "body:PATH"},
		{queueWith("fair_by: routing_key, order_by: queue"), "queues[0].fair_by", "drop one"},
		{queueWith("per_key: {concurrency: 2}"), "queues[0].per_key", "needs fair_by"},
		{queueWith("batch: {size: 2}, order_by: queue"), "queues[0].order_by", "drop one"},
		{queueWith("batch: {size: 2}, reply: true"), "queues[0].reply", "drop one"},
		{queueWith("batch: {size: 2}, handler: {format: cloudevents}"), "queues[0].handler.format", "drop one"},
		{queueWith("retry: {delays: []}"), "queues[0].retry.delays", "max_attempts: 1"},
		{queueWith("retry: {delays: [1s, 5]}"), "queues[0].retry.delays[1]", "no unit"},
		{queueWith("retry: {delays: [1500us]}"), "queues[0].retry.delays[0]", "whole milliseconds"},
		{handler("url: 'localhost:3000/x'"), "queues[0].handler.url", "scheme://host"},
		{handler("url: 'ftp://h/'"), "queues[0].handler.url", "http://"},
		{handler("url: 'http://h/?a b'"), "queues[0].handler.url", "%20"},
		{handler("headers: {a b: c}"), "queues[0].handler.headers.a b", "not a header name"},
		{handler(`headers: {A: "b\r\nC: d"}`), "queues[0].handler.headers.A", "line break"},
		{handler("headers: {x-key: a, X-Key: b}"), "queues[0].handler.headers.x-key", "twice"},
		{handler("headers: {content-length: 1}"), "queues[0].handler.headers.Content-Length", "set by the supervisor"},
		{handler("on_status: {4xx: dead}"), "queues[0].handler.on_status.4xx", "200 to 599"},
		{handler("on_status: {404: drop}"), "queues[0].handler.on_status.404", "ack, retry, hold, dead"},
		{handler("on_status: {404: null}"), "queues[0].handler.on_status.404", "no outcome"},
		{handler("signing_secrets: [whsec_]"), "queues[0].handler.signing_secrets[0]", "openssl rand"},
		{handler("oauth2: {client_id: a, client_secret: b}"), "queues[0].handler.oauth2.token_url", "is required"},
		{handler("oauth2: {token_url: 'http://h/', client_id: a}"), "queues[0].handler.oauth2.client_secret", "is required"},
		{handler(oauth2 + ", headers: {Authorization: x}"), "queues[0].handler.oauth2", "keep one"},
		{handler(oauth2 + ", url: 'http://user@h/'"), "queues[0].handler.oauth2", "keep one"},
		{handler("tls: {ca_file: " + writeFile(t, "text") + "}"), "queues[0].handler.tls", "no PEM certificate"},
	} {
		_, err := Parse([]byte(c.text), nil)
		problems, _ := errors.AsType[Problems](err)
		if len(problems) != 1 || problems[0].Path != c.path || !strings.Contains(problems[0].Message, c.says) {
			t.Errorf("%.200s\ngot  %v\nwant %s: ...%s...", c.text, err, c.path, c.says)
		}
	}
	parse(t, two("paused: true", "name: q.dead, declare: false"), nil)
}

func TestErrorsComeAllAtOnce(t *testing.T) {
	_, err := Parse([]byte("shutdown_timeout: 5\nqueues:\n  - name: a\n    concurency: 2\n"), nil)
	expect.Equal(t, fmt.Sprint(err), `shutdown_timeout: 5 has no unit; write 5s for seconds, or use ms, m or h (line 1)
queues[0].concurency: is not a key; did you mean concurrency? (line 4)
queues[0].handler.url: is required; write a URL such as http://localhost:3000/orders`)
}

func TestUnreadableYAML(t *testing.T) {
	bomb := func(seed string, levels int) string {
		var text strings.Builder
		fmt.Fprintf(&text, "x-0: &a0 %s\n", seed)
		for i := range levels {
			fmt.Fprintf(&text, "x-%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 10))
		}
		return text.String()
	}
	for _, c := range [][2]string{
		{"- a", "line 1: the file must be a mapping"},
		{"log: {}\n---\nlog: {}", "second YAML document"},
		{"log: {}\nlog: {}", `line 2: the key "log" appears twice`},
		{"log:\n\tlevel: info", "line 2 has a tab"},
		{"log:\n  level:\u00a0info\n  format: json", "line 2 has a tab or a no-break space"},
		{"log: {<<: 1}", "<< takes a mapping"},
		{queueWith("arguments: {x-max-length:10}"), "line 2: a key inside {...} has no value"},
		{"broker:\n  password: &abc\n", "quote values that start with &"},
		{"x-a: &a [*a]", "aliases resolved"},
		{"x-a: &a {<<: *a}", "aliases resolved"},
		{bomb("a", 9), "aliases resolved"},
		{bomb(strings.Repeat("a", 1<<16), 3), "aliases resolved"},
	} {
		if _, err := Parse([]byte(c[0]), nil); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%.100s\ngot  %.300v\nwant %s", c[0], err, c[1])
		}
	}
}

func TestErrorsShowNoSecret(t *testing.T) {
	for _, text := range []string{
		"broker: {password: *hunter2}", "broker: {password: !hunter2 }", "broker: {password: [hunter2]}", "broker: {password: {hunter2}}",
		"broker: {password:hunter2}", "broker: {password: a,hunter2}", "broker: {password: '${hunter2'}", "broker: {password: 'hunter2${X}'}",
		"broker: password=hunter2", "broker: {password: hunter2, password_file: /missing}",
		"broker: {urls: 'amqp://u:hunter2%@h/'}", "broker: {urls: 'amqp://u:1/hunter2@h/'}", "broker: {urls: 'amqp://u:1#hunter2@h/'}",
		"broker: {urls: 'amqp://u:hunter2,x@h/'}", "broker: {urls: 'u:hunter2@h'}",
		"broker: {tls: {cert_file: a, key_file: '-----BEGIN PRIVATE KEY----- hunter2'}}",
		"broker: {tls: {ca_file: LS0tLS1CRUdJTiBQhunter2}}",
		"defaults: {handler: {url: 'ftp://u:hunter2@h/?hunter2'}}", "defaults: {handler: {signing_secrets: hunter2!}}",
		"defaults: {handler: {headers: {Authorization:Bearer hunter2}}}", `defaults: {handler: {headers: {A: "hunter2\n"}}}`,
	} {
		if _, err := Parse([]byte(text+"\nqueues: [{name: q}]"), nil); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s\ngot %v", text, err)
		}
	}
}

func TestWarnings(t *testing.T) {
	for _, c := range [][2]string{
		{queueWith("declare: false, bindings: [{exchange: e}]"), "bindings are not made"},
		{queueWith("handler: {timeout: 26s}"), "outlasts shutdown_timeout"},
		{queueWith("prefetch: 1000"), "consumer timeout (30m0s)"},
		{queueWith("rate_limit: 0.01"), "unacked for 3200s"},
		{queueWith("order_by: queue"), ""},
		{queueWith("retry: {mode: memory}"), ""},
		{queueWith("order_by: routing_key, retry: {delays: [2s, 30s, 5m]}"), "unacked for 2212s"},
		{queueWith("retry: {mode: memory, max_attempts: 3}"), ""},
		{queueWith("arguments: {x-consumer-timeout: 60000}"), "consumer timeout (1m0s)"},
		{queueWith("arguments: {x-consumer-timeout: 9223372036854775807}"), ""},
		{queueWith("concurrency: auto, prefetch: 7"), ""},
		{queueWith("concurrency: auto, rate_limit: 0.01"), "unacked for 3200s"},
		{queueWith("concurrency: auto, single_active_consumer: true, rate_limit: 0.1"), "unacked for 2560s"},
		{queueWith("handler: {on_status: {202: later}}"), ""},
		{queueWith("handler: {on_status: {202: later}}, retry: {mode: memory, max_attempts: 3}"), "give_up_after (24h0m0s)"},
		{queueWith("handler: {signing_secrets: [whsec_YQ==]}"), "shorter than 24 bytes"},
		{queueWith("handler: {url: 'http://h/{routingkey}'}"), "sent as text"},
		{queueWith(`handler: {url: 'http://h/{type}?filter={"a":1}'}`), ""},
		{queueWith("filter: {'header:type': 'order.*'}"), "only routing_key takes patterns"},
		{queueWith("filter: {routing_key: ['*.paid.#', '#'], 'body:tier': gold}"), ""},
		{queueWith("type: stream, stream: {group: g, start: 2026-01-26 00:00:00Z}"), ""},
		{queueWith("prefetch: 7"), "prefetch (7) is below"},
		{"broker: {urls: 'amqp://h/?heartbeat=5'}\n" + oneQueue, "query is ignored"},
	} {
		got := parse(t, c[0], nil).Warnings
		if len(got) != min(len(c[1]), 1) || !strings.Contains(strings.Join(got, ""), c[1]) {
			t.Errorf("%sgot  %q\nwant %s", c[0], got, c[1])
		}
	}
}

func TestNameFromAVariableMustBeText(t *testing.T) {
	_, err := Parse([]byte("queues: [{name: '${NAME}', handler: {url: 'http://h'}}]"), Env{"NAME": "caf\xe9"})
	if err == nil || !strings.Contains(err.Error(), "not UTF-8") {
		t.Errorf("got %v", err)
	}
}
