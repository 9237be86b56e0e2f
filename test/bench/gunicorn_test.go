//go:build long && linux

package bench

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"amqp-supervisor/test/rig"
)

// newGunicorn serves testdata/sleeper.py, with nothing between the consumer and gunicorn's socket.
func newGunicorn(b *testing.B, s shape) service {
	binary, err := exec.LookPath("gunicorn")
	if err != nil {
		b.Fatal("gunicorn is missing. Put it on PATH (Debian: apt-get install gunicorn).")
	}
	var report rig.Output
	addr := rig.Loopback(rig.FreePort())
	cmd := exec.Command(binary, "--bind", addr, "--worker-class", "sync", fmt.Sprint("--workers=", s.workers), "--chdir", "testdata", "sleeper:app")
	cmd.Env = append(cmd.Environ(), "PYTHONDONTWRITEBYTECODE=1", fmt.Sprint("WORK_SECONDS=", s.work.Seconds()))
	cmd.Stdout = &report
	p := rig.Must(rig.Spawn(cmd))(b)
	b.Cleanup(func() {
		p.Signal(syscall.SIGQUIT) // SIGKILL would leave the workers behind
		p.Wait()
	})
	ready := func() bool { return strings.Count(p.Output.String(), "worker ready") >= s.workers }
	if rig.Poll(rig.Patience, func() bool { return ready() || p.Exited() }); !ready() {
		b.Fatalf("gunicorn did not start:\n%s", p.Output.Tail())
	}
	return service{"http://" + addr, func() []visit { return readVisits(b, report.String()) }}
}

func readVisits(b *testing.B, report string) (visits []visit) {
	for line := range strings.Lines(report) {
		if !strings.HasSuffix(line, "\n") {
			break // the rest is still in the pipe
		}
		var told struct {
			Body                  string
			Arrived, Began, Ended int64
			Abandoned             bool
		}
		rig.Check(b, json.Unmarshal([]byte(line), &told))
		v := visit{body: []byte(told.Body), arrived: time.Unix(0, told.Arrived), began: time.Unix(0, told.Began), ended: time.Unix(0, told.Ended)}
		if told.Abandoned {
			v.fate = abandoned
		}
		visits = append(visits, v)
	}
	return visits
}
