package page

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"amqp-supervisor/test/rig"
)

// tab is the page in a window of its own. When the test ends, it must have logged no
// error and asked nothing of any other address.
type tab struct {
	t         *testing.T
	ctx       context.Context
	downloads string
	lastTap   tap

	mu         sync.Mutex
	requests   []string
	complaints []string
	expected   []string // words of the failed requests that the test brings about
}

// browser is shared by all tests.
var browser context.Context

func startBrowser() (stop func(), err error) {
	path, err := rig.Tool("chromium")
	if err != nil {
		return nil, err
	}
	// As root, and only then, chromedp adds --no-sandbox.
	allocator, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.StartTimeout(rig.Patience), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	browser, _ = chromedp.NewContext(allocator)
	return stop, chromedp.Do(browser)
}

func open(t *testing.T, url string) *tab {
	t.Helper()
	b := &tab{t: t, downloads: t.TempDir()}
	// Tests run side by side, and the tabs of one browser context share a download folder.
	ctx, closeTab := chromedp.NewContext(browser, chromedp.WithNewBrowserContext(), chromedp.WithNewWindow(true), chromedp.WithListener(b.record))
	b.ctx = ctx
	t.Cleanup(func() {
		if b.judge(url); t.Failed() {
			text, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string](`document.body.innerText`))
			t.Logf("the page shows %.2000q", text)
		}
		closeTab()
	})
	rig.Check(t, chromedp.Do(b.ctx))
	b.allowDownloads()
	b.desktop()
	b.do(chromedp.Navigate(url))
	b.await(`document.querySelector('.row') !== null`)
	return b
}

func (b *tab) record(event any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch event := event.(type) {
	case *network.EventRequestWillBeSent:
		b.requests = append(b.requests, event.Request.URL)
	case *runtime.EventExceptionThrown:
		b.complaints = append(b.complaints, event.ExceptionDetails.Text+" "+event.ExceptionDetails.Exception.Description)
	case *runtime.EventConsoleAPICalled:
		b.complaints = append(b.complaints, "a call of console."+string(event.Type))
	case *log.EventEntryAdded: // CSP violations and failed requests
		expected := slices.ContainsFunc(b.expected, func(word string) bool { return strings.Contains(event.Entry.Text, word) })
		if !expected && event.Entry.Level != "verbose" {
			b.complaints = append(b.complaints, event.Entry.Text+" "+event.Entry.URL)
		}
	}
}

func (b *tab) expectFailedRequests(word string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.expected = append(b.expected, word)
}

func (b *tab) judge(base string) {
	if b.requestsFor("api/v1/queues") == 0 {
		b.t.Error("the browser's requests were not recorded")
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, complaint := range b.complaints {
		b.t.Errorf("the console says: %s", complaint)
	}
	for _, url := range b.requests {
		isOwn := strings.HasPrefix(url, base) || strings.HasPrefix(url, "data:") // the icon in a date field
		if !isOwn || strings.Contains(url, rig.AdminToken) {
			b.t.Errorf("the page asked for %s", url)
		}
	}
}

func (b *tab) requestsFor(part string) (count int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, url := range b.requests {
		if strings.Contains(url, part) {
			count++
		}
	}
	return count
}

func run[T any](b *tab, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, rig.Patience)
	defer cancel()
	return rig.Must(chromedp.Run(ctx, action))(b.t)
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	run(b, chromedp.Steps(steps...))
}

// reload waits for the new document itself: chromedp's Reload can return while the old one is still going.
func (b *tab) reload() {
	b.t.Helper()
	b.eval(`window.outgoing = true`)
	b.do(chromedp.Reload())
	rig.Await(b.t, "the new document", func() bool {
		loaded, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool](`!window.outgoing && document.readyState === 'complete'`))
		return err == nil && loaded
	})
}

func (b *tab) eval(script string) {
	b.t.Helper()
	b.do(chromedp.Evaluate[chromedp.Void](script))
}

