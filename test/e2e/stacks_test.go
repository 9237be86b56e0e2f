package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"amqp-supervisor/test/rig"
)

// app is a running handler from testdata/stacks.
type app struct {
	keys  func(path string) string // of the handler in a config
	calls string                   // the file in which it notes them
}

func startExpress(t *testing.T, calls string) app {
	_, url := serve(t, nodeProgram(t, stackFile("app.js")), "CALLS="+calls)
	return app{func(path string) string { return fmt.Sprintf("url: %q", url+path) }, calls}
}

func startPHPApp(t *testing.T, calls string) app {
	php := rig.StartPHP(t, rig.PHPOptions{Socket: true, Env: map[string]string{"CALLS": calls}})
	return app{func(path string) string { return php.HandlerKeys(stackFile("app.php"), path) }, calls}
}

// requireCalls compares the path, id and parsed body of the calls since the last comparison, in any order.
func (a app) requireCalls(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	for line := range strings.Lines(string(rig.Must(os.ReadFile(a.calls))(t))) {
		var call struct {
			Path, ID string
			Body     any
		}
		rig.Check(t, json.Unmarshal([]byte(line), &call))
		got = append(got, fmt.Sprintf("%s id=%s %s", call.Path, call.ID, rig.Must(json.Marshal(call.Body))(t)))
	}
	rig.Check(t, os.Remove(a.calls))
	slices.Sort(got)
	equal(t, "the handler's calls", strings.Join(got, "\n"), strings.Join(want, "\n"))
}

func TestRealPublishersReachOrdinaryApps(t *testing.T) {
	for name, start := range map[string]func(*testing.T, string) app{"express": startExpress, "php-fpm": startPHPApp} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			handler := start(t, filepath.Join(t.TempDir(), "calls"))
			t.Run("celery", func(t *testing.T) { deliverCeleryTasks(newLoneScene(t), handler) })
			t.Run("php-amqplib", func(t *testing.T) { deliverAmqplibEvents(newLoneScene(t), handler) })
		})
	}
}

func deliverCeleryTasks(s *scene, handler app) {
	s.needsAQueue("Celery declares its queue as a classic one")
	d := s.start(fmt.Sprintf(`
queues:
  - {name: <Q>, id_from: "header:id", handler: {%[1]s}}
  - {name: <Q>.compressed, id_from: "header:id", handler: {%[1]s, decompress: true}}`, handler.keys("/tasks/{header:task}")))
	runToSuccess(s.T, tool(s.T, "python3-celery", stackFile("publish_tasks.py"), suite.Broker.URL(), s.q, s.q+".compressed", s.q+".chain"))
	// Only a chain's first task is published, and the guide has to say so.
	contains(s.T, string(s.Take(s.q+".chain").Body), `"chain": [{"task": "shop.mail"`)
	equal(s.T, "further tasks of the chain", s.Inspect(s.q+".chain").Messages, 0)
	contains(s.T, string(rig.Must(os.ReadFile(filepath.Join(rig.Root(), "docs", "guide", "python.md")))(s.T)), "In a `chain`, only the first task runs")
	d.AwaitQueue(s.q, "done", acked(1))
	d.AwaitQueue(s.q+".compressed", "done", acked(1))
	const noWorkflow = `{"callbacks":null,"chain":null,"chord":null,"errbacks":null}`
	handler.requireCalls(s.T,
		`/tasks/shop.charge id=task-1 [[17],{"note":"café"},`+noWorkflow+`]`,
		`/tasks/shop.ship id=task-2 [[18],{"to":"Zürich"},`+noWorkflow+`]`)
}

func deliverAmqplibEvents(s *scene, handler app) {
	d := s.start("exchanges: [{name: <Q>.events, type: topic}]\n" + queue(`bindings: [{exchange: <Q>.events, routing_key: "order.*"}], retry: {max_attempts: 2},
  handler: {`+handler.keys("/events/{routing_key}")+", default_content_type: application/json, decompress: true}"))
	host, port, err := net.SplitHostPort(suite.Broker.Addr)
	rig.Check(s.T, err)
	runToSuccess(s.T, tool(s.T, "php-amqplib", stackFile("publish_events.php"), host, port, s.q+".events"))
	equal(s.T, "the dead letter", string(s.Take(s.q+".dead").Body), `{"order":0,"note":"café"}`)
	equal(s.T, "answers of 404", d.AwaitQueue(s.q, "done", acked(3)).Responses["404"], 2)
	handler.requireCalls(s.T,
		`/events/order.created id= {"note":"café","order":1}`,
		`/events/order.created id= {"note":"café","order":2}`,
		`/events/order.paid id= {"note":"café","order":3}`)
}
