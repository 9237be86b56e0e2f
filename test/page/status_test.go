package page

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

func TestProblemsComeFirstWithReasonAndHint(t *testing.T) {
	s := newScene(t)
	s.Declare("clashing", amqp.Table{"x-max-length": 5})
	absent := rig.NewHandler(t)
	absent.Stop()
	d := s.start(`queues: [{name: fine}, {name: resting, paused: true}, {name: lonely, handler: {url: '` + absent.URL() + `'}}, {name: clashing}]`)
	s.Send("resting", rig.Numbers(7)...)
	s.Send("lonely", "hello")
	holding := d.AwaitState("lonely", health.Holding)
	b := open(t, d.URL+"/")

	b.awaitTexts(".queue .name", "clashing", "lonely", "resting", "fine")
	b.awaitTexts(".queue .state", "refused", "holding", "paused", "idle")
	b.awaitTexts("#headline", "2 of 4 queues need attention")
	b.awaitText(row(1, ""), "x-max-length", "Make the config agree")
	b.awaitText(row(2, ""), holding.Reason, "since", "Check that the handler is up", absent.URL())
	b.awaitTexts(row(3, ".backlog dd"), "7")
	b.awaitText("#events", "lonely queue is holding")
	b.awaitText("#admin-off", "http.admin_token")
	b.awaitTexts(".queue button")

	b.click("#filter")
	b.press("HOLD lone")
	b.awaitTexts(".queue .name", "lonely")
	b.press("x")
	b.awaitText("#no-match", "No queue matches")
	b.press(strings.Repeat("\b", len("HOLD lonex")))

	// The row sinks when its queue recovers, and what is selected in it stays so.
	b.eval(`getSelection().selectAllChildren(document.querySelector('` + row(2, ".name") + `'))`)
	absent.Start()
	b.awaitTexts(".queue .name", "clashing", "resting", "fine", "lonely")
	b.require(`getSelection().toString() === 'lonely'`)
	b.requireFitsPhone()
}

func TestRatesAreChartedBehindAPathPrefix(t *testing.T) {
	s := newScene(t)
	s.handler.Answer(func(r *rig.Request) int {
		if r.Body == "bad" {
			return http.StatusInternalServerError
		}
		return http.StatusOK
	})
	d := s.start(withAdmin + `queues: [{name: busy, retry: {delays: [1h]}}]`)
	front := httptest.NewServer(http.StripPrefix("/ops/supervisor", reverseProxyTo(t, d)))
	t.Cleanup(front.Close)
	b := open(t, front.URL+"/ops/supervisor/")

	b.awaitTexts(".queue dd", "0", "0", "0", "0", "0")
	b.require(`[...document.querySelectorAll('.line')].every(line => line.getTotalLength() === 0)`)
	const charted = `(series => /,2\.0/.test(document.querySelector(series + ' .line').getAttribute('d')))`
	s.Send("busy", rig.Numbers(20)...)
	b.await(charted + `('.rate')`)
	b.require(`!` + charted + `('.errors')`)
	s.Send("busy", "bad", "bad")
	b.await(charted + `('.errors')`)
	b.awaitTexts(".waiting dd", "2")

	b.click(".toggle")
	b.confirm()
	b.giveToken(rig.AdminToken)
	b.awaitTexts(".state", "paused")
	s.Send("busy", "later")
	b.await(charted + `('.backlog')`)
}

func TestBannersComeAndGo(t *testing.T) {
	s := newScene(t)
	const queues = "queues: [{name: watched}]\n"
	d := s.start(queues)
	b := open(t, d.URL+"/")
	b.awaitTexts("#headline", "Every queue is healthy")
	b.awaitTexts(".banner")

	d.Reload(s.config("log: {format: text}\nqueues: [{name: watched}, {name: added, prefetch: 1}]"))
	b.awaitText("#needs-restart", "log.format")
	b.awaitTexts(".queue .name", "watched", "added")
	b.awaitTexts("#headline", "The config needs a restart")
	b.click("#warnings summary")
	b.awaitText("#warnings", "1 config warning", "prefetch (1) is below")

	d.Reload(s.config(queues + "<b>typo</b>: 1"))
	b.awaitTexts("#headline", "The config file is invalid")
	s.proxy.Refuse(true)
	s.proxy.Cut()
	b.awaitText("#bad-reload", "<b>typo</b>")
	b.awaitText("#outage", "broker cannot be reached")
	b.awaitTexts("#headline", "No connection to the broker")
	b.screenshot("banners")
	b.requireFitsPhone()

	s.proxy.Refuse(false)
	d.Reload(s.config(queues))
	b.awaitTexts("#headline", "Every queue is healthy")
	b.awaitTexts(".queue .name", "watched")
	b.awaitTexts(".banner")
}

