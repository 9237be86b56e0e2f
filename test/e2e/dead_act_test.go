package e2e

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/httpapi"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/ops/deadletter"
	"amqp-supervisor/test/rig"
)

func TestReplay(t *testing.T) {
	s := newScene(t)
	bodies := rig.Numbers(5)
	d := s.startWithDeadLetters(oneAtATime, bodies...)
	s.Declare(s.q+".bystander", nil)
	s.Do(func(ch *amqp.Channel) error { return ch.QueueBind(s.q+".bystander", "#", s.q+".x", false, nil) })

	// It ends although every message fails again.
	contains(t, s.dead(d, "replay"), "replayed 0 of 5", "replayed 5 of 5", "The handler still fails")
	s.handler.AwaitRequests(10)
	s.AwaitDepth(s.q+".dead", 5)

	s.handler.Always(200)
	result := answer[httpapi.ActionResult](s, d, "POST", "/replay?limit=3")
	equal(t, "replayed and dead again", fmt.Sprint(*result.Replayed, result.After.Dead), "3 0")
	s.handler.AwaitAccepted(bodies[:3]...)
	equal(t, "order", slices.Equal(s.handler.Accepted(), bodies[:3]), true)
	s.AwaitDepth(s.q+".dead", 2)
	s.requireFirstAttemptsOnly()
	for _, r := range s.handler.Requests() {
		equal(t, "origin and headers", r.Header.Get("X-Amqp-Exchange")+" "+r.Header.Get("X-Amqp-Routing-Key")+" "+s.headersOf(r), s.q+".x order.1 {}")
	}
	equal(t, "messages in another bound queue", s.Inspect(s.q+".bystander").Messages, 0)

	d.CLI("pause", s.q)
	contains(t, s.dead(d, "replay"), "replayed 2 of 2", "The queue is paused")
}

func TestACrashDuringAReplayRepeatsFewAndLosesNone(t *testing.T) {
	s := newScene(t)
	const count = 2000
	d := s.start(pausedQuorum)
	s.Publish(s.q+".dead", s.storedLetters(count, nil)...)
	s.interruptAt(count+1200, func() { d.Signal(syscall.SIGKILL) }) // the first scan copies every letter
	equal(t, "exit status", s.spawnDead(d, "replay").Wait(), 1)
	s.AwaitConsumers(s.q+".dead", 0)

	s.dead(s.start(pausedQuorum), "replay")
	sent := strings.Fields(s.takeBodies(s.workQueue(), s.Inspect(s.workQueue()).Messages))
	equal(t, "distinct messages", len(slices.Compact(slices.Sorted(slices.Values(sent)))), count)
	if len(sent) > count+512 {
		t.Errorf("%d messages were repeated", len(sent)-count)
	}
}

func TestASlowReplayCanBeInterruptedAndRepeatsNone(t *testing.T) {
	s := newScene(t)
	d := s.start(pausedQuorum)
	s.Publish(s.q+".dead", s.storedLetters(20, nil)...)
	d.AwaitQueue(s.q, "counted", func(q *health.QueueReport) bool { return q.Dead != nil && *q.Dead == 20 })
	replay := s.spawnDead(d, "replay", "--rate", "0.01")
	s.AwaitDepth(s.workQueue(), 1)
	s.awaitProbes(3)
	equal(t, "the count while the letters are in hand", *d.Queue(s.q).Dead, 20)
	replay.Signal(syscall.SIGINT)
	d.AwaitLog("replay interrupted")
	contains(t, s.dead(d, "replay"), "replayed 19 of 19")
	equal(t, "the messages", s.takeBodies(s.workQueue(), 20), numbersUpTo(20))
}

func TestAReplayDoesNotOverfillItsQueue(t *testing.T) {
	for _, limit := range []amqp.Table{{"x-max-length": 20}, {"x-max-length-bytes": 40}, {"x-max-length": 20, "x-overflow": "reject-publish"}} {
		t.Run(fmt.Sprint(limit), func(t *testing.T) {
			s := newScene(t)
			s.declareSource(limit)
			d := s.start(queue("declare: false, concurrency: 1, prefetch: 1"))
			s.Publish(s.q+".dead", s.storedLetters(100, nil)...)
			release := s.handler.Stall()
			replay := s.spawnDead(d, "replay")
			rig.Await(t, "the replay to wait", func() bool { return strings.Contains(replay.Output.String(), "waiting for room") })
			release(200)
			equal(t, "exit status", replay.Wait(), 0)
			s.handler.AwaitAccepted(rig.Numbers(100)...)
		})
	}
}

