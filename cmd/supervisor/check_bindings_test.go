package main

import (
	"fmt"
	"strings"
	"testing"

	"amqp-supervisor/test/expect"
)

func TestCheckFollowsBindingsBetweenExchanges(t *testing.T) {
	inTempDir(t)
	config := func(key string) string {
		return sharedHandler + `
exchanges:
  - {name: dlx, type: direct}
  - {name: errors, type: fanout, bindings: [{exchange: dlx, routing_key: ` + key + `}]}
queues:
  - {name: orders, vhost: shop, arguments: {x-message-ttl: 1000, x-dead-letter-exchange: dlx, x-dead-letter-routing-key: late}}
  - {name: kept, vhost: shop, bindings: [{exchange: errors}]}`
	}
	writeFile(t, "export.json", `{"vhosts": [{"name": "shop"}], "queues": [], "exchanges": [], "bindings": []}`)
	writeFile(t, "app.yaml", config("late"))
	got := supervisor("check -c app.yaml --definitions export.json")
	got.expectSuccess(t)
	expect.Contains(t, got.out, "exchange dlx: direct, durable true\nexchange errors: fanout, durable true\n  bound to dlx by \"late\"")
	expect.Equal(t, strings.Count(got.out, "Virtual host \"/\""), 0)

	writeFile(t, "app.yaml", config("other"))
	got = supervisor("check -c app.yaml --definitions export.json")
	expect.Equal(t, got.status, exitFailed)
	expect.Contains(t, got.out, `exchange "dlx" has no binding to another queue that surely takes the key "late"`)
}

func TestCheckRefusesBindingsThatCannotBeMade(t *testing.T) {
	inTempDir(t)
	var chain, queues []string
	for i := range 400 {
		chain = append(chain, fmt.Sprintf("{name: e%d, bindings: [{exchange: e%d}]}", i, (i+1)%400))
		queues = append(queues, fmt.Sprintf("{name: q%d, bindings: [{exchange: e0}]}", i))
	}
	for config, problem := range map[string]string{
		"queues: [{name: q}]\nexchanges: [{name: a, bindings: [{exchange: a}]}]":                     "exchanges[0].bindings[0].exchange: is the exchange itself",
		"queues: [{name: q}]\nexchanges: [{name: a, bindings: [{routing_key: k}]}]":                  "exchanges[0].bindings[0].exchange: is required",
		"queues: [{name: q}]\nexchanges: [{name: a, bindings: [{exchange: amq.default}]}]":           "the default exchange",
		"queues: [" + strings.Join(queues, ",") + "]\nexchanges: [" + strings.Join(chain, ",") + "]": "more than 100000",
	} {
		writeFile(t, "app.yaml", sharedHandler+config)
		supervisor("check -c app.yaml").expectFailure(t, exitUsage, problem)
	}
}

func TestBindingsOfOneExchangeAddUpOverAFolder(t *testing.T) {
	inTempDir(t)
	writeFile(t, "a.yaml", sharedHandler+"queues: [{name: q}]\nexchanges: [{name: shop, declare: false, bindings: [{exchange: web}]}]")
	writeFile(t, "b.yaml", "exchanges: [{name: shop, bindings: [{exchange: app}]}]")
	expect.Contains(t, supervisor("check -c .").out, "durable true\n  bound to web by \"\"\n  bound to app by \"\"")
}
