package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/rig"
)

// send runs `supervisor send` with a broker that does not exist. An empty input is no pipe.
func (s *scene) send(yaml, input string, args ...string) (out string, status int) {
	s.Helper()
	path := rig.WriteConfig(s.T, s.config(yaml+"broker: {urls: ['amqp://"+rig.Loopback(rig.FreePort())+"']}"))
	cmd := suite.Binary.Command(nil, append([]string{"send", "--config", path}, args...)...)
	if input != "" {
		cmd.Stdin = strings.NewReader(input)
	}
	p := rig.Must(rig.Spawn(cmd))(s.T)
	status = p.Wait()
	return p.Output.String(), status
}

func TestSendShowsTheAnswerAndItsOutcome(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(readsNoMessage)
	s.handler.Answer(func(r *rig.Request) int {
		r.Writer.WriteHeader(map[bool]int{true: 200, false: 422}[r.Body == `{"body":"good"}`])
		fmt.Fprint(r.Writer, "\x1b[2Jyou sent ", r.Header.Get("X-Key"))
		return 0
	})
	config := queue("handler: {url: '<HANDLER>/{routing_key}/{header:tenant}', headers: {X-Key: hunter2}}")
	file := filepath.Join(t.TempDir(), "body")
	rig.Check(t, os.WriteFile(file, []byte(`{"body":"good"}`), 0o600))
	for _, c := range []struct {
		input, args string
		status      int
		words       []string
	}{
		{"", "--body " + file + " --header tenant=a=b --routing-key k/1", 0, []string{"/k%2F1/a%3Db", "200 OK", "you sent ***", "Outcome: ack"}},
		{"bad", "--header tenant=a", 1, []string{"/" + s.q + "/a", "422", "Outcome: dead"}},
		{"", "", 1, []string{"Outcome: dead", "{header:tenant}"}},
		{"", "--header tenant", 2, []string{"K=V"}},
		{"", "--body /no/such/file", 2, []string{"no such file"}},
	} {
		out, status := s.send(config, c.input, append([]string{s.q}, strings.Fields(c.args)...)...)
		equal(t, "exit status of "+c.args+": "+out, status, c.status)
		contains(t, out, c.words...)
		lacks(t, out, "\x1b", "hunter2")
	}
	equal(t, "requests", len(s.handler.Requests()), 2)

	out, status := s.send(config, "", "nope")
	equal(t, out, status, 2)
	s.handler.Stop()
	out, _ = s.send(config, "", s.q, "--header", "tenant=a")
	contains(t, out, "Outcome: hold", "refuses connections")
}

func TestSendPostsAnExportedLetterAsAReplayWould(t *testing.T) {
	s := newScene(t)
	s.handler.Always(422)
	config := queue("id_from: 'header:id', handler: {url: '<HANDLER>/{type}', decompress: true}")
	d := s.start(config)
	m := gzipped("\xff body")
	m.Type, m.Priority, m.Headers = "order.new", 3, amqp.Table{"id": "task-1", "count": int64(7)}
	s.Publish(s.q, m)
	s.AwaitDepth(s.q+".dead", 1)
	line, _ := d.CLI("dead", "export", s.q)

	s.handler.Always(200)
	out, status := s.send(config, line, s.q)
	equal(t, out, status, 0)
	d.CLI("dead", "replay", s.q)
	requests := s.handler.AwaitRequests(3)
	sent, replayed := requests[1], requests[2]
	equal(t, "the request", fmt.Sprint(sent.RequestURI, sent.Body, sent.Header), fmt.Sprint("/order.new", "\xff body", replayed.Header))

	out, status = s.send(config, line+line, s.q, "--body", "-")
	equal(t, out, status, 2)
	contains(t, out, "several letters")
}
