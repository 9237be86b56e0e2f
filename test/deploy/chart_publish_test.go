package deploy

import (
	"slices"
	"strings"
	"testing"
)

const onlyATarget = "config: {publish: [{name: events, exchange: shop, token: t}]}"

func TestChartSendsPublishersToReadyPodsOnly(t *testing.T) {
	m := render(t, onlyATarget)
	equal(t, "the target", m.loadConfig(t).Publish[0].Name, "events")
	service := slices.DeleteFunc(m.all("Service"), func(o object) bool { return o.Metadata.Name != "shop-supervisor-publish" }).find(t, "Service")
	equal(t, "pods that are not ready", service.Spec.PublishesNotReady, false)
	contains(t, output(t, helm(t, []string{"install", "--dry-run=client", "--namespace", "prod", "shop"}, onlyATarget)),
		"http://shop-supervisor-publish.prod:8080/publish/events")
}

func TestChartKeepsAPublishingPodUpUntilItHasLeftTheService(t *testing.T) {
	for _, c := range []struct {
		values, kubernetes string
		sleeps             bool
		grace              int
	}{{onlyATarget, "1.30.0", true, 35}, {onlyATarget, "1.29.0", false, 30}, {oneQueue, "1.30.0", false, 30}} {
		deployment := parseManifest(t, output(t, helm(t, []string{"template", "--kube-version", c.kubernetes, "shop"}, c.values))).find(t, "Deployment")
		equal(t, "it sleeps on "+c.kubernetes, strings.Contains(deployment.text, "preStop: {sleep: {seconds: 5}}"), c.sleeps)
		equal(t, "the grace period on "+c.kubernetes, deployment.Spec.Template.Spec.GraceSeconds, c.grace)
	}
}
