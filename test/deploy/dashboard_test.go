package deploy

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"amqp-supervisor/test/rig"
)

const dashboardFile = "deploy/grafana/dashboard.json"

// query is one of a dashboard's, with values in place of Grafana's variables for time.
type query struct{ title, expr, legend string }

var (
	labelValues = regexp.MustCompile(`^label_values\((.*), (\w+)\)$`)
	legendLabel = regexp.MustCompile(`\{\{(.*?)\}\}`)
	variable    = regexp.MustCompile(`\$(\w+)`)
)

func queriesOf(t *testing.T, text string) (queries []query) {
	t.Helper()
	var dashboard struct {
		Templating struct {
			List []struct{ Name, Type, Query string }
		}
		Panels []struct {
			Title   string
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	rig.Check(t, json.Unmarshal([]byte(strings.NewReplacer("$__rate_interval", "5m", "$__range", "1h").Replace(text)), &dashboard))
	var variables []string
	for _, v := range dashboard.Templating.List {
		if variables = append(variables, v.Name); v.Type == "query" {
			queries = append(queries, query{title: v.Name, expr: labelValues.ReplaceAllString(v.Query, "count by ($2) ($1)")})
		}
	}
	for _, p := range dashboard.Panels {
		for _, target := range p.Targets {
			queries = append(queries, query{p.Title, target.Expr, target.LegendFormat})
			for _, used := range variable.FindAllStringSubmatch(target.Expr, -1) {
				equal(t, used[0]+" is a variable", slices.Contains(variables, used[1]), true)
			}
		}
	}
	// A row that is saved collapsed has its panels inside it.
	equal(t, "queries found", len(queries), strings.Count(text, `"expr"`)+1)
	return queries
}

// faultsOf lists what a dashboard asks for in vain.
func faultsOf(t *testing.T, dashboard string) (faults []string) {
	t.Helper()
	for _, q := range queriesOf(t, dashboard) {
		for _, missing := range unserved(q.expr, served(t)) {
			faults = append(faults, q.title+" needs "+missing)
		}
		for _, label := range legendLabel.FindAllStringSubmatch(q.legend, -1) {
			if kept := grouping.FindStringSubmatch(q.expr); kept == nil || !slices.Contains(word.FindAllString(kept[2], -1), label[1]) {
				faults = append(faults, q.title+" is not grouped by "+label[1])
			}
		}
	}
	return faults
}

func TestDashboardSelectsSeriesThatTheBinaryServes(t *testing.T) {
	equal(t, "faults", strings.Join(faultsOf(t, read(t, inRepo(dashboardFile))), "\n"), "")
}

func TestDashboardShowsEveryMemorySeries(t *testing.T) {
	var shown []string
	for _, q := range queriesOf(t, read(t, inRepo(dashboardFile))) {
		if q.title == "Memory" {
			shown = append(shown, q.expr)
		}
	}
	contains(t, strings.Join(shown, "\n"), "supervisor_memory_limit_bytes", "supervisor_memory_held_bytes", "supervisor_memory_parked_bytes")
}

func TestDashboardCheckFindsMisspellings(t *testing.T) {
	for _, c := range []struct{ right, wrong, fault string }{
		{"supervisor_queue_backlog_messages", "supervisor_queue_backlog_message", "Backlog needs supervisor_queue_backlog_message"},
		{"supervisor_broker_connections{}", "supervsor_broker_connections", "needs supervsor_broker_connections"},
		{"supervisor_repairs_total{queue", "supervisor_repairs_total{queu", "Repairs needs queu=$queue"},
		{"retry|hold|dead", "retry|held|dead", "needs outcome=held"},
		{"by (queue, status)", "by (queue, outcome)", "Statuses needs outcome"},
		{"{{step}}", "{{steps}}", "Repairs is not grouped by steps"},
		{"supervisor_queue_state, queue)", "supervisor_queue_state, name)", "queue needs name"},
	} {
		contains(t, strings.Join(faultsOf(t, strings.Replace(read(t, inRepo(dashboardFile)), c.right, c.wrong, 1)), "\n"), c.fault)
	}
}

func TestDashboardQueriesArePromQL(t *testing.T) {
	check := func(dashboard string) (string, error) {
		rules := bytes.NewBufferString("groups:\n- name: dashboard\n  rules:\n")
		for i, q := range queriesOf(t, dashboard) {
			fmt.Fprintf(rules, "  - {record: query%d, expr: %q}\n", i, q.expr)
		}
		out, err := tool(t, "promtool", "check", "rules", write(t, filepath.Join(t.TempDir(), "rules.yaml"), rules.String())).CombinedOutput()
		return string(out), err
	}
	dashboard := read(t, inRepo(dashboardFile))
	out, err := check(dashboard)
	equal(t, out, err, nil)
	out, _ = check(strings.Replace(dashboard, "histogram_quantile", "histogram_quantil", 1))
	contains(t, out, "unknown function")
}

func TestDashboardCountsEachMessageOnceOverReplicas(t *testing.T) {
	queries := queriesOf(t, strings.ReplaceAll(read(t, inRepo(dashboardFile)), "$queue", "orders@shop/eu"))
	tests := bytes.NewBufferString("tests:\n")
	for title, c := range map[string]struct {
		series, values, labels string // each of two replicas has the series, with a value each minute
		want                   int
	}{
		"Backlog":           {`queue_backlog_messages{`, "40x10", `{queue="orders@shop/eu"}`, 40},
		"Waiting":           {`queue_waiting_messages{`, "40x10", `{queue="orders@shop/eu"}`, 40},
		"Set aside":         {`queue_set_aside_messages{`, "40x10", `{queue="orders@shop/eu"}`, 40},
		"Age of the oldest": {`queue_age_seconds{`, "40x10", `{queue="orders@shop/eu"}`, 40},
		"Empty in":          {`queue_empty_in_seconds{`, "40x10", `{queue="orders@shop/eu"}`, 40},
		"Limited by":        {`queue_limited_by{limit="order",`, "1x10", `{limit="order", queue="orders@shop/eu"}`, 2},
		"Share that fails":  {`messages_total{outcome="retry",`, "0+60x10", `{queue="orders@shop/eu"}`, 1},
		"Paused keys":       {`queue_paused_keys{`, "2x10", `{queue="orders@shop/eu"}`, 2},
		"Held keys":         {`queue_held_keys{`, "2x10", `{queue="orders@shop/eu"}`, 2},
		"Dead letters":      {`queue_dead_messages{`, "40x10", `{queue="orders@shop/eu"}`, 40},
		"Queues in trouble": {`queue_state{state="holding",`, "1x10", `{}`, 1},
		"Queues at risk":    {`queue_risks{loses_messages="true",`, "3x10", `{}`, 1},
		"Unacked":           {`queue_unacked_messages{`, "40x10", `{queue="orders@shop/eu"}`, 80},
		"Outcomes":          {`messages_total{outcome="ack",`, "0+60x10", `{outcome="ack"}`, 2},
	} {
		at := slices.IndexFunc(queries, func(q query) bool { return q.title == title })
		if at < 0 {
			t.Fatalf("there is no panel %s", title)
		}
		fmt.Fprintf(tests, `- interval: 1m
  input_series:
  - {series: 'supervisor_%[1]squeue="orders@shop/eu",instance="a"}', values: %[2]s}
  - {series: 'supervisor_%[1]squeue="orders@shop/eu",instance="b"}', values: %[2]s}
  promql_expr_test: [{expr: %q, eval_time: 10m, exp_samples: [{labels: %q, value: %d}]}]
`, c.series, c.values, queries[at].expr, c.labels, c.want)
	}
	output(t, tool(t, "promtool", "test", "rules", write(t, filepath.Join(t.TempDir(), "tests.yaml"), tests.String())))
}
