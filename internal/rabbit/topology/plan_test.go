package topology

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/test/expect"
)

// plan plans a queue with the given keys, beside three exchanges.
func plan(t *testing.T, keys string) (Plan, *config.Config) {
	t.Helper()
	cfg, err := config.Parse([]byte(`
exchanges: [{name: shop}, {name: theirs, declare: false}, {name: spare, arguments: {alternate-exchange: lost}}]
defaults: {handler: {url: "http://localhost/"}}
queues: [{name: a.b, `+keys+`}]`), nil)
	if err != nil {
		t.Fatal(err)
	}
	return For(&cfg.Queues[0], cfg.Exchanges), cfg
}

// These queues exist on users' brokers, which refuse a declare with any other arguments.
func TestStoredSideQueues(t *testing.T) {
	wait := func(name string, ms int64) Queue {
		return Queue{Name: name, Arguments: amqp.Table{
			"x-queue-type": "quorum", "x-message-ttl": ms, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "a.b",
			"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish",
		}}
	}
	deadOfFormat1 := amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int64(2147483647)}
	dead := Queue{Name: "a.b.dead", Arguments: with(deadOfFormat1, amqp.Table{"x-overflow": "reject-publish"})}
	firstForms := func(queues []Queue) (first []Queue) {
		for _, q := range queues {
			first = append(first, Queue{Name: q.Name, Arguments: q.Arguments})
		}
		return first
	}
	for keys, want := range map[string][]Queue{
		"declare: false": {wait("a.b.retry.2s", 2000), wait("a.b.retry.30s", 30_000), wait("a.b.retry.5m", 300_000), dead},
		"type: quorum, dead_letter: reject, retry: {delays: [720h, 60s, 1m, 90s, 1.5s]}": {
			wait("a.b.retry.1500ms", 1500), wait("a.b.retry.1m", 60_000), wait("a.b.retry.90s", 90_000), wait("a.b.retry.720h", 2_592_000_000),
		},
		"type: classic, retry: {delays: [1s]}": {
			wait("a.b.retry.1s", 1000), {Name: "a.b.dead", Arguments: amqp.Table{"x-queue-type": "classic", "x-overflow": "reject-publish"}},
		},
		"side_prefix: p, retry: {delays: [1s], queue_type: classic}": {
			{Name: "p.retry.1s", Arguments: amqp.Table{
				"x-queue-type": "classic", "x-message-ttl": int64(1000), "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "a.b",
			}},
			{Name: "p.dead", Arguments: amqp.Table{"x-queue-type": "classic", "x-overflow": "reject-publish"}},
		},
		"order_by: queue":                            {dead},
		"retry: {mode: memory}":                      {dead},
		"retry: {mode: memory}, dead_letter: reject": nil,
	} {
		p, _ := plan(t, keys)
		expect.Equal(t, firstForms(p.WaitAndDeadQueues()), want)
	}
	p, _ := plan(t, "retry: {delays: [1s]}")
	expect.Equal(t, firstForms(p.HighWaits), []Queue{wait("a.b.retry.1s.high", 1000)})
	expect.Equal(t, p.Dead.OtherArguments, []amqp.Table{deadOfFormat1, {"x-queue-type": "classic", "x-overflow": "reject-publish"}, {"x-queue-type": "classic"}})
}

func TestTheQueueIsDeclaredAsWritten(t *testing.T) {
	for keys, want := range map[string]Queue{
		"paused: true":                 {Name: "a.b", Arguments: amqp.Table{}},
		"declare: false, type: quorum": {Name: "a.b", Passive: true, Arguments: amqp.Table{"x-queue-type": "quorum"}},
		"type: quorum, single_active_consumer: true, arguments: {Own.Key: [{n: 1}]}": {Name: "a.b", Arguments: amqp.Table{
			"x-queue-type": "quorum", "x-single-active-consumer": true, "Own.Key": []any{amqp.Table{"n": int64(1)}},
		}},
	} {
		p, _ := plan(t, keys)
		expect.Equal(t, p.Queue, want)
		expect.Equal(t, p.Queue.Arguments.Validate(), nil)
	}
}

func TestLeastPermissions(t *testing.T) {
	const bare = "retry: {mode: memory}, dead_letter: discard"
	const rejects = "retry: {mode: memory}, dead_letter: reject, declare: false, arguments: {x-dead-letter-exchange: dlx}"
	for keys, want := range map[string]Permissions{
		bare + ", declare: false, bindings: [{exchange: shop}]": {`^(supervisor\.pauses)$`, `^(amq\.default)$`, `^(a\.b|supervisor\.pauses)$`},
		rejects:                       {`^(a\.b\.dead|supervisor\.pauses)$`, `^(amq\.default|dlx)$`, `^(a\.b|a\.b\.dead|supervisor\.pauses)$`},
		rejects + ", dead_queue: dlq": {`^(supervisor\.pauses)$`, `^(amq\.default|dlx)$`, `^(a\.b|dlq|supervisor\.pauses)$`},
		bare + ", arguments: {x-dead-letter-exchange: dlx}": {`^(a\.b|supervisor\.pauses)$`, `^(amq\.default|dlx)$`, `^(a\.b|supervisor\.pauses)$`},
		bare + ", bindings: [{exchange: shop}, {exchange: theirs}]": {
			`^(a\.b|shop|supervisor\.pauses)$`, `^(a\.b|amq\.default)$`, `^(a\.b|shop|supervisor\.pauses|theirs)$`,
		},
		"declare: false, side_prefix: 'p+', retry: {delays: [1s]}": {
			`^(p\+\.dead|p\+\.retry\..+|supervisor\.pauses)$`, `^(amq\.default)$`, `^(a\.b|p\+\.dead|p\+\.retry\..+|supervisor\.pauses)$`,
		},
	} {
		p, _ := plan(t, keys)
		expect.Equal(t, LeastPermissions([]Plan{p}, nil), want)
	}
	_, cfg := plan(t, "bindings: [{exchange: shop}]")
	expect.Equal(t, LeastPermissions(nil, Unbound(cfg)), Permissions{`^(spare)$`, `^(lost)$`, `^(spare)$`})
}
