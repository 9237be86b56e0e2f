package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

const withAPI = "broker: {urls: ['<BROKER>'], management: {url: '<API>'}}\n"

func (s *scene) awaitRisk(d *rig.Daemon, queue, words string) {
	s.Helper()
	d.AwaitQueue(s.q, "at risk by "+words, func(q *health.QueueReport) bool {
		return slices.ContainsFunc(q.Risks, func(r health.Risk) bool { return r.Queue == queue && strings.Contains(r.Effect, words) })
	})
}

// applyRemedies runs the commands that check has printed, as a shell reads them.
func (s *scene) applyRemedies(out string) {
	s.Helper()
	for _, command := range regexp.MustCompile(`remedy: rabbitmqctl (.*)`).FindAllStringSubmatch(out, -1) {
		words := rig.Must(exec.Command("sh", "-c", `printf '%s\n' `+command[1]).Output())(s.T)
		rig.Check(s.T, suite.Broker.Ctl(strings.Split(strings.TrimSpace(string(words)), "\n")...))
	}
}

func TestCheckNamesRisksAndItsRemediesEndThem(t *testing.T) {
	s := newScene(t).inOwnVHost()
	s.needsAQueue(aboutPolicies)
	suite.Broker.SetPolicy(t, s.vhost, "it's for all", `^(?!amq\.)`, `{"expires": 600000, "overflow": "drop-head", "max-length": 1000, "alternate-exchange": "harmless"}`)
	suite.Broker.Manage(t, "PUT", "operator-policies/"+s.vhost+"/cap", `{"pattern": "dead$", "definition": {"delivery-limit": 5}, "apply-to": "queues"}`)
	config := untyped + strings.Replace(withAPI, "management: {", "management: {password: secret, username: "+s.addUser("secret", "^$", "^$", "^$")+", ", 1)
	out, status := s.check(config, "--connect")
	equal(t, "exit status", status, 1)
	contains(t, out,
		`risk of loss: queue "`+s.q+`", policy "it's for all": with max-length: 1000`,
		`queue "`+s.q+`.retry.100ms", policy "it's for all": with overflow: drop-head, retries return at most once`,
		`queue "`+s.q+`.dead", policy "it's for all": with expires: 600000`,
		`queue "`+s.q+`.dead", operator policy "cap": with delivery-limit: 5`, `"alternate-exchange":"harmless"`)
	equal(t, "the queue", s.Inspect(s.q).Messages, -1)

	risks := regexp.MustCompile(`(?m)^(risk|  remedy).*$`)
	wholeBroker, oneVHost := filepath.Join(t.TempDir(), "all.json"), filepath.Join(t.TempDir(), "one.json")
	rig.Check(t, suite.Broker.Ctl("export_definitions", wholeBroker))
	rig.Check(t, os.WriteFile(oneVHost, []byte("\ufeff"+suite.Broker.Manage(t, "GET", "definitions/"+s.vhost, "")), 0o600))
	for _, export := range []string{wholeBroker, oneVHost} {
		fromExport, status := s.check(untyped, "--definitions", export)
		equal(t, "exit status", status, 1)
		equal(t, "the risks in "+export, fmt.Sprint(risks.FindAllString(fromExport, -1)), fmt.Sprint(risks.FindAllString(out, -1)))
	}

	s.applyRemedies(out)
	out, status = s.check(config, "--connect")
	equal(t, out, status, 0)
	lacks(t, out, "risk")
	s.start(untyped)
	inForce := rig.Must(suite.Broker.Run("rabbitmqctl", "list_queues", "-p", s.vhost, "name", "policy", "operator_policy"))(t)
	inForce = regexp.MustCompile(`(?m)^supervisor\.pauses\t.*$`).ReplaceAllString(inForce, "") // it holds no message of the user's
	equal(t, "shields in force: "+inForce, strings.Count(inForce, "supervisor-"), 3)
	lacks(t, inForce, "for all", "cap")
}

