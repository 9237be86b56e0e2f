package deploy

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"amqp-supervisor/test/rig"
)

const (
	chart         = "deploy/helm/supervisor"
	exampleValues = "deploy/helm/example-values.yaml"
	oneQueue      = "config: {queues: [{name: orders, handler: {url: 'http://orders:3000/'}}]}"
)

// helm runs a command on the chart, with each of values as one more file.
func helm(t *testing.T, command []string, values ...string) *exec.Cmd {
	t.Helper()
	cmd := tool(t, "helm", append(command, inRepo(chart))...)
	for _, text := range values {
		cmd.Args = append(cmd.Args, "--values", write(t, filepath.Join(t.TempDir(), "values.yaml"), text))
	}
	cmd.Env = append(os.Environ(), "KUBECONFIG="+os.DevNull)
	return cmd
}

func render(t *testing.T, values ...string) manifest {
	t.Helper()
	return parseManifest(t, output(t, helm(t, []string{"template", "shop"}, values...)))
}

func TestChartPassesLint(t *testing.T) {
	output(t, helm(t, []string{"lint", "--strict"}, read(t, inRepo(exampleValues))))
}

func TestChartNeedsOnlyAQueueAndNoCustomResources(t *testing.T) {
	m := render(t, oneQueue)
	var kinds []string
	for _, o := range m {
		kinds = append(kinds, o.Kind)
	}
	slices.Sort(kinds)
	equal(t, "kinds", strings.Join(kinds, " "), "ConfigMap Deployment PodDisruptionBudget Service Service")
	equal(t, "the queue", m.loadConfig(t).Queues[0].Name, "orders")
	contains(t, m.find(t, "Deployment").text, "replicas: 2", "enableServiceLinks: false", "readOnlyRootFilesystem: true")
}

func TestChartExampleGetsItsSecrets(t *testing.T) {
	cfg := render(t, read(t, inRepo(exampleValues))).loadConfig(t)
	equal(t, "the admin token", cfg.HTTP.AdminToken.Reveal(), sampleSecret)
	equal(t, "the password", read(t, cfg.Broker.PasswordFile), "mounted")
	equal(t, "the outcome of 409", cfg.Queues[0].Handler.OnStatus[409], "ack")
	equal(t, "warnings", strings.Join(cfg.Warnings, "\n"), "")
}

func TestChartCanParkBodiesOnDisk(t *testing.T) {
	render(t, oneQueue).checkParking(t)
	render(t, read(t, inRepo(exampleValues))).checkParking(t)
}

func TestChartKeepsLargeIntegersWhole(t *testing.T) {
	m := render(t, read(t, inRepo(exampleValues)),
		"keda: {backlog: {orders.created: 2000000}}\nconfig: {defaults: {arguments: {x-unheard-of: 2592000000}}}")
	equal(t, "the argument", m.loadConfig(t).Queues[0].Arguments["x-unheard-of"] == int64(2592000000), true)
	equal(t, "KEDA's target", m.find(t, "ScaledObject").Spec.Triggers[0].Metadata["value"], "2000000")
}

func TestChartLeavesReplicasToKEDA(t *testing.T) {
	equal(t, "replicas", render(t, read(t, inRepo(exampleValues))).find(t, "Deployment").Spec.Replicas, nil)
}

func TestChartSendsKEDAToTheQueuesVirtualHost(t *testing.T) {
	for _, c := range []struct{ config, id, name, vhost string }{
		{"queues: [{name: q, vhost: shop/eu}, {name: q}]", "q", "q", ""},
		{"queues: [{name: q, vhost: shop/eu}, {name: q}]", "q@shop/eu", "q", "shop/eu"},
		{"queues: [{name: q, vhost: /}]", "q", "q", "/"},
		{"queues: [{name: q, vhost: 2024}]", "q@2024", "q", "2024"},
		{"queues: [{name: q@home}]", "q@home", "q@home", ""},
		{"defaults: {vhost: shop}, queues: [{name: q}, {name: q, vhost: mail}]", "q@shop", "q", "shop"},
		{"defaults: {vhost: shop}, queues: [{name: q, vhost: ''}]", "q", "q", ""},
	} {
		m := render(t, "config: {"+c.config+"}\nkeda: {enabled: true, urlSecret: {name: url}, backlog: {"+c.id+": 5}}")
		trigger := m.find(t, "ScaledObject").Spec.Triggers[0].Metadata
		equal(t, c.id+" among "+c.config, [2]string{trigger["queueName"], trigger["vhostName"]}, [2]string{c.name, c.vhost})
	}
}

func TestChartHasKEDACountWhatIsSetAside(t *testing.T) {
	const overview = "http://shop-supervisor.prod.svc:8080/api/v1/queues?queue="
	for _, c := range []struct{ config, id, asked string }{
		{"queues: [{name: q}]", "q", ""},
		{"queues: [{name: q, fair_by: routing_key}]", "q", "q"},
		{"queues: [{name: a&b, vhost: shop/eu, fair_by: routing_key}]", "a&b", "a%26b%40shop%2Feu"},
		{"defaults: {fair_by: routing_key}, queues: [{name: q}]", "q", "q"},
		{"defaults: {fair_by: routing_key}, queues: [{name: q, fair_by: ''}]", "q", ""},
	} {
		values := "config: {" + c.config + "}\nkeda: {enabled: true, urlSecret: {name: url}, backlog: {" + c.id + ": 2000000}}"
		m := parseManifest(t, output(t, helm(t, []string{"template", "--namespace", "prod", "shop"}, values)))
		var got []string
		for _, trigger := range m.find(t, "ScaledObject").Spec.Triggers {
			got = append(got, trigger.Type, trigger.Metadata["url"], trigger.Metadata["valueLocation"], trigger.Metadata["targetValue"])
		}
		want := "rabbitmq"
		if c.asked != "" {
			want += " metrics-api " + overview + c.asked + " queues.0.backlog 2000000"
		}
		equal(t, "the triggers for "+c.config, strings.Join(strings.Fields(strings.Join(got, " ")), " "), want)
	}
}

