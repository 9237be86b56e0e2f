// Package page drives the status page in headless Chromium, against the built binary and a
// real broker. With SCREENSHOTS set to a folder, the tests leave pictures there.
package page

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/test/rig"
)

var suite rig.Suite

func TestMain(m *testing.M) {
	stopBrowser, err := startBrowser()
	if err != nil {
		log.Fatal(err)
	}
	defer stopBrowser()
	suite.Run(m, rig.BrokerOptions{Management: true})
}

const withAdmin = "http: {admin_token: " + rig.AdminToken + ", admin_tokens: {ann: " + annsToken + "}}\n"

// scene is one test's way to the broker, and its handler.
type scene struct {
	*testing.T
	*rig.Client
	proxy   *rig.Proxy
	handler *rig.Handler
}

func newScene(t *testing.T) *scene {
	t.Helper()
	t.Parallel()
	return newSoleScene(t)
}

// newSoleScene is for a test that disturbs the whole broker. No other runs beside it.
func newSoleScene(t *testing.T) *scene {
	t.Helper()
	return &scene{T: t, Client: rig.NewClient(t, suite.Broker.URL()), proxy: rig.NewProxy(t, suite.Broker.Addr), handler: rig.NewHandler(t)}
}

func (s *scene) config(yaml string) string {
	return fmt.Sprintf(`
broker: {urls: ['%s']}
health: {probe_interval: 500ms}
defaults: {type: classic, handler: {url: '%s'}}
`, s.proxy.URL(), s.handler.URL()) + yaml
}

// start runs a daemon. Its queues go with the test, so that the test can run again.
func (s *scene) start(yaml string, env ...string) *rig.Daemon {
	s.Helper()
	path := rig.WriteConfig(s.T, s.config(yaml))
	queues := rig.Must(config.Load(path, nil))(s.T).Queues
	s.Cleanup(func() {
		for i := range queues {
			for _, name := range append(queues[i].SideQueues(), queues[i].Name) {
				s.Delete(name)
			}
		}
	})
	d := suite.Binary.Start(s.T, path, env...)
	d.AwaitStatus("/readyz", 200)
	s.Cleanup(func() { resumeAll(d) })
	return d
}

// resumeAll takes a test's pauses off the broker.
func resumeAll(d *rig.Daemon) {
	if d.Exited() {
		return
	}
	for _, q := range d.Overview().Queues {
		if q.Pause != nil {
			d.Call(http.MethodPost, "/api/v1/queues/-/resume?queue="+url.QueryEscape(q.Name), rig.AdminToken)
		}
	}
}

func reverseProxyTo(t *testing.T, d *rig.Daemon) http.Handler {
	t.Helper()
	return httputil.NewSingleHostReverseProxy(rig.Must(url.Parse(d.URL))(t))
}

// row selects a part of the queue at a place in the list, counted from 1.
func row(place int, part string) string {
	return strings.TrimSpace(fmt.Sprintf(".queue:nth-child(%d) %s", place, part))
}

// giveToken types into the token dialog, which must have taken the focus.
func (b *tab) giveToken(token string) {
	b.t.Helper()
	b.await(`document.activeElement.id === 'token-input' && document.querySelector('#token').open`)
	b.press(token + "\r")
}

// signIn spares a test the token dialog.
func (b *tab) signIn() {
	b.t.Helper()
	b.eval(fmt.Sprintf(`sessionStorage.setItem('admin-token /', %q)`, rig.AdminToken))
}

// tabTo presses Tab or Shift+Tab until the match has the focus, which must then be in sight.
func (b *tab) tabTo(selector string) {
	b.t.Helper()
	target := fmt.Sprintf(`document.querySelector(%q)`, selector)
	b.await(target + `?.matches(':disabled') === false`)
	var direction []chromedp.KeyOption
	if run(b, chromedp.Evaluate[bool](`document.activeElement.compareDocumentPosition(`+target+`) === Node.DOCUMENT_POSITION_PRECEDING`)) {
		direction = append(direction, chromedp.KeyModifiers(chromedp.ModifierShift))
	}
	for range 100 {
		if run(b, chromedp.Evaluate[bool](`document.activeElement === `+target)) {
			b.requireInSight(":focus")
			return
		}
		b.do(chromedp.KeyEvent("\t", direction...))
	}
	b.t.Fatalf("Tab does not reach %s", selector)
}