// aimAt waits until the match would take a click, brings it into view, and returns its middle.
func (b *tab) aimAt(selector string) (x, y float64) {
	b.t.Helper()
	var middle []float64
	rig.Await(b.t, selector+" to take clicks", func() bool {
		middle = run(b, chromedp.Evaluate[[]float64](fmt.Sprintf(`(node => {
			if (!node?.checkVisibility() || node.matches(':disabled') || node.closest('[inert]')) return [];
			if (!%[1]s(node)) node.scrollIntoView({block: 'center'});
			const box = node.getBoundingClientRect();
			return %[1]s(node) ? [box.x + box.width / 2, box.y + box.height / 2] : [];
		})(document.querySelector(%[2]q))`, inSight, selector)))
		return len(middle) == 2
	})
	return middle[0], middle[1]
}

// inSight is a function that tells whether a node's middle is on the screen, with nothing over it.
const inSight = `(node => {
	const box = node.getBoundingClientRect();
	return node.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2));
})`

func (b *tab) requireInSight(selectors ...string) {
	b.t.Helper()
	for _, selector := range selectors {
		b.require(fmt.Sprintf(`%s(document.querySelector(%q))`, inSight, selector))
	}
}

func (b *tab) press(keys string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys))
}

// fill types over what a field holds.
func (b *tab) fill(selector, text string) {
	b.t.Helper()
	b.click(selector)
	b.eval(`document.activeElement.select()`)
	b.press(text)
}

func (b *tab) require(condition string) {
	b.t.Helper()
	if !run(b, chromedp.Evaluate[bool](condition)) {
		b.t.Fatalf("not true: %s", condition)
	}
}

func (b *tab) await(condition string) {
	b.t.Helper()
	rig.Await(b.t, condition, func() bool { return run(b, chromedp.Evaluate[bool](condition)) })
}

// texts is what a user can read in each visible match.
func (b *tab) texts(selector string) []string {
	b.t.Helper()
	return run(b, chromedp.Evaluate[[]string](fmt.Sprintf(
		`[...document.querySelectorAll(%q)].filter(node => node.checkVisibility()).map(node => node.innerText)`, selector)))
}

// awaitText waits until the visible matches hold all the words.
func (b *tab) awaitText(selector string, words ...string) {
	b.t.Helper()
	var text string
	if !rig.Poll(rig.Patience, func() bool {
		text = strings.Join(b.texts(selector), "\n")
		return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
	}) {
		b.t.Fatalf("%s never showed %q; it shows %.2000q", selector, words, text)
	}
}

// awaitTexts waits until the visible matches are just these.
func (b *tab) awaitTexts(selector string, want ...string) {
	b.t.Helper()
	if !rig.Poll(rig.Patience, func() bool { return slices.Equal(b.texts(selector), want) }) {
		b.t.Fatalf("%s shows %q, want %q", selector, b.texts(selector), want)
	}
}

func (b *tab) desktop() { b.do(chromedp.EmulateViewport(1280, 860)) }

func (b *tab) phone() { b.do(chromedp.EmulateViewport(360, 780)) }

// requireFitsPhone leaves the tab at a phone's size.
func (b *tab) requireFitsPhone() {
	b.t.Helper()
	b.phone()
	// Cards clip what overflows them, so each is measured too.
	b.require(`[...document.querySelectorAll('html, dialog, .card, .row, .about, pre, #scope, #job')].every(node => node.scrollWidth <= node.clientWidth)`)
}

func (b *tab) setColorScheme(scheme string) {
	b.t.Helper()
	rig.Must(chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	}))(b.t)
}

func (b *tab) setTimeZone(zone string) {
	b.t.Helper()
	rig.Must(chromedp.Call(b.ctx, emulation.SetTimezoneOverride, emulation.SetTimezoneOverrideParams{TimezoneID: zone}))(b.t)
}

// screenshot saves a picture if SCREENSHOTS names a folder.
func (b *tab) screenshot(name string) {
	b.t.Helper()
	if dir := os.Getenv("SCREENSHOTS"); dir != "" {
		rig.Check(b.t, os.WriteFile(filepath.Join(dir, name+".png"), run(b, chromedp.CaptureScreenshot()), 0o600))
	}
}
