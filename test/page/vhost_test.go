package page

import (
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/rig"
)

func TestActionsOnAQueueInAnotherVirtualHostSpareItsNamesake(t *testing.T) {
	const name, vhost, id = "twin", "shop/eu", "twin@shop/eu"
	s := newScene(t)
	suite.Broker.Manage(t, http.MethodPut, "vhosts/"+url.PathEscape(vhost), "{}")
	t.Cleanup(func() { suite.Broker.Manage(t, http.MethodDelete, "vhosts/"+url.PathEscape(vhost), "") })
	there := rig.NewClient(t, suite.Broker.URL()+url.PathEscape(vhost))
	s.handler.Always(http.StatusBadRequest)
	d := s.start(withAdmin + "queues: [{name: twin, vhost: " + vhost + ", order_by: queue}, {name: twin}]")
	there.Publish(name, amqp.Publishing{MessageId: "first", Body: []byte("replayed")}, amqp.Publishing{MessageId: "second", Body: []byte("imported")})
	there.AwaitDepth(name+".dead", 2)
	s.Send(name, "spared")
	s.AwaitDepth(name+".dead", 1)
	s.handler.Always(http.StatusOK)

	b := open(t, d.URL+"/")
	b.signIn()
	b.awaitTexts(".queue .dead dd", "2", "1")
	b.awaitTexts(".queue .name", id, name)
	b.click(row(1, ".toggle"))
	b.confirm()
	b.awaitText("#toast", "Paused "+id)
	there.AwaitConsumers(name, 0)
	b.awaitTexts(".toggle", "Resume", "Pause")
	b.click(row(1, ".toggle"))
	b.confirm()
	there.AwaitConsumers(name, 1)
	b.awaitTexts(".toggle", "Pause", "Pause")

	b.click(row(1, ".view"))
	b.awaitLetters("first", "second")
	b.reload() // the address alone must lead here
	b.awaitLetters("first", "second")
	b.awaitTexts("#dead-queue", id)
	b.awaitTexts("#dead-state", "idle")

	b.click(letter(1, "input"))
	b.click("#scope .replay")
	b.confirm()
	b.awaitOutcome("good", "Replayed 1 of 1.")
	b.awaitLetters("second")
	file := b.download()
	if !strings.HasPrefix(filepath.Base(file), "twin@shop_eu-dead-") {
		t.Errorf("the download is named %s", file)
	}
	b.awaitOutcome("note", "Downloaded 1 of 1.")
	b.importFile(file)
	b.confirm("Send 1 message to " + id)
	b.awaitOutcome("good", "Imported 1 of 1.")
	b.click("#scope .drop")
	b.confirm()
	b.awaitOutcome("note", "Dropped 1 of 1.")

	s.requireAcceptedOnly("replayed", "imported")
	there.AwaitDepth(name+".dead", 0)
	s.AwaitDepth(name+".dead", 1)
	b.click("#dead-back")
	b.await(`document.activeElement.ariaLabel === 'Dead letters of ` + id + `'`)
}
