package page

import (
	"net/http"
	"net/http/httptest"
	"strings"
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
	b.press("\t\t\t\t\r\r") // each row has two buttons
	b.giveToken("wrong-ключ")
	b.awaitText("#token", "That token is wrong")
	b.screenshot("token")
	b.press(kb.Escape)
	b.awaitText("#toast", "Could not pause __proto__")
	b.require(`sessionStorage.length === 0`)
	if d.Queue("__proto__").State == health.Paused {
		t.Fatal("a wrong token paused the queue")
	}

	b.press("\r\r")
	b.giveToken(rig.AdminToken)
	b.awaitText("#toast", "Paused __proto__")
	b.awaitTexts(".queue .name", "__proto__", "first")
	b.awaitTexts(".toggle", "Resume", "Pause")
	s.AwaitConsumers("__proto__", 0)
	s.Send("__proto__", "kept")

	b.press("\r\r") // the focus has moved with the row
	s.handler.AwaitAccepted("kept")
	b.awaitTexts(".queue .name", "first", "__proto__")

	b.reload()
	b.require(`sessionStorage.length === 1 && localStorage.length === 0 && document.cookie === ''`)
	b.click("#forget-token")
	b.require(`sessionStorage.length === 0`)
}

func TestAPauseWithNoAnswerIsNotKnownUntilItShows(t *testing.T) {
	d := newScene(t).start(withAdmin + `queues: [{name: doubtful}]`)
	daemon := reverseProxyTo(t, d)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/pause") {
			http.Error(w, "upstream timed out", http.StatusGatewayTimeout)
			return
		}
		daemon.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	b := open(t, front.URL+"/")
	b.signIn()
	b.expectFailedRequests("status of 504")

	b.click(".toggle")
	b.confirm()
	b.awaitText("#toast", "Not known whether the pause of doubtful has taken effect", "So far it has not")
	b.screenshot("pause-unknown")
	d.CLI("pause", "doubtful") // as the request would, if it came through late
	b.awaitTexts("#toast", "Now doubtful is paused.")
}

func TestAPauseShowsOnAnotherReplicaWithWhoAndWhy(t *testing.T) {
	s := newScene(t)
	d := s.start(withAdmin + `queues: [{name: joint}, {name: apart}]`)
	ann, b := open(t, d.URL+"/"), open(t, suite.Binary.Start(t, d.Path).URL+"/")
	b.signIn()
	const reason = "<b>moving</b> & more"

	// The reason outlasts both questions being cancelled.
	ann.phone()
	ann.click(row(1, ".toggle"))
	ann.press(reason + kb.Escape)
	ann.click(row(1, ".toggle"))
	ann.screenshot("pause-phone")
	ann.confirm("Pause joint?")
	ann.click("#token .cancel")
	ann.awaitText("#toast", "Could not pause joint")
	ann.click(row(1, ".toggle"))
	ann.confirm()
	ann.giveToken(annsToken)
	ann.awaitTexts("#toast span", "Paused joint on every replica, until it is resumed.")
	b.awaitText(row(1, ""), "joint", "paused by ann: "+reason, "since")

	d.CLI("pause", "apart", "--local")
	ann.awaitText(row(2, ""), "apart", "in this process only")
	ann.desktop()
	ann.screenshot("paused")

	b.click(row(1, ".toggle"))
	b.confirm("Resume joint?", "Paused by ann at", reason)
	b.awaitText("#toast", "Resumed joint on every replica")
	ann.awaitTexts(".queue .name", "apart", "joint")
}
