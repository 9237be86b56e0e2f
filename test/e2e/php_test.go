package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// A worker of php-fpm serves one connection, so a client that kept its connections would keep the pool to itself.
func TestQueuesShareASmallPHPPool(t *testing.T) {
	const backlog = 200
	for name, socket := range map[string]bool{"port": false, "socket": true} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			turnsFile := filepath.Join(t.TempDir(), "turns")
			turns := func() []string { return strings.Fields(string(rig.Must(os.ReadFile(turnsFile))(t))) }
			php := rig.StartPHP(t, rig.PHPOptions{Workers: 2, Socket: socket, Env: map[string]string{"TURNS": turnsFile}})
			d := s.start(fmt.Sprintf("defaults: {type: classic, concurrency: 16, handler: {%s}}\nqueues: [{name: <Q>}, {name: <Q>.other}]",
				php.HandlerKeys(stackFile("turns.php"), "/")))
			queues := []string{s.q, s.q + ".other"}
			for _, name := range queues {
				s.Send(name, rig.Numbers(backlog)...)
				d.AwaitQueue(name, "waiting for workers", func(q *health.QueueReport) bool { return q.InFlight == 16 })
			}
			rig.Check(t, os.WriteFile(turnsFile, nil, 0o600))

			for _, name := range queues {
				totals := d.AwaitQueue(name, "done", acked(backlog)).Totals
				equal(t, "failures of "+name, totals.Retry+totals.Hold+totals.Dead, 0)
			}
			equal(t, "requests", len(turns()), 2*backlog)
			for _, name := range queues {
				if share := len(slices.DeleteFunc(turns()[:backlog], func(turn string) bool { return turn != name })); share < backlog/4 {
					t.Errorf("%s had %d of the first %d turns", name, share, backlog)
				}
			}

			outsider, _ := suite.Binary.Run(t, nil, "send", s.q, "--config", d.Path)
			contains(t, outsider, "Outcome: ack")
			equal(t, "requests", len(turns()), 2*backlog+1)
		})
	}
}

func TestMissingPHPScriptHoldsUntilItIsThere(t *testing.T) {
	s := newScene(t)
	path := filepath.Join(t.TempDir(), "index.php")
	// With placeholders, a 404 of the app's own would use up the attempt.
	d := s.start(queue("retry: {max_attempts: 1}, handler: {" + rig.StartPHP(t, rig.PHPOptions{}).HandlerKeys(path, "/{routing_key}") + "}"))
	s.Send(s.q, rig.Numbers(5)...)
	d.AwaitState(s.q, health.Holding, "script", path)
	rig.Check(t, os.Symlink(stackFile("fragile.php"), path))
	d.AwaitQueue(s.q, "done", acked(5))
	equal(t, "dead letters", s.Inspect(s.q+".dead").Messages, 0)
}

func TestFatalPHPErrorEndsAsADeadLetter(t *testing.T) {
	s := newScene(t)
	d := s.start(queue("retry: {max_attempts: 2}, handler: {" + rig.StartPHP(t, rig.PHPOptions{}).HandlerKeys(stackFile("fragile.php"), "/") + "}"))
	s.Send(s.q, "before", "poison", "after")
	equal(t, "the dead letter", string(s.Take(s.q+".dead").Body), "poison")
	equal(t, "answers of 500", d.AwaitQueue(s.q, "done", acked(2)).Responses["500"], 2)
	d.AwaitLog("handler's error output")
	d.AwaitLog("PHP Fatal error:  Uncaught Error: Call to undefined function no_such_function()")
}