func TestASlowReplayCountsItsQueueAnewForEachLetter(t *testing.T) {
	s := newScene(t)
	s.declareSource(amqp.Table{"x-max-length": 20})
	d := s.start(queue("declare: false, paused: true"))
	s.Publish(s.q+".dead", s.storedLetters(8, nil)...)
	replay := s.spawnDead(d, "replay", "--rate", "1")
	rig.Await(t, "the first letter", func() bool { return s.Inspect(s.workQueue()).Messages > 0 })
	s.Send(s.q, rig.Numbers(17)...)
	rig.Await(t, "the replay to wait or end", func() bool { return replay.Exited() || strings.Contains(replay.Output.String(), "waiting for room") })
	equal(t, "the replay has ended", replay.Exited(), false)
}

func TestAReplayOfLettersThatHaveGoneEndsWithItsClient(t *testing.T) {
	s := newScene(t)
	d := s.start(pausedQuorum)
	s.Publish(s.q+".dead", s.storedLetters(3, nil)...)
	look := s.list(d, "").Look
	s.takeAll(s.q+".dead", 3)
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	s.proxy.Filter(func(f *rig.Frame) bool {
		if f.Method() == rig.BasicPublish { // with which it tests for an alarm, before its scan
			leave()
		}
		return true
	})
	request := rig.Must(http.NewRequestWithContext(ctx, http.MethodPost, d.URL+s.deadRoute("/replay?look="+look), nil))(t)
	request.Header.Set("Authorization", "Bearer "+rig.AdminToken)
	if resp, err := http.DefaultClient.Do(request); err == nil {
		resp.Body.Close()
	}
	d.AwaitLog(`"replayed":0,"of":3`)
}

func TestAReplayThatIsRefusedKeepsTheRest(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(noLengthLimit)
	suite.Broker.SetPolicy(t, s.vhost, "full-"+s.q, "^"+s.q+"$", `{"max-length": 10, "overflow": "reject-publish"}`)
	d := s.start(queue("paused: true"))
	s.Publish(s.q+".dead", s.storedLetters(50, nil)...)
	contains(t, s.deadFails(d, 1, "may be full", "replay"), "replayed 10 of 50")
	equal(t, "the messages and the letters", s.takeBodies(s.workQueue(), 10)+" "+bodiesOf(s.listAll(d)), numbersUpTo(50))
}

// threeCauses gives letter i the id m<i>, the customer c<i%10>, and an hour of its own.
func threeCauses(i int, m *message.Message, f *message.Failure) {
	m.MessageID, m.Headers["customer"], m.Headers["n"] = fmt.Sprint("m", i), fmt.Sprint("c", i%10), int32(i)
	f.At = failedAt.Add(time.Duration(i) * time.Hour)
	switch i % 6 {
	case 0:
		f.Status, f.Error = 0, fmt.Sprintf("read tcp 10.0.0.%d:%d: connection reset", i, 40000+i)
	case 1, 2:
		f.Status, f.Error, m.RoutingKey = 500, "handler answers 500", "order.paid"
	}
}

