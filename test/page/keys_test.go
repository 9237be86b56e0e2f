package page

import (
	"net/http"
	"slices"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp/kb"
	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/rig"
)

func TestKeysShowWhoFloodsAndWhoFails(t *testing.T) {
	const markup = "<img src=x>\u202e"
	s := newScene(t)
	s.handler.Answer(func(r *rig.Request) int {
		if r.Body == markup {
			return http.StatusServiceUnavailable
		}
		return http.StatusOK
	})
	send := func(tenant string, count int) {
		s.Publish("shared", slices.Repeat([]amqp.Publishing{{Headers: amqp.Table{"tenant": tenant}, Body: []byte(tenant)}}, count)...)
	}
	d := s.start(withAdmin + `queues: [{name: shared, fair_by: 'header:tenant', per_key: {rate_limit: 10}}, {name: plain}]`)
	send("big", 1500)
	send(markup, 5)
	b := open(t, d.URL+"/")
	b.expectFailedRequests("net::ERR_")
	b.awaitText(".fairness", "set aside", "Fair by header:tenant")
	b.awaitTexts(".fairness a", "Keys")
	b.screenshot("keys-row")

	b.tabTo(".fairness a:not([hidden])")
	b.press("\r")
	b.await(`document.querySelector('#token').open`)
	b.press(kb.Escape)
	b.awaitText("#keys-status", "need the admin token")
	b.tabTo("#keys-unlock")
	b.press("\r")
	b.giveToken(rig.AdminToken)
	b.awaitText("#keys-tally", "1 key held", "1 key flooding")
	b.require(`/^[1-9][\d,]* set aside$/.test(document.querySelector('#keys-aside').innerText)`)

	s.Send("shared", "of no tenant")
	b.awaitTexts(".key .name", `<img src=x>\u{202e}`, "big", "(no value)")
	b.awaitText(".key:first-child", "held", "handler answers 503")
	b.screenshot("keys")
	b.requireFitsPhone()
	b.screenshot("keys-phone")

	d.Signal(syscall.SIGKILL)
	b.awaitText("#keys-status", "Stale")
	b.require(`document.querySelector('#keys').classList.contains('stale')`)
	b.screenshot("keys-stale")
	b.click("#forget-token")
	b.require(`document.querySelector('.key') === null`)
	b.press(kb.Escape)
	b.await(`document.activeElement.matches('.fairness a')`)
	b.screenshot("keys-row-phone")
}

func TestAKeyIsPausedAndResumedByKeyboard(t *testing.T) {
	s := newScene(t)
	send := func(tenant, body string) {
		s.Publish("tenants", amqp.Publishing{Headers: amqp.Table{"tenant": tenant}, Body: []byte(body)})
	}
	d := s.start(withAdmin + `queues: [{name: tenants, fair_by: 'header:tenant'}]`)
	b := open(t, d.URL+"/")
	b.signIn()
	b.click(".fairness a")
	send("a&b", "first")
	b.awaitTexts(".key .name", "a&b")

	b.tabTo(".key .toggle")
	b.press("\rthey asked\r")
	b.awaitText("#toast", "Paused the key “a&b” of tenants on every replica")
	b.awaitText(".key", "Paused by admin at", "they asked", "Resume")
	send("a&b", "kept back")
	send("other", "passing")
	s.requireAcceptedOnly("first", "passing")
	b.screenshot("key-paused")
	b.requireFitsPhone()
	b.screenshot("key-paused-phone")
	b.await(`document.querySelector('#headline').textContent === '1 of 1 queue has paused keys'`)

	b.press("\r\r")
	s.handler.AwaitAccepted("kept back")
}
