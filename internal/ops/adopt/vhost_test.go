package adopt

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/test/expect"
)

var shorthand = strings.NewReplacer("dlx=", "dead-letter-exchange=", "key=", "dead-letter-routing-key=", "ttl=", "message-ttl=")

// sketch writes an export from parts such as "queue q dlx=x ttl=5", "exchange x topic",
// "bind x q KEY", "link x y KEY" (to an exchange) and "policy PATTERN dlx=x".
func sketch(parts string) string {
	table := func(prefix string, pairs []string) string {
		for i, pair := range pairs {
			key, value, _ := strings.Cut(shorthand.Replace(pair), "=")
			pairs[i] = fmt.Sprintf("%q: %q", prefix+key, value)
		}
		return "{" + strings.Join(pairs, ",") + "}"
	}
	lists := map[string][]string{}
	add := func(list, format string, values ...any) {
		lists[list] = append(lists[list], fmt.Sprintf(format, values...))
	}
	for part := range strings.SplitSeq(parts, ";") {
		switch words := strings.Fields(part); words[0] {
		case "queue":
			add("queues", `{"name": %q, "arguments": %s}`, words[1], table("x-", words[2:]))
		case "exchange":
			add("exchanges", `{"name": %q, "type": %q, "arguments": %s}`, words[1], words[2], table("", words[3:]))
		case "policy":
			add("policies", `{"pattern": %q, "definition": %s}`, words[1], table("", words[2:]))
		default:
			add("bindings", `{"source": %q, "destination": %q, "routing_key": %q, "destination_type": %q, "arguments": %s}`,
				words[1], words[2], words[3], map[string]string{"bind": "queue", "link": "exchange"}[words[0]], table("", words[4:]))
		}
	}
	var sections []string
	for name, list := range lists {
		sections = append(sections, fmt.Sprintf("%q: [%s]", name, strings.Join(list, ",")))
	}
	return "{" + strings.Join(sections, ",") + "}"
}

