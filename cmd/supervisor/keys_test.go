package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/rig"
)

func TestKeysPutsTheWorstFirst(t *testing.T) {
	daemon := startDaemon(t, ok(`{"fair_by":"header:tenant","set_aside":900,"keys":[
		{"key":"","state":"ok","accepted_per_second":0.5},
		{"key":"big","state":"flooding","accepted_per_second":40,"in_flight":7,"waiting":9,"set_aside":880},
		{"key":"down","state":"held","reason":"handler answers 503","failed_per_second":0.25,"waiting":3}]}`))
	expect.Equal(t, supervisor("keys a/b"), outcome{out: `fair by: header:tenant, set aside: 900

KEY         STATE     ACCEPTED/S  FAILED/S  IN FLIGHT  WAITING  SET ASIDE  REASON
down        held      0.00        0.25      0          3        0          handler answers 503
big         flooding  40.00       0.00      7          9        880        -
(no value)  ok        0.50        0.00      0          0        0          -
`})
	expect.Equal(t, daemon.seen().requests, []string{"GET /a%2Fb/keys"})
}

func TestKeysOfAQuietQueue(t *testing.T) {
	const quiet = `{"fair_by":"routing_key","set_aside":null,"keys":[]}`
	startDaemon(t, ok(quiet))
	expect.Equal(t, supervisor("keys q"), outcome{out: "fair by: routing_key, set aside: -\n\nNo key has had a message lately.\n"})
	expect.Equal(t, supervisor("keys q --json"), outcome{out: quiet + "\n"})
}

func TestKeysStayText(t *testing.T) {
	long := strings.Repeat("é", longestKeyShown)
	for key, label := range map[string]string{
		"größe":                  "größe",
		"(no value)":             `"(no value)"`,
		"a\x1b[2J\tb\n":          `"a\x1b[2J\tb\n"`,
		"\u009b\u202e\U000e0041": `"\u009b\u202e\U000e0041"`,
		long + "x":               `"` + long + `"...`,
	} {
		report := health.KeysReport{Keys: []health.Key{{Key: key, State: health.KeyHeld, Reason: "a\x1bb"}}}
		startDaemon(t, ok(string(rig.Must(json.Marshal(report))(t))))
		supervisor("keys q").expectSuccess(t, "\n"+label+"  held", `a\x1bb`)

		line := strings.TrimSuffix(supervisor("keys q --json").out, "\n")
		expect.Equal(t, printable(line), line)
		var printed health.KeysReport
		rig.Check(t, json.Unmarshal([]byte(line), &printed))
		expect.Equal(t, printed, report)
	}
}

func TestKeysAreSummedOverTheReplicasThatAnswer(t *testing.T) {
	const key = `"key":"k","accepted_per_second":0.1,"failed_per_second":2,"in_flight":1,"waiting":2,"set_aside":3`
	answers := map[string]string{
		"a": `{"fair_by":"routing_key","set_aside":null,"keys":[{"state":"slowed","reason":"500",` + key + `}]}`,
		"b": `{"fair_by":"routing_key","set_aside":50,"keys":[{"key":"other","state":"ok"},{"state":"held","reason":"503",` + key + `}]}`,
		"c": `{"fair_by":"routing_key","set_aside":50,"keys":[{"state":"flooding",` + key + `}]}`,
	}
	startDaemon(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, answers[r.Host]) })
	got := supervisor("keys q --json --addr a --addr b --addr c --addr mute")
	got.expectFailure(t, exitFailed, "1 of 4 replicas failed", "http://mute")
	var sum health.KeysReport
	rig.Check(t, json.Unmarshal([]byte(got.out), &sum))
	expect.Equal(t, sum, health.KeysReport{FairBy: "routing_key", SetAside: new(50), Keys: []health.Key{
		{Key: "k", State: health.KeyHeld, Reason: "503", AcceptedPerSecond: 0.3, FailedPerSecond: 6, InFlight: 3, Waiting: 6, SetAside: 9},
		{Key: "other", State: health.KeyOK},
	}})

	got = supervisor("keys q --addr mute --addr dumb")
	got.expectFailure(t, exitFailed, "2 of 2 replicas failed")
	expect.Equal(t, got.out, "")
}
