package deploy

import (
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"amqp-supervisor/internal/observe/health"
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
	runbook := read(t, inRepo("docs/reference/runbook.md"))
	for _, state := range health.States {
		contains(t, runbook, "\n### "+string(state)+"\n")
	}
	for _, r := range rules(t) {
		contains(t, runbook, "\n| `"+r.Alert+"` |")
	}
}

func TestAlertsSelectSeriesThatTheBinaryServes(t *testing.T) {
	for _, r := range rules(t) {
		equal(t, "what "+r.Alert+" needs and /metrics lacks", strings.Join(unserved(r.Expr, served(t)), " "), "")
	}
}