func TestFiltersChooseTheSameLettersForEveryCommand(t *testing.T) {
	s := newScene(t)
	d := s.start(queue("paused: true, id_from: 'header:task'"))
	s.Publish(s.q+".dead", s.storedLetters(24, func(i int, m *message.Message, f *message.Failure) {
		if threeCauses(i, m, f); i == 23 {
			m.MessageID, m.Headers["task"] = "", "celery-1"
		}
	})...)
	summary := answer[deadletter.Summary](s, d, "GET", "/summary")
	var causes []string
	for _, c := range summary.Causes {
		causes = append(causes, fmt.Sprintf("%d %d %s %s %d-%d", c.Count, c.Status, c.RoutingKey, c.Error, c.First.Hour(), c.Last.Hour()))
	}
	equal(t, "the causes", strings.Join(causes, "; "),
		"12 400 order.1 handler answers 400 13-9; 8 500 order.paid handler answers 500 11-6; 4 0 order.1 read tcp *: connection reset 10-4")
	contains(t, s.dead(d, "summary"), summary.Causes[2].ID, "2026-01-05T10:00:00Z", "24 dead letters")

	for flags, want := range map[string]string{
		"--id|m7|--id|" + s.listAll(d)[3].ID + "|--id|celery-1": "3 7 23",
		"--status|0":                                    "0 6 12 18",
		"--error|CONNECTION reset|--limit|2":            "0 6",
		"--error|read tcp *: connection":                "0 6 12 18",
		"--cause|" + summary.Causes[2].ID:               "0 6 12 18",
		"--routing-key|order.paid|--header|customer=c1": "1",
		"--header|n=21|--header|customer=c1":            "21",
		"--contains|2|--status|400":                     "21 22 23",
		"--search|Celery":                               "23",
		"--since|2026-01-06T08:00:00+01:00":             "21 22 23",
		"--until|2026-01-05|--status|0":                 "0 6 12",
		"--since|1h":                                    "",
	} {
		filter, count := strings.Split(flags, "|"), len(strings.Fields(want))
		var exported []string
		rig.Check(t, deadletter.ReadLines(strings.NewReader(s.dead(d, "export", filter...)), func(line deadletter.Line, _ []byte) error {
			exported = append(exported, string(line.Body))
			return nil
		}))
		equal(t, "export "+flags, strings.Join(exported, " "), want)
		if !strings.Contains(flags, "--status") {
			continue // the commands share their flags, so a few filters show that each takes them
		}
		contains(t, s.dead(d, "list", filter...), fmt.Sprintf("%d of 24", count))
		contains(t, s.dead(d, "replay", append(filter, "--dry-run")...), fmt.Sprintln("would replay", count))
		contains(t, s.dead(d, "drop", append(filter, "--dry-run")...), fmt.Sprintln("would drop", count))
	}

	s.dead(d, "replay", "--status", "500", "--header", "customer=c3")
	equal(t, "the replayed one", s.takeBodies(s.workQueue(), 1), "13")
	contains(t, s.dead(d, "drop", "--status", "400", "--yes"), "dropped 12 of 12")
	d.AwaitLog(`"msg":"dead letters dropped","queue":"` + s.q + `","filter":"status=400","dropped":12`)
	equal(t, "what is left", bodiesOf(s.listAll(d)), "0 1 2 6 7 8 12 14 18 19 20")
}

func TestWhatIsUnclearDropsNothing(t *testing.T) {
	s := newScene(t)
	d := s.start(queue("paused: true"))
	s.Send(s.q+".dead", "a")
	s.deadFails(d, 2, "add --yes", "drop", "--all")
	s.deadFails(d, 2, "either a filter or --all", "drop", "--yes")
	s.deadFails(d, 2, "either a filter or --all", "drop", "--yes", "--all", "--status", "400")
	s.deadFails(d, 2, "--id is empty", "drop", "--yes", "--id", "")
	s.deadFails(d, 2, "is not a time", "drop", "--yes", "--since", "yesterday")
	s.deadFails(d, 2, "write K=V", "replay", "--header", "customer")
	s.deadFails(d, 2, "--rate must be", "replay", "--rate", "0")
	for route, words := range map[string]string{
		"/drop": "either a filter", "/drop?all=false": "either a filter", "/drop?all=true&stauts=400": "stauts", "/drop?contains=": "empty",
		"/replay?stauts=400": "stauts", "/replay?limit=0": "limit must be", "/replay?rate=NaN": "rate must be", "/replay?id=a;b": "semicolon",
		"/replay?dry_run=maybe": "true or false", "/import": "no letters",
	} {
		status, body := d.Call("POST", s.deadRoute(route), rig.AdminToken)
		equal(t, route, status, 400)
		contains(t, body, words)
	}
	equal(t, "letters", bodiesOf(s.listAll(d)), "a")
}

func TestAnActionAfterALookTakesExactlyWhatWasShown(t *testing.T) {
	s := newScene(t)
	looker, other := s.start(pausedQuorum), s.start(pausedQuorum)
	letters := s.storedLetters(12, nil)
	for round, actor := range []*rig.Daemon{looker, other} {
		s.Publish(s.q+".dead", letters[:5]...)
		look := s.list(looker, "status=400").Look
		s.Publish(s.q+".dead", letters[5:]...)
		equal(t, fmt.Sprint("dropped in round ", round), *answer[httpapi.ActionResult](s, actor, "POST", "/drop?status=400&look="+look).Dropped, 5)
		equal(t, "what is left", bodiesOf(s.listAll(actor)), "5 6 7 8 9 10 11")

		status, body := actor.Call("POST", s.deadRoute("/drop?status=400&look="+look), rig.AdminToken)
		equal(t, "the same again", status, 409)
		contains(t, body, "have changed")
		contains(t, s.dead(actor, "drop", "--all", "--yes"), "dropped 7 of 7")
	}
}

func writeFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "letters.jsonl")
	rig.Check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestExportAndImportGiveTheSameMessageAsAReplay(t *testing.T) {
	s := newScene(t)
	s.handler.Always(400)
	d := s.start(oneAtATime)
	headers := amqp.Table{
		"int8": int8(-1), "uint8": uint8(2), "int16": int16(3), "int32": int32(4), "int64": int64(math.MaxInt64), "float32": float32(0.1), "float64": 1e300,
		"bytes": []byte{0, 255}, "text": "<ü>\r\n", "not text": "\xff", "decimal": amqp.Decimal{Scale: 2, Value: 314}, "time": failedAt, "none": nil, "yes": true,
		"table": amqp.Table{"int32": []any{int16(1), amqp.Table{}}}, "CC": []any{"elsewhere"},
	}
	work := s.workQueue()
	if s.isOnAStream() {
		delete(headers, "decimal") // the broker cannot write it to a stream, and confirms nothing
		delete(headers, "table")   // it drops that
		delete(headers, "bytes")   // it turns them into text
	}
	routed := s.Route(s.q+".x", "order.1", amqp.Publishing{
		Headers: headers, Body: []byte("\x00\xff"), ContentType: "a/b", ContentEncoding: "gzip", MessageId: "m", CorrelationId: "\xfe", ReplyTo: "r",
		Type: "t", AppId: "a", UserId: "guest", Expiration: "600000", Priority: 3, Timestamp: failedAt,
	}, amqp.Publishing{}, amqp.Publishing{Body: []byte(strings.Repeat("past the preview ", 5000))})
	equal(t, "whether the broker took the messages", routed, true)
	s.AwaitDepth(s.q+".dead", 3)
	d.CLI("pause", s.q)
	s.AwaitConsumers(work, 0)

	// As an editor on Windows would save it.
	file := "\ufeff" + strings.ReplaceAll(s.dead(d, "export"), "\n", "\r\n\r\n")
	contains(t, s.dead(d, "import", writeFile(t, file)), "imported 3 of 3", "The queue is paused")
	imported := s.takeAll(work, 3)
	s.dead(d, "replay")
	for i, replayed := range s.takeAll(work, 3) {
		replayed.Acknowledger, replayed.ConsumerTag = imported[i].Acknowledger, imported[i].ConsumerTag
		delete(replayed.Headers, "x-supervisor-replay")
		delete(imported[i].Headers, "x-supervisor-replay")
		equal(t, "the message", fmt.Sprintf("%#v", imported[i]), fmt.Sprintf("%#v", replayed))
	}
	for name, value := range headers {
		if name != "CC" && name != "time" {
			equal(t, "the header "+name, fmt.Sprintf("%T %#[1]v", imported[0].Headers[name]), fmt.Sprintf("%T %#[1]v", value))
		}
	}

	s.deadFails(d, 1, `line 7: it is not a letter`, "import", writeFile(t, file+`{"body": "a", "bdoy": "b"}`))
	s.deadFails(d, 1, `line 2: the message is too large`, "import", writeFile(t, fmt.Sprintf("{\"body\": \"\"}\n{\"body\": \"\", \"headers\": {\"a\": \"%0200000d\"}}", 0)))
	equal(t, "messages after bad files", s.Inspect(work).Messages, 0)
}

func TestALetterThatTheBrokersToolsMoveBackStartsOver(t *testing.T) {
	s := newScene(t)
	s.handler.Always(500)
	d := s.start(queue("type: quorum, retry: {max_attempts: 3}"))
	s.Send(s.q, "a")
	s.AwaitDepth(s.q+".dead", 1)
	s.list(d, "")
	letter := s.Take(s.q + ".dead")
	s.Publish(s.workQueue(), amqp.Publishing{Headers: letter.Headers, Body: letter.Body})
	s.AwaitDepth(s.q+".dead", 1)
	equal(t, "attempts", s.attempts("a"), "1 2 3 1 2 3")
	equal(t, "the headers", s.headersOf(s.handler.Requests()[3]), "{}")
}
