package page

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/rig"
)

func TestOneLetterOfManyIsReplayedByKeyboard(t *testing.T) {
	s := newScene(t)
	b := open(t, s.startWithOrders("typed", 150).URL+"/")

	b.tabTo(".view")
	b.press("\r")
	b.giveToken(rig.AdminToken)
	b.awaitLetters(orderIDs(1, 50)...)
	b.screenshot("letters")
	b.tabTo(letter(12, ".opener")) // below the screen, and not to end up under the bar
	b.tabTo("[name=search]")
	b.press("order-98\r")
	b.awaitLetters("order-98")
	b.tabTo(".opener")
	b.press("\r")
	b.awaitText(".contents", "400", "tenant", "eu-0", `"total": 1.50`)
	b.screenshot("letter")
	b.tabTo(".contents .replay")
	b.press("\r")
	b.awaitText("#question", "Replay 1 dead letter?", "order-98")
	b.press("\r")

	b.awaitOutcome("good", "Replayed 1 of 1.")
	b.requireInSight(":focus")
	b.awaitTexts("#no-letters", "None of the 149 dead letters matches.")
	s.requireAcceptedOnly(orderBody(98))
	b.press(kb.Escape)
	b.await(`document.activeElement.matches('.view')`)
}

func TestOneLetterOfManyIsReplayedOnAPhone(t *testing.T) {
	s := newScene(t)
	b := s.openLetters(s.startWithOrders("tapped", 150).URL)
	b.requireFitsPhone()
	b.screenshot("letters-phone")

	b.eval(`scrollTo(0, document.body.scrollHeight)`)
	b.requireInSight(letter(50, ".opener"), "#dead-back", "#read", "#scope .replay", "#scope .drop", "#next-page")
	b.click("#next-page")
	b.awaitLetters(orderIDs(51, 100)...)
	b.requireInSight(letter(1, ".opener"))
	b.click(letter(48, ".opener"))
	b.awaitText(".contents", "order-98")
	b.requireFitsPhone()
	b.setColorScheme("dark")
	b.screenshot("letter-phone-dark")
	b.click(".contents .replay")
	b.confirm("Replay 1 dead letter?")

	b.awaitOutcome("good", "Replayed 1 of 1.")
	b.awaitLetters(append(orderIDs(51, 97), orderIDs(99, 101)...)...)
	b.requireInSight("#job", "#dead-back")
	b.screenshot("outcome-phone-dark")
	s.requireAcceptedOnly(orderBody(98))
}

func TestLettersKeepTheirIdentityAndOrderOnAQuorumQueue(t *testing.T) {
	s := newScene(t)
	b := s.openLetters(s.startWithOrders("counted", 110, "type: quorum").URL)
	const links = `[...document.querySelectorAll('.opener')].map(link => link.hash).join()`
	first := map[int]string{}

	for look := range 3 {
		for page := range 3 {
			b.fill("#page-number", fmt.Sprint(page+1, "\r"))
			b.awaitLetters(orderIDs(50*page+1, min(50*page+50, 110))...)
			if got := run(b, chromedp.Evaluate[string](links)); look == 0 {
				first[page] = got
			} else if got != first[page] {
				t.Fatalf("page %d links to %s, and at first to %s", page+1, got, first[page])
			}
		}
		b.click("#read")
		b.awaitLetters(orderIDs(101, 110)...)
	}
	if readings := b.requestsFor("/dead/summary"); readings != 4 {
		t.Fatalf("the queue was read %d times, want once for each look and not for each page", readings)
	}

	b.click("#scope .replay")
	b.fill("#replay-limit", "2\r")
	b.awaitOutcome("good", "Replayed 2 of 2.")
	s.requireAcceptedOnly(orderBody(1), orderBody(2))
}

