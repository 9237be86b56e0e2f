package page

import (
	"net/http"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestAReasonNamesItsKeyOnlyWithTheToken(t *testing.T) {
	s := newScene(t)
	s.handler.Always(http.StatusInternalServerError)
	d := s.start(withAdmin + `queues: [{name: keyed, order_by: 'header:customer', retry: {delays: [5m]}}]`)
	s.Publish("keyed", amqp.Publishing{Headers: amqp.Table{"customer": "ann@example.com"}})
	b := open(t, d.URL+"/")
	b.awaitText(row(1, ""), "waits for a retry")
	b.require(`!document.body.textContent.includes('ann@example.com')`)
	b.signIn()
	b.awaitText(row(1, ""), `key "ann@example.com"`)
}

func TestASilentQueueIsListedFirstWithAHint(t *testing.T) {
	s := newScene(t)
	b := open(t, s.start(`queues: [{name: calm}, {name: expectant, expect_every: 1s}]`).URL+"/")
	b.awaitText(row(1, ""), "expectant", "silent", "Check the publishers")
	b.awaitText("#headline", "1 of 2 queues needs attention")
}