func TestRejectWithNowhereToGoIsARisk(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(aboutPolicies)
	s.declareSource(amqp.Table{"x-dead-letter-exchange": s.q + ".dlx"})
	s.Declare(s.q+".kept", nil)
	config := withAPI + queue("declare: false, dead_letter: reject")
	for _, step := range []struct {
		words string
		mend  func(*amqp.Channel) error
	}{
		{"does not exist", func(ch *amqp.Channel) error {
			return ch.ExchangeDeclare(s.q+".dlx", "fanout", true, false, false, false, nil)
		}},
		{"has no binding", func(ch *amqp.Channel) error { return ch.QueueBind(s.q+".kept", "", s.q+".dlx", false, nil) }},
		{"Policies were checked", func(*amqp.Channel) error { return nil }},
	} {
		out, status := s.check(config, "--connect")
		equal(t, out, status, 0)
		equal(t, out, strings.Contains(out, "instead"), step.words != "Policies were checked")
		contains(t, out, step.words)
		s.Do(step.mend)
	}
}

func TestRiskThatComesLaterShowsEverywhere(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(aboutPolicies)
	d := s.start(withAPI)
	d.AwaitLog("policies are checked")
	series := `supervisor_queue_risks{loses_messages="true",queue="` + s.q + `"}`
	equal(t, series, d.Metric(series), 0)
	s.setPolicy(`{"message-ttl": 60000}`)
	s.awaitRisk(d, s.q+".dead", "dead letters are dropped")
	equal(t, series, d.Metric(series), 2)
	status, _ := d.CLI("status")
	d.AwaitLog(s.q + `.dead\"`)
	for _, text := range []string{status, d.Output.String()} {
		contains(t, text, "policy-of-"+s.q, "message-ttl: 60000", "rabbitmqctl set_policy")
	}
	suite.Broker.ClearPolicy(t, s.vhost, "policy-of-"+s.q)
	d.AwaitLog("no risk on the broker remains")
}

func TestBrokenManagementAPIAffectsNoDelivery(t *testing.T) {
	t.Parallel()
	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	t.Cleanup(silent.Close)
	for name, c := range map[string]struct{ keys, shows string }{
		"absent":   {"url: 'http://" + rig.Loopback(rig.FreePort()) + "'", "connection refused"},
		"refusing": {"url: '<API>', password: not-this-one", "401"},
		"no API":   {"url: '<HANDLER>'", "does not answer as the management API would"},
		"silent":   {"url: '" + silent.URL + "'", ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.quorumQueue(nil)
			s.Send(s.q, "waiting")
			d := s.start("broker: {urls: ['<BROKER>'], management: {" + c.keys + "}}\n" + queue("declare: false"))
			s.handler.AwaitAccepted("waiting")
			rig.Await(t, "the cause", func() bool { return strings.Contains(d.Overview().Broker.Policies.Error, c.shows) })
			equal(t, "policies_checked", d.Metric("supervisor_policies_checked"), 0)
			lacks(t, d.Output.String(), "not-this-one")
		})
	}
}

func TestAThousandQueuesCostTheAPIAFewReads(t *testing.T) {
	s := newScene(t).inOwnVHost()
	s.needsAQueue(readsNoMessage)
	s.declareSource(nil)
	var reads, others atomic.Int64
	upstream := httputil.NewSingleHostReverseProxy(rig.Must(url.Parse(suite.Broker.ManagementURL()))(t))
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if reads.Add(1); r.Method != http.MethodGet {
			others.Add(1)
		}
		upstream.ServeHTTP(w, r)
	}))
	defer api.Close()
	_, queues := s.manyQueues(1000)
	s.proxy.Refuse(true) // the queues need not be made for this
	d := s.launch(queues + "broker: {urls: ['<BROKER>'], management: {url: '" + api.URL + "/api/'}}\nhealth: {reconcile_interval: 1h}")
	d.AwaitLog("policies are checked")
	equal(t, "requests", reads.Load(), 6)
	equal(t, "requests that write", others.Load(), 0)
}