func TestOldDataDoesNotLookHealthy(t *testing.T) {
	d := newScene(t).start(`queues: [{name: abandoned}]`)
	b := open(t, d.URL+"/")
	b.expectFailedRequests("net::ERR_")
	const greyed = `getComputedStyle(document.querySelector('.card')).filter.includes('grayscale')`
	awaitNotice := func() {
		b.awaitTexts("#headline", "The supervisor does not answer")
		b.awaitText("#unreachable", "Nothing on this page is current", "last answer came at")
		b.require(greyed + ` && document.title.includes('does not answer')`)
	}

	d.Signal(syscall.SIGSTOP) // its port still takes connections
	awaitNotice()
	b.screenshot("unreachable")
	d.Signal(syscall.SIGCONT)
	b.awaitTexts("#headline", "Every queue is healthy")
	b.require(`!` + greyed)
	b.awaitTexts(".banner")

	d.Kill()
	awaitNotice()
}

func TestARestartLeavesAGapInRatesAndCharts(t *testing.T) {
	s := newScene(t)
	d := s.start(`queues: [{name: reborn}]`)
	b := open(t, d.URL+"/")
	b.expectFailedRequests("net::ERR_")
	b.awaitTexts(".rate dd", "0")
	s.Send("reborn", rig.Numbers(50)...)
	b.await(`parseFloat(document.querySelector('.rate dd').innerText) > 0`)
	// The new process soon has higher totals than the old, so they do not give the restart away.
	b.eval(`window.rates = []; new MutationObserver(() => rates.push(document.querySelector('.rate dd').innerText))
		.observe(document.querySelector('.rate span'), {childList: true})`)

	d.Kill()
	s.Send("reborn", rig.Numbers(100)...)
	suite.Binary.StartAt(t, strings.TrimPrefix(d.URL, "http://"), d.Path)
	b.await(`rates.includes('–')`)
	b.await(`document.querySelector('.rate .line').getAttribute('d').match(/M/g).length === 2`)
}

func TestThreeHundredQueues(t *testing.T) {
	s := newScene(t)
	s.handler.Always(http.StatusServiceUnavailable)
	var yaml strings.Builder
	yaml.WriteString(withAdmin + "queues:\n")
	for i := range 300 {
		fmt.Fprintf(&yaml, "- {name: tenant.%03d, retry: {mode: memory}, dead_letter: reject}\n", i)
	}
	// Asked as often as in the other tests, the broker would have time for little else.
	d := s.start(yaml.String(), "SUPERVISOR_HEALTH__PROBE_INTERVAL=10s").AwaitOK()
	b := open(t, d.URL+"/")
	b.awaitTexts("#tally", "300 idle")
	if names := b.texts(".queue .name"); len(names) != 300 {
		t.Fatalf("the page lists %d queues", len(names))
	}

	// Someone who is far down the list keeps their place when a queue jumps to the top.
	b.eval(`window.button = document.querySelector('` + row(150, ".toggle") + `'); button.focus(); window.place = button.getBoundingClientRect().top`)
	s.Send("tenant.287", "hello")
	b.awaitText(row(1, ""), "tenant.287", "holding")
	b.require(`scrollY > 1000 && document.activeElement === button && Math.abs(button.getBoundingClientRect().top - place) < 2`)

	b.awaitTexts("#headline", "1 of 300 queues needs attention")
	b.requireInSight("#headline")
	b.screenshot("300-queues")

	// So does one who is only reading, when it sinks again.
	b.eval(`button.blur(); button.scrollIntoView({block: 'center'}); place = button.getBoundingClientRect().top`)
	s.handler.Always(http.StatusOK)
	b.awaitText(row(288, ".name"), "tenant.287")
	b.require(`Math.abs(button.getBoundingClientRect().top - place) < 2`)

	b.requireFitsPhone()
	b.click("#filter")
	b.press(".042")
	b.awaitTexts(".queue .name", "tenant.042")
}

func TestColorsFollowTheSystem(t *testing.T) {
	b := open(t, newScene(t).start(`queues: [{name: shaded}]`).URL+"/")
	const lightness = `(property => Number(getComputedStyle(document.body)[property].match(/\d+/)[0]))`
	b.setColorScheme("dark")
	b.require(lightness + `('backgroundColor') < 64 && ` + lightness + `('color') > 192`)
	b.setColorScheme("light")
	b.require(lightness + `('backgroundColor') > 192 && ` + lightness + `('color') < 64`)
}
