package page

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"amqp-supervisor/test/rig"
)

const annsToken = "anns-own-token"

// openAsAnn is a second person, with a token of her own, at the dead letters of the first queue.
func (s *scene) openAsAnn(d *rig.Daemon) *tab {
	s.Helper()
	b := open(s.T, d.URL+"/")
	b.click(".view")
	b.giveToken(annsToken)
	b.awaitText("#reading-status", "read at")
	return b
}

func (b *tab) replayOldest(count int) {
	b.t.Helper()
	b.click("#scope .replay")
	b.fill("#replay-limit", fmt.Sprint(count, "\r"))
	b.awaitOutcome("good", fmt.Sprintf("Replayed %d of %[1]d.", count))
}

func TestALinkOpensItsLetterAfterOlderOnesHaveGone(t *testing.T) {
	s := newScene(t)
	d := s.startWithOrders("shifting", 110)
	b, ann := s.openLetters(d.URL), s.openAsAnn(d)
	b.click("#next-page")
	b.awaitLetters(orderIDs(51, 100)...)
	b.click(letter(5, ".opener"))
	b.awaitText(".contents", "order-55")
	link := run(b, chromedp.Evaluate[string](`location.hash`))

	ann.replayOldest(10)
	b.reload()
	b.awaitText(".contents", "order-55")
	b.awaitText("#letters-title", "1–50 of 100")
	b.requireInSight(".opener[aria-expanded=true]")
	ann.eval(fmt.Sprintf(`location.hash = %q`, link))
	ann.awaitText(".contents", "order-55")

	ann.click(".contents .replay")
	ann.confirm()
	ann.awaitOutcome("good", "Replayed 1 of 1.")
	b.reload()
	b.awaitTexts("#letter-gone", "The letter of this link has left the dead queue.")
	b.screenshot("letter-gone")
}

func TestASelectionKeepsOnlyTheLettersThatAreLeft(t *testing.T) {
	s := newScene(t)
	d := s.startWithOrders("shrinking", 60)
	b, ann := s.openLetters(d.URL), s.openAsAnn(d)
	b.click("#select-page")
	b.click("#next-page")
	b.awaitLetters(orderIDs(51, 60)...)
	b.click(letter(10, "input"))
	b.awaitTexts("#scope-words", "51 selected")

	ann.replayOldest(2)
	b.awaitText("#reading-status", "Stale", "the replay by ann has ended at 2 of 2")
	b.awaitText("#scope", "51 selected when last read")
	b.screenshot("selection-stale")
	b.click("#read")
	b.awaitTexts("#scope-words", "49 selected")
	b.awaitTexts("#scope-stale")

	b.download()
	b.awaitOutcome("note", "Downloaded 49 of 49.")
	b.click("#scope .drop")
	b.confirm("Drop 49 dead letters?")
	b.awaitOutcome("note", "Dropped 49 of 49.")
	b.awaitLetters(orderIDs(51, 59)...)
	if b.requestsFor("?id=")+b.requestsFor("&id=") != 0 {
		t.Fatal("the selected ids were sent in a URL")
	}
}

func TestAColleaguesSlowReplayIsNamedWithItsProgress(t *testing.T) {
	s := newScene(t)
	d := s.startWithOrders("contended", 45)
	b, ann := s.openLetters(d.URL), s.openAsAnn(d)
	b.phone()

	ann.click("#scope .replay")
	ann.fill("#replay-rate", "0.01\r")
	b.awaitText("#reading-status", "Stale", "the replay by ann is at 1 of 45")
	b.click("#read")
	b.awaitText("#reading-status", "Waiting for the replay by ann, which is at 1 of 45")
	b.screenshot("colleague-phone")

	ann.click("#job-stop")
	b.awaitLetters(orderIDs(2, 45)...)
	b.awaitText("#reading[data-tone=quiet]", "44 dead letters")
}

func TestAResendAsksIfAColleagueHasReplayedTheOriginal(t *testing.T) {
	s := newScene(t)
	d := s.startWithOrders("contested", 2)
	b, ann := s.openLetters(d.URL), s.openAsAnn(d)
	b.click(".opener")
	b.click(".edit")
	b.fill("#editor-body", "mended")
	ann.replayOldest(1)

	b.click("#editor-send")
	b.awaitText("#question", "The original has left the dead queue", "would get both")
	b.screenshot("original-gone")
	b.press("\r") // Enter declines
	b.awaitText("#editor-problem", "Not resent")
	b.requireEdit("mended")
	if b.requestsFor("/import?") != 0 {
		t.Fatal("the edit was sent unasked")
	}

	b.click("#editor-send")
	b.confirm("Resend anyway")
	b.awaitOutcome("warn", "the original had already left")
	s.requireAcceptedOnly(orderBody(1), "mended")
}

func TestAReplayReportsItsOwnLetterAmongOtherTraffic(t *testing.T) {
	s := newScene(t)
	s.handler.Always(http.StatusBadRequest)
	d := s.start(withAdmin + `queues: [{name: thronged, concurrency: 4}]`)
	s.Send("thronged", "letter")
	s.AwaitDepth("thronged.dead", 1)
	b := s.openLetters(d.URL)

	for _, c := range []struct {
		others, own int
		tone, words string
	}{
		{http.StatusOK, http.StatusBadRequest, "bad", "0 accepted, 1 dead again"},
		{http.StatusBadRequest, http.StatusOK, "good", "1 accepted, 0 dead again"},
	} {
		// The letter is answered only after other messages have met the opposite fate.
		s.handler.Answer(func(r *rig.Request) int {
			if !strings.HasPrefix(r.Body, "letter") {
				return c.others
			}
			before := d.Queue("thronged").Totals
			s.Send("thronged", "other", "other")
			rig.Poll(rig.Patience, func() bool {
				now := d.Queue("thronged").Totals
				return now.Ack+now.Dead >= before.Ack+before.Dead+2
			})
			return c.own
		})
		b.click("#scope .replay")
		b.confirm("Replay 1 dead letter?")
		b.awaitOutcome(c.tone, c.words)
	}
}