func TestRetryThatComesBackEarlyWaitsOutItsDelay(t *testing.T) {
	s := newScene(t)
	suite.Broker.SetPolicy(t, s.vhost, s.q, "^"+s.q+`\.retry`, `{"message-ttl": 100}`)
	s.handler.Answer(failingOnce)
	d := s.start(queue("retry: {delays: [3s]}"))
	s.Send(s.q, "m")
	requests := s.handler.AwaitRequests(2)
	if gap := requests[1].At.Sub(requests[0].At); gap < 2900*time.Millisecond {
		t.Errorf("retried after %s", gap)
	}
	s.awaitRisk(d, s.q, "retries come back early")
}

const classicWaits = "defaults: {type: classic, retry: {queue_type: classic, delays: [100ms]}, handler: {url: '<HANDLER>'}}\n"

func TestRetriesOutlastAPolicyThatExpiresWaitQueues(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ config, atRisk, awaited string }{
		"classic ones are kept alive":                 {classicWaits, "", ""},
		"quorum ones are avoided":                     {untyped + withAPI, ".retry.8s", "expires"},
		"or else once the dead queue keeps vanishing": {untyped, ".dead", "deleted again and again"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.setPolicy(`{"expires": 2000}`)
			s.handler.Answer(failingOnce)
			d := s.start(c.config + queue("retry: {delays: [8s]}"))
			if c.awaited != "" {
				s.awaitRisk(d, s.q+c.atRisk, c.awaited)
			}
			s.requireAllDeliver([]string{s.q}, "")
		})
	}
}

func TestRetriesOfAFullQueueAreKeptAndShown(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]string{"classic wait queues are avoided": classicWaits, "quorum ones show what is stuck": untyped} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.needsAQueue(aboutPolicies)
			s.declareSource(amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
			release := s.handler.Stall()
			d := s.start(config + withAPI + queue("declare: false, concurrency: 1, prefetch: 1, rate_limit: 0.5"))
			for _, body := range []string{"failing", "holds the prefetch", "fills the queue"} {
				rig.Await(t, "room for "+body, func() bool { return s.Route("", s.q, amqp.Publishing{Body: []byte(body)}) })
				if body == "holds the prefetch" {
					s.handler.AwaitRequests(1)
					s.handler.Always(200)
					release(500)
				}
			}
			s.handler.AwaitAccepted("holds the prefetch", "fills the queue")
			if config == classicWaits {
				s.handler.AwaitAccepted("failing")
				return
			}
			lacks(t, d.AwaitState(s.q, health.Idle).Reason, "nothing waits")
			equal(t, "waiting", *d.AwaitState(s.q, health.Idle, "1 retries are due", "stuck").Waiting, 1)
		})
	}
}

func TestManagementAPITellsALostStandby(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(aboutPolicies)
	s.declareSource(amqp.Table{"x-queue-type": "quorum", "x-single-active-consumer": true})
	rig.Must(s.Channel().Consume(s.q, "", false, false, false, false, nil))(t)
	// Without the API, the next refresh would come after 90 s.
	d := s.start(withAPI + queue("declare: false") + "health: {probe_interval: 100ms, reconcile_interval: 1s}")
	d.AwaitState(s.q, health.Standby)
	tags := s.proxy.QueueTags()
	rig.Await(t, "the API to list the standby", func() bool {
		return strings.Contains(suite.Broker.Manage(t, "GET", "consumers", ""), tags[len(tags)-1])
	})
	listed := time.Now()
	rig.Await(t, "a reading that has it", func() bool { return d.Overview().Broker.Policies.CheckedAt.After(listed) })
	s.awaitProbes(3)
	s.awaitResubscribed(func() { equal(t, "lost consumers", s.proxy.LoseConsumers(s.q), 1) })
}
