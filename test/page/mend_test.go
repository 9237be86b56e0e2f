package page

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/rig"
)

func TestASelectionAndACauseAreDropped(t *testing.T) {
	s := newScene(t)
	b := s.openLetters(s.startWithOrders("culled", 54).URL)

	b.click(letter(2, "input"))
	b.click("#next-page")
	b.awaitLetters(orderIDs(51, 54)...)
	b.click("#select-page")
	b.awaitTexts("#scope-words", "5 selected")
	b.click("#scope .drop")
	b.awaitText("#question", "Drop 5 dead letters?")
	b.screenshot("drop-question")
	b.press("\r") // Enter declines
	b.click("#scope .drop")
	if b.requestsFor("/drop") != 0 {
		t.Fatal("a drop began before it was confirmed")
	}
	b.confirm()
	b.awaitOutcome("note", "Dropped 5 of 5.")
	b.awaitLetters(append(orderIDs(1, 1), orderIDs(3, 50)...)...)

	b.click(".cause")
	b.awaitTexts("#scope-words", "33 of this cause")
	b.click("#scope .drop")
	b.confirm("Drop 33 dead letters?", "400")
	b.awaitOutcome("note", "Dropped 33 of 33.")
	b.awaitTexts(".cause .count", "16")
	b.awaitText(".cause", "status 422")
	s.AwaitDepth("culled.dead", 16)
	s.requireAcceptedOnly()
}

func TestALetterIsEditedAndResent(t *testing.T) {
	s := newScene(t)
	s.handler.Always(http.StatusBadRequest)
	d := s.start(withAdmin + `queues: [{name: edited}]`)
	s.Publish("edited", amqp.Publishing{MessageId: "typo", Body: []byte("one\r\ntow"), Headers: amqp.Table{"serial": int64(9007199254740993)}})
	s.AwaitDepth("edited.dead", 1)
	d.Call(http.MethodPost, "/api/v1/queues/edited/pause", rig.AdminToken)
	s.AwaitConsumers("edited", 0)
	b := s.openLetters(d.URL)
	b.expectFailedRequests("status of 400")

	b.click(".opener")
	b.click(".edit")
	b.click("#editor-body")
	b.press("\b\bwo")
	b.screenshot("editor")
	envelope := run(b, chromedp.Value(chromedp.CSS("#editor-envelope")))
	for _, wrong := range [][2]string{{"{", "not JSON"}, {`{"properties": 5}`, "Not resent"}} {
		b.fill("#editor-envelope", wrong[0])
		b.click("#editor-send")
		b.awaitText("#editor-problem", wrong[1])
	}
	b.do(chromedp.SetValue(chromedp.CSS("#editor-envelope"), strings.Replace(envelope, `"typo"`, `"mended"`, 1)))
	b.click("#editor-send")

	b.awaitOutcome("warn", "Resent the edited message, and dropped the original.", "paused")
	b.awaitTexts("#no-letters", "No dead letters.")
	if got := s.Take("edited"); string(got.Body) != "one\r\ntwo" || got.MessageId != "mended" || got.Headers["serial"] != int64(9007199254740993) {
		t.Fatalf("the queue got %q with the id %q and the headers %v", got.Body, got.MessageId, got.Headers)
	}
}

func (b *tab) requireEdit(body string) {
	b.t.Helper()
	b.await(fmt.Sprintf(`document.querySelector('#editor').open && document.querySelector('#editor-body').value === %q`, body))
}

func TestAnEditIsDiscardedOnlyWhenThatIsAskedFor(t *testing.T) {
	s := newScene(t)
	b := s.openLetters(s.startWithOrders("cherished", 1).URL)
	b.phone()
	b.click(".opener")
	b.click(".edit")
	b.fill("#editor-body", "an hour of work")
	const mayUnload = `dispatchEvent(new Event('beforeunload', {cancelable: true}))`

	escape := func() { b.press(kb.Escape) }
	back := func() { b.eval(`history.back()`) }
	for _, leave := range []func(){escape, escape, back, back} {
		leave()
		b.awaitText("#question", "Discard the edit?")
		b.require(`!` + mayUnload)
		leave()
		b.requireEdit("an hour of work")
	}
	b.screenshot("editor-phone")

	b.click("#editor .cancel")
	b.confirm("Discard the edit?")
	b.awaitTexts("dialog")
	b.await(mayUnload)
	b.eval(`history.back()`)
	b.awaitTexts(".contents")
	b.awaitLetters("order-1")
}

func TestAResendSaysIfTheOriginalStays(t *testing.T) {
	s := newScene(t)
	daemon := reverseProxyTo(t, s.startWithOrders("doubled", 1))
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/drop") {
			s.proxy.Refuse(true)
			s.proxy.Cut()
		}
		daemon.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	b := s.openLetters(front.URL)
	b.expectFailedRequests("status of 502")

	b.click(".opener")
	b.click(".edit")
	b.fill("#editor-body", "mended")
	b.click("#editor-send")
	b.awaitOutcome("bad", "could not drop the original", "a second time")
	s.AwaitDepth("doubled.dead", 1)
	s.proxy.Refuse(false)
	s.handler.AwaitAccepted("mended")
}
