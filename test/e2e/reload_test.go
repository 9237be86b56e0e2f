package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

func TestReloadTouchesOnlyWhatChanged(t *testing.T) {
	s := newScene(t)
	release := s.handler.Stall()
	d := s.start("queues: [{name: <Q>}, {name: <Q>.changed, concurrency: 1}, {name: <Q>.removed}]")
	s.Send(s.q+".changed", "old", "new")
	s.Send(s.q+".removed", "last")
	s.handler.AwaitRequests(2)

	d.Reload(s.config("queues: [{name: <Q>}, {name: <Q>.changed, handler: {url: '<HANDLER>/new'}}, {name: <Q>.added}]"))
	d.AwaitState(s.q+".added", health.Idle)
	s.handler.AwaitRequests(3)
	equal(t, "/readyz", d.Status("/readyz"), 200)
	release(200)
	s.handler.AwaitAccepted("old", "new", "last")
	requests := s.handler.Requests()
	equal(t, "requests", len(requests), 3)
	equal(t, "the new path", requests[2].URL.Path, "/new")
	equal(t, "consumers so far of the unchanged queue", d.Queue(s.q).Totals.Subscriptions, s.firstSubscriptions())
	rig.Await(t, "the last ack", func() bool { return s.proxy.Unacked(s.q+".removed") == 0 })
	s.awaitReplicas(s.q+".removed", 0)
	equal(t, "the removed queue and its dead queue", s.Inspect(s.workQueueOf(s.q+".removed")).Messages+s.Inspect(s.q+".removed.dead").Messages, 0)
	_, metrics := d.Get("/metrics")
	lacks(t, metrics, ".removed")
}

func TestBadFileLeavesTheOldConfigRunning(t *testing.T) {
	s := newScene(t)
	d := s.start("")
	d.Reload(s.config(queue("concurency: 2")))
	d.AwaitLog("reload failed")
	equal(t, "the metric", d.Metric("supervisor_config_last_reload_successful"), 0)
	contains(t, d.Overview().Config.Error, "queues[0].concurency", "did you mean concurrency")
	s.requireAllDeliver([]string{s.q}, "")

	d.Reload(s.config("broker: {urls: ['<BROKER>'], heartbeat: 5s}\nhttp: {admin_token: rotated}"))
	d.AwaitLog("config reloaded")
	status := d.Overview().Config
	equal(t, "error and keys that need a restart", status.Error+strings.Join(status.NeedsRestart, " "), "broker.heartbeat")
	equal(t, "the metric", d.Metric("supervisor_config_last_reload_successful"), 1)
	code, _ := d.Call("GET", "/api/v1/queues/"+s.q+"/dead", "rotated")
	equal(t, "the new token", code, 200)
	equal(t, "consumers so far", s.subscriptions(), 1)
}

func TestFileChangesAreNoticed(t *testing.T) {
	s := newScene(t)
	// The layout of a mounted ConfigMap, whose ..data link is swapped.
	dir := t.TempDir()
	mount := func(yaml string) {
		rig.Check(t, os.Symlink(filepath.Dir(rig.WriteConfig(t, s.config(yaml))), dir+"/..data_tmp"))
		rig.Check(t, os.Rename(dir+"/..data_tmp", dir+"/..data"))
	}
	mount("")
	rig.Check(t, os.Symlink("..data/supervisor.yaml", dir+"/config.yaml"))
	d := suite.Binary.Start(t, dir+"/config.yaml").AwaitOK()
	mount("queues: [{name: <Q>.swapped}]")
	d.AwaitState(s.q+".swapped", health.Idle)

	rig.Check(t, os.Remove(d.Path))
	d.AwaitLog("reload failed")
	rig.Check(t, os.WriteFile(d.Path, []byte(s.config(queue("paused: true"))), 0o600))
	d.AwaitState(s.q, health.Paused, "config")
}

func TestNewConcurrencyDoesNotWaitForALongJob(t *testing.T) {
	for _, keys := range []string{"type: quorum", "order_by: 'header:key'"} {
		t.Run(keys, func(t *testing.T) {
			s := newScene(t)
			release := s.handler.Stall()
			d := s.start(queue("concurrency: 1, handler: {timeout: 10m}, " + keys))
			s.Publish(s.q, keyed("job")...)
			s.handler.AwaitRequests(1)
			s.Publish(s.q, keyed(rig.Numbers(100)...)...)
			s.handler.Always(200)
			d.Reload(s.config(queue("concurrency: 3, handler: {timeout: 10m}, " + keys)))
			s.handler.AwaitAccepted(rig.Numbers(100)...)
			release(200)
			s.awaitSettled()
			peak, _ := s.handler.Load()
			equal(t, "within the new limit", peak <= 3, true)
			equal(t, "requests", len(s.handler.Requests()), 101)
		})
	}
}

func TestAttemptsInPlaceCarryOverAReload(t *testing.T) {
	for _, keys := range []string{"order_by: queue", "type: quorum"} {
		t.Run(keys, func(t *testing.T) {
			s := newScene(t)
			s.handler.Always(500)
			keys += ", retry: {mode: memory, delays: [10ms, 3s], max_attempts: 3}"
			d := s.start(queue(keys))
			s.Send(s.q, "m")
			d.AwaitQueue(s.q, "past two attempts", retried(2))
			s.awaitResubscribed(func() { d.Reload(s.config(queue(keys + ", concurrency: 2"))) })
			s.AwaitDepth(s.q+".dead", 1)
			equal(t, "attempts", s.attempts("m"), "1 2 3")
		})
	}
}