func TestWhatIsAdoptedAndWhereItsDeadLettersGo(t *testing.T) {
	const byKey = "queue q dlx=x; queue d; bind amq.topic q a.*; "
	for _, c := range []struct{ vhost, want, comment string }{
		{"queue q dlx= key=d; queue d", "q rejects to d", `"d": a dead-letter queue`},
		{"queue q dlx=x key=k; queue d; queue other; exchange x direct; bind x d k; bind x other j", "other keeps other.dead, q rejects to d", ""},
		{"queue q; queue d; policy . dlx=amq.fanout ttl=9; bind amq.fanout d -", "q rejects to d", ""},
		{"queue q dlx=amq.fanout; queue all; queue q-x; bind amq.fanout all -; bind amq.fanout q-x -", "q rejects to q-x", ""},
		{"queue q dlx=amq.fanout; queue s queue-type=stream; bind amq.fanout s -", "q rejects to nowhere", "No one queue"},
		{byKey + "exchange x topic; bind x d #", "q rejects to d", ""},
		{byKey + "exchange x topic; bind x d a.#", "q rejects to d", "While an old consumer"},
		{"queue q dlx=x ttl=5; queue d; bind amq.topic q a.*; exchange x topic; bind x d a.#", "q rejects to d", "retry:\n      mode: memory"},
		{"queue q dlx=amq.fanout; queue s queue-type=stream; bind amq.fanout s -; queue q.dead", "q rejects to nowhere", "side_prefix: q-supervisor"},
		{byKey + "exchange x topic; link x amq.fanout #; link amq.fanout x -; bind amq.fanout d -", "q rejects to d", ""},
		{byKey + "exchange x direct alternate-exchange=amq.fanout; bind amq.fanout d -", "q rejects to d", ""},
		{byKey + "exchange x direct; policy ^x$ alternate-exchange=amq.fanout; bind amq.fanout d -", "q rejects to d", ""},
		{byKey + "exchange x headers; bind x d - x-match=all", "q rejects to d", ""},
		{"queue q dlx=x; queue d; queue e; exchange x direct; bind amq.direct q a; bind amq.direct q b; bind x d a; bind x e b", "q rejects to nowhere", "No one queue"},

		{"queue q dlx=x; queue failed; bind amq.topic q a.*; exchange x direct; bind x failed a.b", "q keeps q.dead", "does not route every key"},
		{"queue q dlx=amq.match; queue failed; bind amq.match failed - kind=a", "q keeps q.dead", "does not route every key"},
		{"queue q dlx=gone", "q keeps q.dead", "leads to no queue"},
		{"queue q dlx=amq.fanout; queue r; bind amq.fanout q -; bind amq.fanout r -", "q keeps q.dead, r keeps r.dead", "back to the queue"},
		{"queue q dlx= key=d; queue d expires=9", "q keeps q.dead", "temporary queue"},
		{"queue q; policy q dlx=a; policy . dlx=b", "q keeps q.dead", "same priority"},

		{"queue q dlx= key=p ttl=900; queue p dlx= key=q ttl=5", "q keeps q.dead", "come back for ever"},
		{"queue q dlx= key=q.dlq; queue q.dlq dlx= key=q ttl=5", "q keeps q.dead", `"q.dlq": a delay queue`},
		{"queue q dlx= key=q.failed; queue q.failed dlx= key=q", "q rejects to q.failed", ""},
		{"queue q; queue qRetry dlx= key=q", "q keeps q.dead", `"qRetry": a delay queue`},
		{"queue q dlx= key=d; queue d; queue p dlx= key=q ttl=5", "q rejects to d", `"p": a delay queue`},
		{"queue q ttl=5 dlx= key=d; queue d", "q rejects to d", ""},
		{"queue scheduled-jobs dlx= key=errors; queue errors", "scheduled-jobs rejects to errors", ""},
		{"queue pay.failed; queue pay.failed.retry ttl=5 dlx= key=pay.failed", "pay.failed keeps pay.failed.dead", ""},
		{"queue q; queue q_error; queue MyDeadLetters; queue all.dead; queue amq.gen-1; queue t expires=9", "q keeps q.dead", "by its name"},
		{"queue q; queue error; queue failed; queue mail.error; queue EasyNetQ_Default_Error_Queue; queue mail.failed; " +
			"bind amq.topic mail.error mail.error; bind amq.fanout failed -", "q keeps q.dead", `"mail.error": an error queue`},
		{"queue error-reports; queue terror; queue pay.failed; bind amq.topic pay.failed pay.failed",
			"error-reports keeps error-reports.dead, pay.failed keeps pay.failed.dead, terror keeps terror.dead", ""},

		{"queue q; queue q.dead overflow=reject-publish", "q keeps q.dead", "a supervisor's dead queue"},
		{"queue q; queue p.dead; queue p.retry.2s ttl=2000 dlx= key=q", "q keeps p.dead", "a supervisor's wait queue"},
		{"queue delayed.mail; queue delayed.events delivery-limit=2147483647 overflow=reject-publish",
			"delayed.mail keeps delayed.mail.dead", `"delayed.events": a queue in which a supervisor keeps delayed messages`},
		{"queue q; queue q.dead", "q keeps q-supervisor.dead", ""},
		{"queue q; queue q.retry.30s", "q keeps q-supervisor.dead, q.retry.30s keeps q.retry.30s.dead", ""},
	} {
		t.Run(c.vhost, func(t *testing.T) {
			queues, yaml := adopted(t, sketch(c.vhost), "")
			expect.Equal(t, describe(queues, func(q *config.Queue) string {
				if !q.Rejects() {
					return q.Name + " keeps " + q.DeadQueue()
				}
				return q.Name + " rejects to " + cmp.Or(q.OwnersDeadQueue, "nowhere")
			}), c.want)
			requireWords(t, yaml, c.comment)
		})
	}
}
