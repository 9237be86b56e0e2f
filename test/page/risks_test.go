package page

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"amqp-supervisor/test/rig"
)

func (s *scene) startWithPolicies(yaml string) *rig.Daemon {
	s.Helper()
	return s.start(yaml, "SUPERVISOR_BROKER__MANAGEMENT__URL="+suite.Broker.ManagementURL(), "SUPERVISOR_HEALTH__RECONCILE_INTERVAL=1s")
}

// setPolicies has a shell split commands into their words, and runs them against the test's broker.
func (s *scene) setPolicies(commands string) {
	s.Helper()
	script := `rabbitmqctl() { printf '%s\t' "$@"; echo; }; ` + commands
	for line := range strings.Lines(string(rig.Must(exec.CommandContext(s.Context(), "sh", "-c", script).Output())(s.T))) {
		words := strings.Split(strings.TrimSpace(line), "\t")
		rig.Check(s.T, suite.Broker.Ctl(words...))
		s.Cleanup(func() { suite.Broker.ClearPolicy(s.T, "/", words[len(words)-3]) })
	}
}

func TestTheRisksOfOnePolicyHaveOneRemedy(t *testing.T) {
	s := newScene(t)
	const policy, count = "<b>tidy</b>", 6
	suite.Broker.SetPolicy(t, "/", policy, "^risky", `{"message-ttl": 600000}`)
	t.Cleanup(func() { suite.Broker.ClearPolicy(t, "/", policy) })
	var queues strings.Builder
	for i := range count {
		fmt.Fprintf(&queues, "{name: risky.%d, retry: {mode: memory}}, ", i)
	}
	b := open(t, s.startWithPolicies("queues: ["+queues.String()+"{name: safe}]").URL+"/")
	b.awaitTexts("#headline", fmt.Sprintf("%d of %d queues can lose messages", count, count+1))
	b.click("#risks summary")
	b.awaitTexts("#risks .subject", fmt.Sprintf("Can lose messages: %d queues, by policy %s", 2*count, policy))
	b.awaitText("#risks", fmt.Sprintf("risky.3.dead and %d more", count-4), "dead letters are dropped")
	b.screenshot("risks")

	b.click("#risks summary")
	b.click(row(6, ".risk a"))
	b.awaitTexts(".risk", "Can lose messages policy "+policy)
	b.awaitTexts("#risks .names", "risky.5", "risky.5.dead")
	b.requireFitsPhone()
	b.screenshot("risks-phone")

	b.eval(`addEventListener('copy', () => { window.copied = getSelection().toString() })`)
	b.click("#risks .copy")
	b.awaitText("#toast", "Copied the remedy")
	remedy := run(b, chromedp.Evaluate[string](`copied`))
	if commands := strings.Count(remedy, "rabbitmqctl"); commands > 2 {
		t.Fatalf("the remedy has %d commands: %s", commands, remedy)
	}
	s.setPolicies(remedy)
	b.awaitTexts("#headline", "Every queue is healthy")
	b.awaitTexts("#risks, .risk")
}

func TestAHeldQueueSaysThatItsMessagesExpire(t *testing.T) {
	s := newScene(t)
	d := s.start(withAdmin + `queues: [{name: perishable, arguments: {x-message-ttl: 60000}}]`)
	b := open(t, d.URL+"/")
	b.awaitTexts(".risk a", "Can lose messages")
	b.click(".toggle")
	b.awaitText("#question-warning", "Messages are lost as they wait", "x-message-ttl: 60000")
	b.click("#question .cancel")

	s.handler.Stop()
	s.Send("perishable", "hello")
	b.awaitText(".queue", "holding", "Messages are being lost", "x-message-ttl: 60000")
	b.screenshot("expiring")
}