func TestChartRefusesAQueueThatKEDACouldNotFind(t *testing.T) {
	for queues, want := range map[string]string{
		"{name: q, vhost: a}, {name: q, vhost: b}": "write one of q@a, q@b",
		"{name: q, vhost: '${VHOST}'}":             "KEDA cannot read",
	} {
		out, err := helm(t, []string{"template", "shop"}, "config: {queues: ["+queues+"]}\nkeda: {enabled: true, urlSecret: {name: url}, backlog: {q: 5}}").CombinedOutput()
		equal(t, "refused", err != nil, true)
		contains(t, string(out), want)
	}
}

func TestChartIsScrapedAsTheJobThatAlertsWatch(t *testing.T) {
	m := render(t, oneQueue, "serviceMonitor: {enabled: true, labels: {release: prometheus}}")
	monitor := m.find(t, "ServiceMonitor")
	equal(t, "the added label", monitor.Metadata.Labels["release"], "prometheus")
	var scraped []string
	for _, service := range m.all("Service") {
		for _, port := range service.Spec.Ports {
			if port.Name == monitor.Spec.Endpoints[0].Port {
				scraped = append(scraped, service.Metadata.Name)
				contains(t, read(t, inRepo(alertRules)), `up{job="`+service.Metadata.Labels[monitor.Spec.JobLabel]+`"}`)
			}
		}
	}
	equal(t, "the services that are scraped", strings.Join(scraped, " "), "shop-supervisor")
}

func TestChartHasANameForAllPods(t *testing.T) {
	const listen = "config: {http: {listen: ':9090'}}"
	m := render(t, oneQueue, listen)
	headless := slices.DeleteFunc(m.all("Service"), func(o object) bool { return o.Spec.ClusterIP != "None" }).find(t, "Service")
	equal(t, "pods that are not ready", headless.Spec.PublishesNotReady, true)
	equal(t, "the port, which nothing maps", headless.Spec.Ports[0].Port, 9090)
	var selector map[string]string
	rig.Check(t, headless.Spec.Selector.Decode(&selector))
	equal(t, "it selects the pods", maps.Equal(selector, m.find(t, "Deployment").Spec.Template.Metadata.Labels), true)
	contains(t, output(t, helm(t, []string{"install", "--dry-run=client", "shop"}, oneQueue, listen)), "status --all --addr "+headless.Metadata.Name+":9090")
}

func TestChartFollowsShutdownTimeoutAndPort(t *testing.T) {
	for timeout, want := range map[string]int{"null": 30, "1m30s": 95, "2500ms": 7, "1.5h": 5405} {
		m := render(t, oneQueue, "config: {http: {listen: '[::]:9090'}, shutdown_timeout: "+timeout+"}")
		pod := m.find(t, "Deployment").Spec.Template.Spec
		equal(t, "the grace period for "+timeout, pod.GraceSeconds, want)
		equal(t, "the port", pod.Containers[0].Ports[0].Number, 9090)
	}
}

func TestChartRollsPodsOnlyForKeysThatNeedARestart(t *testing.T) {
	before := render(t, oneQueue).find(t, "Deployment").text
	for change, rolls := range map[string]bool{
		"broker: {heartbeat: 5s}":        true,
		"http: {listen: '0.0.0.0:8080'}": true,
		"log: {format: text}":            true,
		"memory_limit: 256MiB":           true,
		"log: {level: debug}":            false,
		"http: {admin_token: other}":     false,
		"health: {stall_after: 20s}":     false,
		"defaults: {concurrency: 2}":     false,
	} {
		after := render(t, oneQueue, "config: {"+change+"}").find(t, "Deployment").text
		equal(t, "the pods roll for "+change, after != before, rolls)
	}
}

func TestChartRefusesValuesThatCannotWork(t *testing.T) {
	for values, want := range map[string]string{
		"config: {queues: []}":                                              "config.queues is empty",
		"config: {shutdown_timeout: 25}":                                    "plain duration",
		"config: {shutdown_timeout: '${TIMEOUT}'}":                          "plain duration",
		"config: {http: {listen: '127.0.0.1:8080'}}":                        "probes can reach",
		"env: [{name: SUPERVISOR_SHUTDOWN_TIMEOUT, value: 5m}]":             "set that key under config",
		"replicaCount: 3":                                                   "replicaCount",
		"keda: {minReplicas: 0}":                                            "minReplicas",
		"keda: {enabled: true}":                                             "keda.backlog is empty",
		"keda: {enabled: true, backlog: {orders: 5}}":                       "keda.urlSecret.name is empty",
		"keda: {enabled: true, backlog: {orders: 5}, minReplicas: 11}":      "above keda.maxReplicas",
		"keda: {enabled: true, backlog: {mail: 5}, urlSecret: {name: url}}": "not in config.queues",
	} {
		out, err := helm(t, []string{"template", "shop"}, oneQueue, values).CombinedOutput()
		if err == nil || !strings.Contains(string(out), want) {
			t.Errorf("%s: want an error with %q, got %v:\n%.500s", values, want, err, out)
		}
	}
}
