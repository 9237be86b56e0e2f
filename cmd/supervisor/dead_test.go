package main

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"amqp-supervisor/internal/httpapi"
	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/rig"
)

const letterLine = `{"attempts":3,"exchange":"shop","routing_key":"order.paid","properties":{},"headers":{"tenant":"a"},"body":"paid"}` + "\n"

func TestFlagsBecomeTheParametersOfOneRequest(t *testing.T) {
	for line, want := range map[string]string{
		"list q":                                   "GET /q/dead?limit=20",
		"list q --limit 5 --after=9.a":             "GET /q/dead?after=9.a&limit=5",
		"summary q --routing-key a&b":              "GET /q/dead/summary?routing_key=a%26b",
		"export q --id a,b --id c":                 "GET /q/dead/export?id=a%2Cb&id=c",
		"replay q --all":                           "POST /q/dead/replay?",
		"replay q --status 422 --rate 0.5":         "POST /q/dead/replay?rate=0.5&status=422",
		"replay q --dry-run":                       "POST /q/dead/replay?dry_run=true",
		"drop q --all --yes":                       "POST /q/dead/drop?all=true",
		"drop q --limit 2 --yes":                   "POST /q/dead/drop?limit=2",
		"drop q --header tenant=a --yes --dry-run": "POST /q/dead/drop?dry_run=true&header=tenant%3Da",
	} {
		daemon := startDaemon(t, ok(`{"done":true}`))
		supervisor("dead " + line).expectSuccess(t)
		expect.Equal(t, daemon.seen().requests, []string{want})
		expect.Contains(t, daemon.seen().header.Get("Accept"), httpapi.StreamType)
	}
}

func TestOneLetterIsNotPlural(t *testing.T) {
	startDaemon(t, ok(`{"total":1,"matched":1,"done":true}`))
	expect.Equal(t, supervisor("dead summary q").out, "1 dead letter.\n")
}

func TestListAndSummaryShowTheLastLine(t *testing.T) {
	const progress = `{"read":1,"of":9,"done":false}`
	const listing = `{"total":9,"matched":4,"next":"5.b","done":true,"messages":[` +
		`{"id":"a","message_id":"m","routing_key":"k","attempts":3,"error":"422","failed_at":"2026-01-02T03:04:05Z","size":4,"body":"\u001b[2J"},` +
		`{"id":"b","failed_at":"2026-01-02T03:04:06Z","size":1,"body_base64":"/w=="}]}`
	startDaemon(t, ok(progress, listing))
	expect.Equal(t, supervisor("dead list q --json").out, listing+"\n")
	supervisor("dead list q").expectSuccess(t, `2026-01-02T03:04:05Z  id "m"  routing key "k"  attempts 3  letter a
  error: 422
  body (4 bytes): \x1b[2J
`, `  body (1 bytes): binary; see --json
2 of 9 dead letters shown.
The filter matches 4.
For the next page, add --after=5.b
`)

	startDaemon(t, ok(progress, `{"total":9,"matched":4,"more_causes":2,"done":true,"causes":[{"id":"c","count":3,"status":422,"error":"a\nb"}]}`))
	expect.Equal(t, supervisor("dead summary q").out, `COUNT  CAUSE  STATUS  ROUTING KEY  FIRST  LAST  ERROR
3      c      422                  -      -     a\nb
2 smaller causes are left out; a filter narrows them down.
4 of 9 dead letters match.
`)
}

func TestActionSaysHowFarItGot(t *testing.T) {
	const replayStopped = "the replay stopped; the rest is still in the dead queue: "
	const counting, two = `{"replayed":0,"total":0}`, `{"replayed":2,"total":5}`
	for _, c := range []struct {
		line    string
		respond http.HandlerFunc
		want    outcome
	}{
		{"replay q", ok(counting, two, two, `{"replayed":5,"total":5,"note":"Fine.","done":true}`), outcome{0, "replayed 2 of 5\nreplayed 5 of 5\nFine.\n", ""}},
		{"replay q", ok(`{"replayed":0,"total":0,"done":true}`), outcome{0, "replayed 0 of 0\n", ""}},
		{"replay q", ok(counting, `{"replayed":0,"error":"busy","done":true}`), outcome{1, "", "busy\n"}},
		{"replay q", ok(two, `{"replayed":2,"total":5,"error":"lost","done":true}`), outcome{1, "replayed 2 of 5\n", replayStopped + "lost\n"}},
		{"replay q", ok(two), outcome{1, "replayed 2 of 5\n", replayStopped + "the daemon's answer broke off: EOF\n"}},
		{"replay q --dry-run", ok(`{"replayed":0,"total":5,"done":true}`), outcome{0, "would replay 5\n", ""}},
		{"drop q --all --dry-run", ok(`{"dropped":0,"total":5,"done":true}`), outcome{0, "would drop 5\n", ""}},
		{"drop q --all --yes", ok(`{"dropped":5,"total":5,"done":true}`), outcome{0, "dropped 5 of 5\n", ""}},
		{"drop q --all --yes", breakOff(`{"dropped":2,"total":5}`), outcome{1, "dropped 2 of 5\n", "the daemon's answer broke off: unexpected EOF\n"}},
		{"drop q --all --yes", answer(502, `{"dropped":2,"total":5,"error":"lost","done":true}`), outcome{1, "dropped 2 of 5\n", "lost\n"}},
		{"drop q --all --yes", answer(409, `{"dropped":0,"total":0,"error":"busy","done":true}`), outcome{1, "", "busy\n"}},
		{"export q", ok("a", "b"), outcome{0, "a\nb\n", ""}},
		{"export q", breakOff("a"), outcome{1, "a\n", "the export is not complete; if the daemon broke it off, its log says why: unexpected EOF\n"}},
	} {
		synctest.Test(t, func(t *testing.T) {
			startDaemon(t, c.respond)
			expect.Equal(t, supervisor("dead "+c.line), c.want)
		})
	}
}

