package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

func TestFolderIsReloaded(t *testing.T) {
	s := newScene(t)
	folder := filepath.Dir(rig.WriteConfig(t, s.config("")))
	write := func(name, queue string) {
		rig.Check(t, os.WriteFile(filepath.Join(folder, name), []byte(s.onItsSource("queues: [{name: "+queue+"}]")), 0o600))
	}
	write("mail.yaml", s.q+".mail")
	d := suite.Binary.Start(t, folder).AwaitOK()

	write("shop.yml", s.q+".mail")
	d.AwaitLog("reload failed")
	contains(t, d.Overview().Config.Error, "shop.yml: queues[0].name", "in mail.yaml, line 1")

	write("shop.yml", s.q+".shop")
	rig.Check(t, os.Remove(filepath.Join(folder, "mail.yaml")))
	d.AwaitState(s.q+".shop", health.Idle)
	s.awaitReplicas(s.q+".mail", 0)
	s.requireAllDeliver([]string{s.q, s.q + ".shop"}, "")
	equal(t, "consumers so far of the unchanged queue", d.Queue(s.q).Totals.Subscriptions, s.firstSubscriptions())
}
