package page

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"

	"amqp-supervisor/test/rig"
)

// allowDownloads makes b.downloads the download folder of the whole browser context.
func (b *tab) allowDownloads() {
	b.t.Helper()
	rig.Must(chromedp.Call(b.ctx, cdpbrowser.SetDownloadBehavior, cdpbrowser.SetDownloadBehaviorParams{
		Behavior: "allow", DownloadPath: b.downloads, BrowserContextID: chromedp.FromContext(b.ctx).BrowserContextID,
	}))(b.t)
}

// download clicks the bar's button, and returns the path of the tab's only download.
func (b *tab) download() string {
	b.t.Helper()
	b.click("#scope .download")
	var files []string
	rig.Await(b.t, "a download", func() bool {
		files, _ = filepath.Glob(filepath.Join(b.downloads, "*.jsonl"))
		return len(files) == 1
	})
	return files[0]
}

func (b *tab) importFile(path string) {
	b.t.Helper()
	b.do(chromedp.SetUploadFiles(chromedp.CSS("#import-file"), []string{path}))
}

func TestADownloadCanBeImported(t *testing.T) {
	s := newScene(t)
	b := s.openLetters(s.startWithOrders("saved", 9).URL)
	b.expectFailedRequests("status of 400")

	b.click("#causes li:nth-child(2) a")
	b.awaitLetters("order-3", "order-6", "order-9")
	path := b.download()
	b.awaitOutcome("note", "Downloaded 3 of 3.")

	spoilt := filepath.Join(t.TempDir(), "spoilt.jsonl")
	rig.Check(t, os.WriteFile(spoilt, append(rig.Must(os.ReadFile(path))(t), "{oops\n"...), 0o600))
	b.importFile(spoilt)
	b.confirm("Send 4 messages to saved?", "spoilt.jsonl")
	b.awaitOutcome("bad", "The import failed.", "4")

	b.importFile(path)
	b.confirm("Send 3 messages to saved?")
	b.awaitOutcome("good", "Imported 3 of 3.")
	s.requireAcceptedOnly(orderBody(3), orderBody(6), orderBody(9))
	s.AwaitDepth("saved.dead", 9)
}

func TestTabsOpenTogetherEachGetTheirOwnDownload(t *testing.T) {
	s := newScene(t)
	url := s.startWithOrders("fetched", 3).URL
	whole, part := s.openLetters(url), s.openLetters(url)
	part.click("#causes li:nth-child(2) a")
	part.awaitLetters("order-3")

	for b, want := range map[*tab]int{whole: 3, part: 1} {
		saved := string(rig.Must(os.ReadFile(b.download()))(t))
		if got := strings.Count(saved, "\n"); got != want {
			t.Errorf("the download has %d letters, want %d: %s", got, want, saved)
		}
	}
}
