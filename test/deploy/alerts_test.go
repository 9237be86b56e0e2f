package deploy

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"amqp-supervisor/internal/health"
	"amqp-supervisor/test/rig"
)

const (
	alertRules = "deploy/prometheus/alerts.yaml"
	alertTests = "deploy/prometheus/alerts_test.yaml"
)

type rule struct{ Alert, Expr string }

func rules(t *testing.T) []rule {
	t.Helper()
	var file struct{ Groups []struct{ Rules []rule } }
	rig.Check(t, yaml.Unmarshal([]byte(read(t, inRepo(alertRules))), &file))
	equal(t, "groups", len(file.Groups), 1)
	return file.Groups[0].Rules
}

func TestAlertsFireAsPromtoolExpects(t *testing.T) {
	output(t, tool(t, "promtool", "test", "rules", inRepo(alertTests)))
	for _, r := range rules(t) {
		if !regexp.MustCompile(`alertname: ` + r.Alert + `\n.*\n\s*exp_alerts:\n`).MatchString(read(t, inRepo(alertTests))) {
			t.Errorf("no test makes %s fire", r.Alert)
		}
	}
}

func TestRunbookHasEveryStateAndAlert(t *testing.T) {
	runbook := read(t, inRepo("docs/runbook.md"))
	for _, state := range health.States {
		contains(t, runbook, "\n### "+string(state)+"\n")
	}
	for _, r := range rules(t) {
		contains(t, runbook, "\n| `"+r.Alert+"` |")
	}
}

func TestAlertsSelectSeriesThatTheBinaryServes(t *testing.T) {
	// Depths are served only once a broker has told them, and the check of policies once there is an API to ask.
	yaml := fmt.Sprintf("broker: {urls: [%q], management: {url: %[2]q}}\nqueues: [{name: orders, handler: {url: %[2]q}}]", startBroker(t).URL(), rig.NewHandler(t).URL())
	daemon := rig.Must(rig.Build(t.TempDir()))(t).Start(t, rig.WriteConfig(t, yaml)).AwaitOK()
	daemon.AwaitQueue("orders", "counted", func(q *health.QueueReport) bool { return q.Dead != nil && q.Backlog != nil })
	_, page := daemon.Get("/metrics")

	selector, matcher := regexp.MustCompile(`(supervisor_\w+)(\{.*?\})?`), regexp.MustCompile(`\w+="[^"]*"`)
	for _, r := range rules(t) {
		selectors := selector.FindAllStringSubmatch(r.Expr, -1)
		if len(selectors) == 0 && !strings.Contains(r.Expr, "up{") {
			t.Errorf("%s selects none of the daemon's series", r.Alert)
		}
		for _, s := range selectors {
			served := regexp.MustCompile(`(?m)^`+s[1]+`[{ ].*`).FindAllString(page, -1)
			for _, label := range matcher.FindAllString(s[2], -1) {
				served = slices.DeleteFunc(served, func(series string) bool { return !strings.Contains(series, label) })
			}
			if len(served) == 0 {
				t.Errorf("%s selects %s, which /metrics does not have", r.Alert, s[0])
			}
		}
	}
}
