package page

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

func TestTheQuestionFixesTheActionWhileRowsMove(t *testing.T) {
	d := newScene(t).start(withAdmin + `queues: [{name: bystander}, {name: coveted}]`).AwaitOK()
	b := open(t, d.URL+"/")
	b.signIn()

	b.click(row(2, ".toggle"))
	b.awaitText("#question", "Pause coveted?")
	d.CLI("pause", "coveted")
	b.awaitTexts(".queue .name", "coveted", "bystander")
	b.confirm("Pause coveted?", "Meanwhile: Paused by admin at")
	b.awaitText("#toast", "Paused coveted")
	b.awaitTexts(".toggle", "Resume", "Pause")
}

func TestFocusStaysOnScreenAfterResume(t *testing.T) {
	var queues strings.Builder
	for i := range 20 {
		fmt.Fprintf(&queues, "{name: above.%d, retry: {mode: memory}, dead_letter: reject}, ", i)
	}
	d := newScene(t).start(withAdmin + "queues: [" + queues.String() + "{name: sinking, paused: true}]").AwaitOK()
	b := open(t, d.URL+"/")
	b.signIn()

	b.tabTo(row(1, ".toggle"))
	b.press("\r\r")
	b.awaitTexts(row(21, ".name"), "sinking")
	b.requireInSight(row(21, ".toggle:focus"))
}

func TestPrefetchedMessagesOfAHeldQueueShowAsStuck(t *testing.T) {
	s := newScene(t)
	s.handler.Stop()
	d := s.start(`queues: [{name: held}]`)
	s.Send("held", rig.Numbers(20)...)
	d.AwaitQueue("held", "to hold all", func(q *health.QueueReport) bool { return q.Unacked == 20 && q.Backlog != nil && *q.Backlog == 0 })
	b := open(t, d.URL+"/")

	b.awaitTexts(".backlog dd", "20 stuck")
	b.awaitText(".outlook", "The handler accepts nothing.", "The oldest has waited")
	s.handler.Start()
	b.awaitTexts(".backlog dd", "0")
	b.awaitTexts(".outlook")
}

func TestTheFilterFindsDeadLettersAndOutlastsAReload(t *testing.T) {
	s := newScene(t)
	s.handler.Always(http.StatusBadRequest)
	d := s.start(`queues: [{name: clean}, {name: littered}]`)
	s.Send("littered", "bad")
	b := open(t, d.URL+"/")

	b.click("#filter")
	b.press("dead")
	b.awaitTexts(".queue .name", "littered")
	b.click("#to-events")
	b.reload()
	b.awaitTexts(".queue .name", "littered")
	b.require(`document.querySelector('#filter').value === 'dead'`)
}

func TestTimesNameTheirZone(t *testing.T) {
	b := open(t, newScene(t).start(`queues: [{name: timed, paused: true}]`).URL+"/")
	b.setTimeZone("Asia/Tokyo")
	b.reload()
	for _, selector := range []string{"#process", ".since", ".event time"} {
		b.awaitText(selector, "GMT+9")
	}
}
