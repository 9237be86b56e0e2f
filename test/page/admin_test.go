package page

import (
	"testing"

	"github.com/chromedp/chromedp/kb"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

func TestPauseAndResumeByKeyboard(t *testing.T) {
	s := newScene(t)
	d := s.start(withAdmin + `queues: [{name: first}, {name: __proto__}]`)
	b := open(t, d.URL+"/")
	b.expectFailedRequests("status of 401")

	b.click("#filter")
	b.press("\t\t\t\t\r") // each row has two buttons
	b.giveToken("wrong-ключ")
	b.awaitText("#token", "That token is wrong")
	b.screenshot("token")
	b.press(kb.Escape)
	b.awaitText("#toast", "Could not pause __proto__")
	b.require(`sessionStorage.length === 0`)
	if d.Queue("__proto__").State == health.Paused {
		t.Fatal("a wrong token paused the queue")
	}

	b.press("\r")
	b.giveToken(rig.AdminToken)
	b.awaitText("#toast", "Paused __proto__ in this process only")
	b.awaitTexts(".queue .name", "__proto__", "first")
	b.awaitTexts(".toggle", "Resume", "Pause")
	s.AwaitConsumers("__proto__", 0)
	s.Send("__proto__", "kept")

	b.press("\r") // the focus has moved with the row
	s.handler.AwaitAccepted("kept")
	b.awaitTexts(".queue .name", "first", "__proto__")

	b.reload()
	b.require(`sessionStorage.length === 1 && localStorage.length === 0 && document.cookie === ''`)
	b.click("#forget-token")
	b.require(`sessionStorage.length === 0`)
}
