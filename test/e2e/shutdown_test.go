package e2e

import (
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"

	"amqp-supervisor/test/rig"
)

func TestShutdownStopsIntakeBeforeItWaitsForADeadCommand(t *testing.T) {
	const count = 5
	s := newScene(t)
	d := s.start("")
	s.Publish(s.q+".dead", s.storedLetters(count, nil)...)

	// The replay cannot end while its first letter is held up on the way to the broker.
	reached, released := make(chan struct{}), make(chan struct{})
	reach, release := sync.OnceFunc(func() { close(reached) }), sync.OnceFunc(func() { close(released) })
	defer release()
	s.proxy.Filter(func(f *rig.Frame) bool {
		if f.Method() == rig.BasicPublish && strings.HasSuffix(string(f.Payload[:len(f.Payload)-1]), s.workQueue()) {
			reach()
			<-released
		}
		return true
	})
	s.spawnDead(d, "replay", "--all")
	rig.Await(t, "the replay to publish", func() bool {
		select {
		case <-reached:
			return true
		default:
			return false
		}
	})

	d.Signal(syscall.SIGTERM)
	rig.Await(t, "readiness to end", func() bool { return d.Status("/readyz") != http.StatusOK })
	s.awaitReplicas(s.q, 0)

	// A daemon that had waited for the replay first would have given it up by now.
	release()
	equal(t, "the exit status", d.Wait(), 0)
	contains(t, d.Output.String(), "replay interrupted")
	equal(t, "requests", len(s.handler.Requests()), 0)
	rig.Await(t, "each letter to be in one place", func() bool {
		replayed := s.Inspect(s.workQueue()).Messages
		return replayed > 0 && replayed+s.Inspect(s.q+".dead").Messages == count
	})
}
