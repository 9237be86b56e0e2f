package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"amqp-supervisor/test/rig"
)

// guideProgram writes the first block of a language in the guide to publishing into a file.
func guideProgram(t *testing.T, language, name string) string {
	page := rig.Must(os.ReadFile(filepath.Join(rig.Root(), "docs", "guide", "publishing.md")))(t)
	path := filepath.Join(t.TempDir(), name)
	rig.Check(t, os.WriteFile(path, regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindSubmatch(page)[1], 0o600))
	return path
}

func TestTheProgramsInTheGuideToPublishing(t *testing.T) {
	s := newScene(t)
	addr := rig.Loopback(rig.FreePort())
	env := []string{"PUBLISH_URL=http://" + addr + "/publish/events", "PUBLISH_TOKEN=" + publishToken, "NO_PROXY=*", "no_proxy=*"}
	_, orders := serve(t, tool(t, "python3", guideProgram(t, "python", "orders.py")), env...)
	suite.Binary.StartAt(t, addr, rig.WriteConfig(t, s.config(targets("name: events, exchange: <Q>.x")+`
exchanges: [{name: <Q>.x}]
queues:
  - {name: <Q>, bindings: [{exchange: <Q>.x, routing_key: order.created}], handler: {url: "`+orders+`"}}
  - {name: <Q>.invoices, bindings: [{exchange: <Q>.x, routing_key: invoice.requested}]}`))).AwaitOK()

	for program, script := range map[string]string{"php-amqplib": guideProgram(t, "php", "publish.php"), "node": guideProgram(t, "js", "publish.mjs")} {
		cmd := tool(t, program, script)
		cmd.Env = append(os.Environ(), env...)
		runToSuccess(t, cmd)
	}
	var ids []string
	for _, request := range s.handler.AwaitRequests(2) {
		ids = append(ids, request.Header.Get("Idempotency-Key"))
	}
	contains(t, strings.Join(ids, " "), "order-43/invoice", "order-44/invoice")
}
