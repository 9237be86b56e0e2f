package blame

import (
	"cmp"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/handler/webhook"
	"amqp-supervisor/test/expect"
)

func status(code int) *delivery.Result {
	return &delivery.Result{Outcome: webhook.Classify(code, nil), Status: code}
}

var (
	later    = &delivery.Result{Outcome: delivery.Later, Status: 202}
	refused  = &delivery.Result{Reach: delivery.NotSent, Outcome: delivery.Hold}
	broken   = &delivery.Result{Reach: delivery.Unanswered, Outcome: delivery.Retry}
	crashed  = &delivery.Result{Reach: delivery.Unanswered, Outcome: delivery.Retry, HandlerDown: true}
	timedOut = &delivery.Result{Reach: delivery.Unanswered, Outcome: delivery.Retry, TimedOut: true}
)

func TestRules(t *testing.T) {
	// Nine attempts are left unless a row says that it is the last.
	last, batch := Situation{AttemptsLeft: 1}, Situation{Batched: true}
	decided := make([]bool, len(rules))
	for name, row := range map[string]struct {
		result    *delivery.Result
		situation Situation
		evidence  Evidence
		want      Action
	}{
		"accepted on a lost channel": {status(200), Situation{ChannelLost: true}, Evidence{}, ReturnToBroker},
		"accepted":                   {status(204), last, Evidence{}, Ack},
		"accepted at shutdown":       {status(200), Situation{Stopping: true}, Evidence{}, Ack},
		"failed at shutdown":         {status(500), Situation{Stopping: true, AttemptsLeft: 1}, Evidence{}, ReturnToBroker},
		"turned down at shutdown":    {status(422), Situation{Stopping: true}, Evidence{}, DeadLetter},

		"later, at the last attempt": {later, last, Evidence{}, Postpone},
		"later, for a batch":         {later, batch, Evidence{}, Postpone},
		"later, for too long":        {later, Situation{GivenUp: true}, Evidence{}, GiveUp},

		"refused":                         {refused, last, Evidence{}, Resend},
		"a hold":                          {status(404), last, Evidence{}, Resend},
		"a hold again, during a hold":     {status(404), last, Evidence{Own: true, Outage: true}, Resend},
		"404 again amid successes":        {status(404), Situation{}, Evidence{Own: true}, Retry},
		"302 again, the last attempt":     {status(302), last, Evidence{Own: true}, DeadLetter},
		"503 again amid successes":        {status(503), last, Evidence{Own: true}, Defer},
		"401 again amid successes":        {status(401), last, Evidence{Own: true}, Defer},
		"502 again beside other requests": {status(502), last, Evidence{Own: true, Outage: true}, Isolate},
		"502 again, alone":                {status(502), Situation{}, Evidence{Own: true, NoOverlap: true}, Retry},
		"a hold again, for a batch":       {status(503), batch, Evidence{Own: true}, Isolate},

		"unanswered in an outage":           {timedOut, last, Evidence{Outage: true, FailsAgain: true, Pending: true}, Resend},
		"an unanswered batch":               {broken, batch, Evidence{Pending: true}, Resend},
		"unanswered, with no evidence yet":  {timedOut, last, Evidence{Pending: true, FirstTime: true}, AwaitEvidence},
		"unanswered beside others":          {broken, last, Evidence{OthersUnanswered: true}, Resend},
		"unanswered, and no other to try":   {timedOut, last, Evidence{NeedsComparison: true}, Resend},
		"in flight as the handler went":     {crashed, last, Evidence{FirstTime: true, HandlerDown: true}, Resend},
		"the handler goes down again":       {crashed, Situation{}, Evidence{HandlerDown: true, Cost: 2}, Retry},
		"alone after others were answered":  {crashed, Situation{}, Evidence{Pending: true, FailsAgain: true, HandlerDown: true}, Retry},
		"the only one unanswered":           {timedOut, Situation{}, Evidence{FirstTime: true}, Retry},
		"timed out in a crowd":              {timedOut, last, Evidence{Overloaded: true}, Resend},
		"unanswered by one instance":        {broken, last, Evidence{FirstTime: true, OtherAddresses: true}, Resend},
		"unanswered by another, too":        {broken, Situation{}, Evidence{OtherAddresses: true}, Retry},
		"earlier tries use up its attempts": {crashed, Situation{AttemptsLeft: 3}, Evidence{Cost: 3}, DeadLetter},

		"503 again, for too long":            {status(503), Situation{GivenUp: true}, Evidence{Own: true}, GiveUp},
		"503 for too long, in an outage":     {status(503), Situation{GivenUp: true}, Evidence{Own: true, Outage: true}, Resend},
		"timed out in a crowd, for too long": {timedOut, Situation{GivenUp: true}, Evidence{Overloaded: true}, GiveUp},

		"500 as a probe":           {status(500), last, Evidence{Outage: true}, Resend},
		"500":                      {status(500), Situation{}, Evidence{}, Retry},
		"500, the last attempt":    {status(500), last, Evidence{}, DeadLetter},
		"400":                      {status(400), Situation{}, Evidence{}, DeadLetter},
		"500 for a batch":          {status(500), batch, Evidence{}, Retry},
		"500 for a batch, at last": {status(500), Situation{Batched: true, AttemptsLeft: 1}, Evidence{}, Isolate},
		"400 for a batch":          {status(400), batch, Evidence{}, Isolate},
	} {
		c := Case{Reach: row.result.Reach, Outcome: row.result.Outcome, Status: row.result.Status, Situation: row.situation, Evidence: row.evidence}
		c.AttemptsLeft, c.Cost = cmp.Or(c.AttemptsLeft, 9), max(c.Cost, 1)
		if got := Decide(c); got != row.want {
			t.Errorf("%s: %s, want %s", name, got, row.want)
		}
		if i := slices.IndexFunc(rules, func(r rule) bool { return r.when(c) }); i >= 0 {
			decided[i] = true
		}
	}
	if i := slices.Index(decided, false); i >= 0 {
		t.Errorf("rule %d decides no row", i+1)
	}
}

func TestTheManualHasTheSameRules(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/reference/answers.md")
	if err != nil {
		t.Fatal(err)
	}
	var written, want []Action
	for _, row := range regexp.MustCompile(`(?m)^\| \d+ \|.*\| \*\*(.+?)\*\*`).FindAllSubmatch(manual, -1) {
		written = append(written, Action(strings.ToLower(string(row[1]))))
	}
	for _, r := range rules {
		want = append(want, r.then)
	}
	expect.Equal(t, written, want)
}
