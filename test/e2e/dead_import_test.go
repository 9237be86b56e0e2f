package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/test/rig"
)

func (s *scene) writeFile(text string) string {
	path := filepath.Join(s.TempDir(), "letters.jsonl")
	rig.Check(s.T, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestImportWithKeepDeadStoresEachLetterOnceWithItsCause(t *testing.T) {
	for name, keys := range map[string]string{
		"quorum":  "type: quorum",
		"classic": "type: classic",
		"owner's": "type: quorum, dead_letter: reject, dead_queue: <Q>-dlq",
	} {
		t.Run(name, func(t *testing.T) {
			const count = 12
			s, source := newScene(t), newLoneScene(t)
			old := source.start("")
			source.Publish(source.q+".dead", source.storedLetters(count, func(i int, m *message.Message, f *message.Failure) {
				m.Body = append(m.Body, strings.Repeat(" ", 400<<10)...) // so that the file goes in parts
				m.Attempts, f.Status, f.Error = i+1, 400+i%3, fmt.Sprint("cause ", i%3)
			})...)
			status, exported := old.Call("GET", source.deadRoute("/export"), rig.AdminToken)
			equal(t, "the export's status", status, 200)
			file := s.writeFile(exported)

			deadQueue := s.q + ".dead"
			if name == "owner's" {
				deadQueue = s.q + "-dlq"
				s.Declare(deadQueue, amqp.Table{"x-queue-type": "quorum"})
			}
			d := s.start(queue(keys))
			for range 2 {
				contains(t, s.dead(d, "import", file, "--keep-dead"), fmt.Sprintf("imported %d of %[1]d", count))
				s.AwaitDepth(deadQueue, count)
			}
			_, again := d.Call("GET", s.deadRoute("/export"), rig.AdminToken)
			equal(t, "the letters", again, strings.ReplaceAll(exported, `"queue":"`+source.q+`"`, `"queue":"`+s.q+`"`))
			equal(t, "requests", len(s.handler.Requests()), 0)
		})
	}
}

func TestDeadQueueThatIsNotMadeYetIsEmptyUntilAnImportMakesIt(t *testing.T) {
	s := newScene(t)
	// The daemon's own rounds would make the queue again.
	d := s.start("health: {probe_interval: 1h, stall_after: 2h, fail_after: 3h, reconcile_interval: 1h}\n" + queue("type: quorum"))
	s.Delete(s.q + ".dead")
	contains(t, s.dead(d, "summary"), "0 dead letters")
	contains(t, s.dead(d, "replay"), "replayed 0 of 0")
	contains(t, s.dead(d, "drop", "--all", "--yes"), "dropped 0 of 0")
	equal(t, "the export", s.dead(d, "export"), "")
	s.dead(d, "import", s.writeFile(`{"body": "by hand"}`), "--keep-dead")
	equal(t, "the letters", bodiesOf(s.listAll(d)), "by hand")
}

func TestImportWithKeepDeadFailsWhereTheDeadQueueDropsLetters(t *testing.T) {
	s := newScene(t)
	s.Declare(s.q+"-dlq", amqp.Table{"x-queue-type": "classic", "x-max-length": int64(2)})
	d := s.launch(queue("dead_letter: reject, dead_queue: <Q>-dlq"))
	d.AwaitStatus("/readyz", 200)
	s.deadFails(d, 1, "limit", "import", s.writeFile(strings.Repeat(`{"body": "a"}`+"\n", 5)), "--keep-dead")
}
