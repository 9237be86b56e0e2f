package deploy

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// series is a set of labels. As in Prometheus, the name is one of them.
type series map[string]string

const nameLabel = "__name__"

var (
	sampleLine = regexp.MustCompile(`(?m)^(\w+)(\{.*\})? `)
	selector   = regexp.MustCompile(`(\w+)\{(.*?)\}`)
	matcher    = regexp.MustCompile(`(\w+)(=~|!~|!=|=)"(.*?)"`)
	grouping   = regexp.MustCompile(`\b(by|without|on|ignoring) ?\((.*?)\)`)
	// What is left of a query without these is the names of series that have no matchers.
	notAName = regexp.MustCompile(`\[.*?\]|\w+ *\(|\b(and|or|unless|bool|offset|\d[\w.]*)\b`)
	word     = regexp.MustCompile(`\w+`)
)

var scraped struct {
	sync.Once
	series []series
}

// served is what Prometheus would have of a daemon that has seen a message through.
func served(t *testing.T) []series {
	t.Helper()
	scraped.Do(func() {
		for _, sample := range sampleLine.FindAllStringSubmatch(scrape(t)+"up 1\n", -1) {
			s := series{nameLabel: sample[1], "job": "amqp-supervisor", "instance": "10.1.0.7:8080", "pod": "supervisor-1"}
			for _, label := range matcher.FindAllStringSubmatch(sample[2], -1) {
				s[label[1]] = label[3]
			}
			scraped.series = append(scraped.series, s)
		}
	})
	return scraped.series
}

// scrape gives the daemon all that some series need: a broker, an API to ask about policies, an answer, fair_by, several addresses,
// a stream, a backlog that falls, a pause and a certificate.
func scrape(t *testing.T) string {
	dns := rig.Must(rig.StartDNS())(t)
	defer dns.Close()
	dns.Set("pods.test", "127.0.0.1", "127.0.0.2")
	pods, port := rig.NewPods(t, nil, "127.0.0.1", "127.0.0.2")
	broker := startBroker(t)
	certificate := rig.NewCertificate(t, "client", nil)
	config := fmt.Sprintf(`
broker: {urls: [%q], management: {url: %q}}
defaults: {handler: {url: 'http://pods.test:%s'}}
queues:
  - {name: orders, fair_by: routing_key}
  - {name: audit, type: stream, stream: {group: g}}
  - {name: slow, rate_limit: 5}
  - {name: paused, paused: true, handler: {url: 'https://pods.test', tls: {cert_file: %q, key_file: %q}}}
publish: [{name: orders, queue: orders, token: t}]
`, broker.URL(), pods[0].URL(), port, certificate.CertFile, certificate.KeyFile)
	daemon := dns.Build(t).Start(t, rig.WriteConfig(t, config), "NO_PROXY=*").AwaitOK()
	client := rig.NewClient(t, broker.URL())
	client.Send("orders", "m")
	client.Send("slow", rig.Numbers(500)...)
	daemon.AwaitQueue("slow", "falling", func(q *health.QueueReport) bool { return q.EmptyInSeconds != nil })
	daemon.AwaitQueue("orders", "counted", func(q *health.QueueReport) bool {
		return q.Dead != nil && q.Waiting != nil && q.Backlog != nil && q.Totals.Ack == 1 && len(q.Addresses) > 0
	})
	_, page := daemon.Get("/metrics")
	return page
}

// unserved lists the names, labels and fixed values in a query that are not among the series.
func unserved(query string, all []series) (missing []string) {
	selectors := selector.FindAllStringSubmatch(query, -1)
	rest := notAName.ReplaceAllString(grouping.ReplaceAllString(selector.ReplaceAllString(query, ""), ""), "")
	for _, name := range word.FindAllString(rest, -1) {
		selectors = append(selectors, []string{name, name, ""})
	}
	var selected []series
	for _, s := range selectors {
		named := slices.DeleteFunc(slices.Clone(all), func(candidate series) bool { return candidate[nameLabel] != s[1] })
		if len(named) == 0 {
			missing = append(missing, s[1])
		}
		for _, m := range matcher.FindAllStringSubmatch(s[2], -1) {
			for value := range strings.SplitSeq(m[3], "|") {
				if !hasLabel(named, m[1], value) {
					missing = append(missing, m[1]+"="+value)
				}
			}
		}
		selected = append(selected, named...)
	}
	for _, g := range grouping.FindAllStringSubmatch(query, -1) {
		for _, label := range word.FindAllString(g[2], -1) {
			if !hasLabel(selected, label, "$any") {
				missing = append(missing, label)
			}
		}
	}
	if len(selectors) == 0 {
		missing = append(missing, "any series")
	}
	return missing
}

// hasLabel takes a value that starts with $ for a variable, which may be anything.
func hasLabel(all []series, label, value string) bool {
	return slices.ContainsFunc(all, func(s series) bool {
		actual, has := s[label]
		return has && (actual == value || strings.HasPrefix(value, "$"))
	})
}