func TestProgressGoesToStandardErrorAndOnlySilenceEndsTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const gap = longestSilence - time.Second
		startDaemon(t, func(w http.ResponseWriter, r *http.Request) {
			for _, line := range []string{`{}`, `{"waiting":"another job"}`, `{"read":1,"of":9}`, `{"read":2,"of":9}`} {
				time.Sleep(gap)
				fmt.Fprintln(w, line)
				w.(http.Flusher).Flush()
			}
			<-r.Context().Done()
		})
		began := time.Now()
		got := supervisor("dead summary q")
		got.expectFailure(t, exitFailed, "waiting for another job\nread 1 of 9\nread 2 of 9\n", "the daemon has said nothing for 1m0s")
		expect.Equal(t, got.out, "")
		expect.Equal(t, time.Since(began), 4*gap+longestSilence)
	})
}

func TestDropAsksFirstAndTakesOnlyTheLettersThatItCounted(t *testing.T) {
	const count, drop = "POST /q/dead/drop?dry_run=true&status=422", "POST /q/dead/drop?look=l1&status=422"
	for reply, want := range map[string][]string{"y\n": {count, drop}, "YES\r\n": {count, drop}, "n\n": {count}, "\n": {count}, "": {count}} {
		daemon := startDaemon(t, ok(`{"total":5,"look":"l1","done":true}`), ok(`{"dropped":5,"total":5,"done":true}`))
		var asked strings.Builder
		c := &client{addr: defaultAddr, http: http.DefaultClient, in: strings.NewReader(reply), out: terminal{io.Discard}, errOut: &asked}
		err := askAndDrop(t.Context(), c, selection{"q", url.Values{"status": {"422"}}})
		expect.Contains(t, asked.String(), "Drop 5 dead letters of q for good? [y/N] ")
		expect.Equal(t, daemon.seen().requests, want)
		expect.Equal(t, err == nil, len(want) == 2)
	}
}

// largeLine is a letter of which two fit in one part of an import.
var largeLine = `{"body":"` + strings.Repeat("x", importPartBytes*2/5) + `"}` + "\n"

func TestImportGoesInPartsThatKeepTheirLineNumbers(t *testing.T) {
	inTempDir(t)
	first, second := largeLine+"\n\n"+largeLine, largeLine+letterLine
	writeFile(t, "letters", "\n"+first+"\n"+second)
	daemon := startDaemon(t, ok(`{"imported":2}`), ok(`{"imported":2,"note":"Fine."}`))
	expect.Equal(t, supervisor("dead import q letters --keep-dead"), outcome{out: "imported 2 of 4\nimported 4 of 4\nFine.\n"})
	expect.Equal(t, daemon.seen().requests, []string{
		"POST /q/dead/import?more=true&first_line=2&keep_dead=true", "POST /q/dead/import?more=false&first_line=7&keep_dead=true",
	})
	expect.Equal(t, daemon.seen().bodies[0] == first && daemon.seen().bodies[1] == second, true)
}

func TestImportSendsNothingOfAFileThatIsEmptyOrHasABadLine(t *testing.T) {
	inTempDir(t)
	daemon := startDaemon(t, ok())
	supervisorReading(strings.NewReader(strings.Repeat(largeLine, 3)+"{"), "dead import q -").expectFailure(t, exitFailed, "line 4", "nothing was sent")
	expect.Equal(t, supervisorReading(strings.NewReader("\n"), "dead import q -"), outcome{out: "imported 0 of 0\n"})
	supervisor("dead import q missing").expectFailure(t, exitFailed, "no such file")
	expect.Equal(t, daemon.seen().requests, nil)
}

// Whoever starts such an import again from the first line sends letters twice.
func TestImportThatStopsHalfwayNamesTheLine(t *testing.T) {
	const unsure = "lines 3 to 4 may have been sent, and no later ones"
	for _, c := range []struct {
		respond http.HandlerFunc
		want    string
	}{
		{answer(502, `{"imported":1,"error":"lost"}`), "the import stopped at about line 4: lost"},
		{answer(503, `{"error":"memory is short; nothing was sent"}`), "the import stopped at line 3, and the lines before it were sent"},
		{breakOff(), unsure},
		{breakOff(`{"impor`), unsure},
		{answer(504, "<html>Gateway Timeout</html>"), unsure},
	} {
		daemon := startDaemon(t, ok(`{"imported":2}`), c.respond)
		supervisorReading(strings.NewReader(strings.Repeat(largeLine, 5)), "dead import q -").expectFailure(t, exitFailed, c.want)
		expect.Equal(t, len(daemon.seen().requests), 2)
	}
}

// A script may skip the lines that were sent already: { head -n 1 >/dev/null; supervisor dead import q -; } <letters
func TestImportReadsStandardInputFromWhereItStands(t *testing.T) {
	inTempDir(t)
	const sent = `{"body":"sent before"}` + "\n"
	writeFile(t, "letters", sent+letterLine)
	in := rig.Must(os.Open("letters"))(t)
	defer in.Close()
	rig.Must(in.Seek(int64(len(sent)), io.SeekStart))(t)
	daemon := startDaemon(t, ok(`{"imported":1}`))
	supervisorReading(in, "dead import q -").expectSuccess(t, "imported 1 of 1")
	expect.Equal(t, daemon.seen().bodies, []string{letterLine})
}