func TestTheAddressKeepsFilterCausePageAndLetter(t *testing.T) {
	s := newScene(t)
	b := s.openLetters(s.startWithOrders("linked", 180).URL)
	b.setTimeZone("Asia/Tokyo")
	b.reload()
	b.awaitTexts(".cause .count", "120", "60")
	b.awaitText(".cause", "status 400", "status 422", "GMT+9")

	b.click("#more-filters")
	b.eval(`document.querySelector('[name=since]').value = '2020-01-01T09:00'`)
	b.fill("[name=header]", "tenant=eu-1\r")
	b.awaitTexts(".cause .count", "60", "30")
	b.require(`decodeURIComponent(location.hash).includes('since=2020-01-01T00:00:00')`)
	b.click(".cause")
	b.awaitTexts("#scope-words", "60 of this cause")
	b.click("#next-page")
	b.awaitText("#letters-title", "51–60 of 60")
	b.click(letter(10, ".opener"))
	b.awaitText(".contents", "order-179")

	b.reload()
	b.awaitText(".contents", "order-179", "GMT+9")
	b.requireInSight(".opener[aria-expanded=true]")
	b.awaitTexts(".cause[aria-current=true] .count", "60")
	b.require(`document.forms.search.header[0].value === 'tenant=eu-1' && document.forms.search.since.value === '2020-01-01T09:00'`)
	b.eval(`scrollTo(0, 0)`)
	b.setColorScheme("dark")
	b.screenshot("filters-dark")
	for _, title := range []string{"51–60 of 60", "1–50 of 60", "1–50 of 90", "1–50 of 180"} {
		b.eval(`history.back()`)
		b.awaitTexts(".contents")
		b.awaitText("#letters-title", title)
	}

	b.expectFailedRequests("status of 400")
	b.eval(`location.hash += '?since=yesterday'`)
	b.awaitText("#reading-status", "Could not read them", "since")
	b.awaitTexts(".letter, #scope")
}

func TestMarkupStaysText(t *testing.T) {
	s := newScene(t)
	s.handler.Always(http.StatusUnprocessableEntity)
	const markup = `<img src=x onerror=alert(1)><script>alert(2)</script>`
	name := "a/b%2F?#" + markup + strings.Repeat("W", 80)
	d := s.start(withAdmin + fmt.Sprintf("queues: [{name: %q}, {name: %q}]", name, "left\u202eright"))
	s.Publish(name, amqp.Publishing{
		MessageId: markup, Body: []byte(markup + "\x1b[31m\u2066one\r\ntwo\rthree" + strings.Repeat("x", 70_000) + "the end"),
		Headers: amqp.Table{"<i>name</i>": markup, "__proto__": "kept", "id": int64(9007199254740993)},
	})
	s.AwaitDepth(name+".dead", 1)
	s.Send(name, "\xff\xfe")
	s.AwaitDepth(name+".dead", 2)
	b := open(t, d.URL+"/")

	b.awaitTexts(".queue .name", name, `left\u{202e}right`)
	b.awaitText("#events", name)
	b.click(".view")
	b.giveToken(rig.AdminToken)
	b.awaitText(".cause", name)
	b.click(letter(2, ".opener"))
	b.awaitText(".contents", "2 bytes, in base64", "//4=")
	b.click("#more-filters")
	b.fill("[name=body]", markup)
	b.click("#filters button")
	b.awaitLetters(markup)
	b.click(".opener")
	b.reload()
	b.awaitTexts("#dead-queue", name)
	b.awaitText(".headers", "<i>name</i>\n"+markup, "__proto__\nkept", "id\n9007199254740993")
	b.awaitText(".body", markup+`\u{1b}[31m\u{2066}one`+"\n"+`two\u{d}three`)
	b.click(".whole")
	b.awaitText(".body", "xthe end")
	b.click("#scope .drop")
	b.awaitText("#question", "contains: "+markup)
	b.require(`document.querySelector('body script, i, img[src=x]') === null`)
	b.requireFitsPhone()
	b.press(kb.Escape)
	b.eval(`scrollTo(0, 0)`)
	b.screenshot("markup-phone")
}
