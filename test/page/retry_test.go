package page

import (
	"net/http"
	"testing"

	"amqp-supervisor/test/rig"
)

func TestWaitingRetriesAreCountedAndReleased(t *testing.T) {
	s := newScene(t)
	s.handler.Always(http.StatusInternalServerError)
	d := s.start(withAdmin + `queues: [{name: patient, retry: {delays: [1h]}}]`)
	s.Send("patient", rig.Numbers(2)...)
	b := open(t, d.URL+"/")
	b.signIn()
	b.awaitText(".retries", "Waiting: 2 on a 1h delay")
	b.screenshot("retries")
	s.handler.Always(http.StatusOK)

	b.phone()
	b.click(".retries button")
	b.awaitText("#question", "Retry the failed messages of patient now?", "2 on a 1h delay")
	b.screenshot("retry-phone")
	b.fill("#retry-rate", "0.01\r")
	b.awaitText("#toast", "Released 1 of patient so far")
	b.require(`!dispatchEvent(new Event('beforeunload', {cancelable: true}))`)
	b.screenshot("retrying-phone")
	b.click("#toast button")
	b.awaitText("#toast", "ended after 1 or more: it was stopped")
	b.awaitText(".retries", "Waiting: 1 on a 1h delay")

	b.tabTo(".retries button")
	b.press("\r\r")
	b.awaitText("#toast", "Released 1 message of patient.")
	s.handler.AwaitAccepted(rig.Numbers(2)...)
	b.awaitTexts(".retries")
	b.requireInSight(".toggle:focus")
}
