package page

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"

	"amqp-supervisor/test/rig"
)

// The page takes a tap that is this soon and this near after another for the second half of a double tap.
const (
	secondTapWithin = 800 * time.Millisecond
	fingerWidth     = 40
)

type tap struct {
	x, y float64
	at   time.Time
}

// tapAt clicks as if at the given time, so that a busy machine does not stretch a gesture.
func (b *tab) tapAt(t tap) {
	b.t.Helper()
	b.lastTap = t
	at := input.TimeSinceEpoch(float64(t.at.UnixMilli()) / 1000)
	for _, half := range []input.DispatchMouseEventType{"mousePressed", "mouseReleased"} {
		rig.Must(chromedp.Call(b.ctx, input.DispatchMouseEvent, input.DispatchMouseEventParams{
			Type: half, X: t.x, Y: t.y, Button: "left", ClickCount: 1, Timestamp: at,
		}))(b.t)
	}
}

// click is a gesture of its own, however soon it follows the last.
func (b *tab) click(selector string) {
	b.t.Helper()
	x, y := b.aimAt(selector)
	if math.Hypot(x-b.lastTap.x, y-b.lastTap.y) <= fingerWidth {
		time.Sleep(time.Until(b.lastTap.at.Add(secondTapWithin + 10*time.Millisecond)))
		x, y = b.aimAt(selector)
	}
	b.tapAt(tap{x, y, time.Now()})
}

// tapAgain puts a control under the last tap, and taps there half a second after it.
func (b *tab) tapAgain(selector string) {
	b.t.Helper()
	x, y := b.aimAt(selector)
	b.eval(fmt.Sprintf(`document.querySelector(%q).style.translate = '%fpx %fpx'`, selector, b.lastTap.x-x, b.lastTap.y-y))
	b.requireInSight(selector)
	b.tapAt(tap{b.lastTap.x, b.lastTap.y, b.lastTap.at.Add(500 * time.Millisecond)})
	b.eval(fmt.Sprintf(`document.querySelector(%q).style.translate = ''`, selector))
}

func TestASecondTapDoesNotActOnWhatTheFirstUncovers(t *testing.T) {
	d := newScene(t).start(withAdmin + `queues: [{name: meant}, {name: beneath}, {name: third}]`).AwaitOK()
	b := open(t, d.URL+"/")
	b.phone()

	b.click(row(1, ".toggle"))
	b.awaitText("#question", "Pause meant?")
	b.click("#question-yes")
	b.awaitText("#token", "Needed to pause meant.")
	b.press(rig.AdminToken)
	b.screenshot("token-phone")
	b.click("#token .primary")
	b.awaitText("#toast", "Paused meant")
	b.awaitTexts(".toggle", "Resume", "Pause", "Pause")
	b.tapAgain(row(2, ".toggle"))
	b.awaitTexts("dialog")

	b.click(row(3, ".toggle"))
	b.awaitText("#question", "Pause third?")
	b.eval(`document.querySelector('#question').style.overflow = 'visible'`)
	b.tapAgain("#question-yes")
	b.require(`document.querySelector('#question').open`)
	if pauses := b.requestsFor("/pause?"); pauses != 1 {
		t.Fatalf("%d queues were paused", pauses)
	}
}

func TestEnterTwiceOrHeldDownPausesOnce(t *testing.T) {
	d := newScene(t).start(withAdmin + `queues: [{name: ..}]`).AwaitOK()
	b := open(t, d.URL+"/")
	b.signIn()

	b.tabTo(".toggle")
	b.press("\r\r")
	b.awaitText("#toast", "Paused ..")
	b.awaitTexts(".toggle", "Resume")

	b.press("\r")
	b.awaitText("#question", "Resume ..?")
	rig.Must(chromedp.Call(b.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{
		Type: "keyDown", Key: "Enter", Text: "\r", WindowsVirtualKeyCode: 13, AutoRepeat: new(true),
	}))(t)
	b.require(`document.querySelector('#question').open`)
	if !strings.Contains(d.Queue("..").Reason, "paused") || b.requestsFor("/resume?") != 0 {
		t.Fatal("the queue was resumed")
	}
}

func TestBackAndForwardCloseAQuestion(t *testing.T) {
	s := newScene(t)
	b := s.openLetters(s.startWithOrders("wandering", 3).URL)
	b.click(".cause")
	b.awaitLetters("order-1", "order-2")

	for _, step := range [][2]string{{"back", "Drop 2 dead letters?"}, {"forward", "Drop 3 dead letters?"}} {
		b.click("#scope .drop")
		b.awaitText("#question", step[1])
		b.eval(`history.` + step[0] + `()`)
		b.awaitTexts("dialog")
	}
	b.awaitLetters("order-1", "order-2")
	if b.requestsFor("/drop") != 0 {
		t.Fatal("letters were dropped")
	}
}

func TestNoFieldHidesAPropertyOfItsForm(t *testing.T) {
	b := open(t, newScene(t).start(`queues: [{name: formal}]`).URL+"/")
	b.require(`[...document.querySelectorAll('form :is([name], [id])')].every(field => ![field.name, field.id].some(name => name in HTMLFormElement.prototype))`)
}
