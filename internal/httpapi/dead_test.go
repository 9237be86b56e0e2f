package httpapi

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/ops/deadletter"
	"amqp-supervisor/test/expect"
)

const (
	listRoute    = "GET " + orders + "/dead"
	summaryRoute = "GET " + orders + "/dead/summary"
	exportRoute  = "GET " + orders + "/dead/export"
	replayRoute  = "POST " + orders + "/dead/replay"
	dropRoute    = "POST " + orders + "/dead/drop"
	importRoute  = "POST " + orders + "/dead/import"
)

// streamingRoutes each end with ? or &.
var streamingRoutes = []string{
	listRoute + "?", summaryRoute + "?", replayRoute + "?", replayRoute + "?dry_run&", dropRoute + "?all&", dropRoute + "?all&dry_run&",
}

func TestParametersReachTheService(t *testing.T) {
	for route, want := range map[string]string{
		listRoute: "list orders limit=20 0 false",
		listRoute + "?limit=1000&offset=3&after=5.a&look=l":   "list orders limit=1000 l 3 true",
		summaryRoute + "?routing-key=a.b&status=422":          "summarize orders routing_key=a.b&status=422",
		exportRoute + "?id=a&id=b":                            "export orders id=a&id=b",
		replayRoute:                                           "replay orders all 0",
		replayRoute + "?all=true&rate=0.5&dry_run=false":      "replay orders all 0.5",
		replayRoute + "?dry-run&status=0":                     "count orders status=0",
		"POST /api/v1/queues/-/dead/export?queue=orders&id=a": "export orders id=a",
		dropRoute + "?all=true&look=l":                        "drop orders all l",
		dropRoute + "?limit=3":                                "drop orders limit=3",
		dropRoute + "?all&dry_run=1":                          "count orders all",
	} {
		withServer(t, func(t *testing.T, f *fixture) {
			expect.Equal(t, f.call(route).status, http.StatusOK)
			expect.Equal(t, f.letters.calls, []string{want})
		})
	}
}

func TestBadParametersAreRefusedBeforeAnythingIsDone(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		for route, want := range map[string]string{
			listRoute + "?limit=0":               "limit must be a whole number from 1 to 1000",
			listRoute + "?limit=1001":            "limit must be a whole number from 1 to 1000",
			listRoute + "?offset=-1":             "offset must be a whole number",
			listRoute + "?after=nonsense":        "after must be",
			listRoute + "?progress=maybe":        "progress must be true or false",
			summaryRoute + "?since=lately":       "since: ",
			summaryRoute + "?offset=1":           `no parameter "offset"`,
			exportRoute + "?status=teapot":       "status: ",
			replayRoute + "?staus=422":           `no parameter "staus"`,
			replayRoute + "?status=%zz":          "invalid URL escape",
			replayRoute + "?status=422;limit=1":  "semicolon",
			replayRoute + "?dry_run=perhaps":     "dry_run must be true or false",
			replayRoute + "?rate=0":              "rate must be",
			replayRoute + "?rate=NaN":            "rate must be",
			replayRoute + "?rate=Inf":            "rate must be",
			dropRoute:                            "either a filter or all=true",
			dropRoute + "?all=false":             "either a filter or all=true",
			dropRoute + "?look=l":                "either a filter or all=true",
			dropRoute + "?all=true&status=422":   "either a filter or all=true",
			dropRoute + "?id=":                   "id is empty",
			dropRoute + "?all&dryrun":            `no parameter "dryrun"`,
			dropRoute + "?all&dry_run=0&dry-run": "dry_run is given more than once",
			dropRoute + "?limit=100&limit=1":     "limit is given more than once",
			importRoute + "?first_line=0":        "first_line must be",
			importRoute + "?dry_run":             `no parameter "dry_run"`,
		} {
			got := f.call(route)
			expect.Equal(t, got.status, http.StatusBadRequest)
			expect.Contains(t, decode[Problem](t, got.body).Error, want)
		}
		expect.Equal(t, f.letters.calls, nil)
	})
}

func TestParametersInAFormCountLikeThoseInTheURL(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		for _, c := range []struct{ route, form, want string }{
			{dropRoute + "?all=true", "status=422", "either a filter or all=true"},
			{replayRoute, "staus=422", `no parameter "staus"`},
		} {
			req := f.request(c.route, strings.NewReader(c.form))
			req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
			expect.Contains(t, decode[Problem](t, f.do(req).body).Error, c.want)
		}
		expect.Equal(t, f.letters.calls, nil)
	})
}

func TestErrorBeforeTheFirstLineDecidesTheStatus(t *testing.T) {
	for err, want := range map[error]int{
		deadletter.ErrBusy:        http.StatusConflict,
		deadletter.ErrChanged:     http.StatusConflict,
		deadletter.ErrNoDeadQueue: http.StatusConflict,
		memlimit.ErrInUse:         http.StatusServiceUnavailable,
		memlimit.ErrTooLarge:      http.StatusInsufficientStorage,
		errors.New("no broker"):   http.StatusBadGateway,
	} {
		withServer(t, func(t *testing.T, f *fixture) {
			f.letters.err = fmt.Errorf("wrapped: %w", err)
			for _, route := range append(slices.Clone(streamingRoutes), exportRoute, importRoute) {
				got := f.callWith(route, "Accept", StreamType)
				expect.Equal(t, got.status, want)
				expect.Equal(t, got.header.Get("Content-Type"), "application/json")
				expect.Equal(t, decode[Problem](t, got.body).Error, f.letters.err.Error())
			}
		})
	}
}

func TestResultsNameTheirCounts(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		expect.Contains(t, f.call(listRoute).body, `"total":7`, `"messages":[{"id":"a"`, `"next":"5.a"`)
		expect.Contains(t, f.call(summaryRoute).body, `"total":7`)
		f.letters.result = deadletter.Progress{Chosen: 5}
		expect.Contains(t, f.call(dropRoute+"?all&dry_run").body, `"dropped":0,"total":5,"dry_run":true,"look":"`+lookID+`"`)
		f.letters.result.Handled = 3
		expect.Contains(t, f.call(replayRoute).body, `"replayed":3,"total":5`)
		expect.Contains(t, f.call(importRoute).body, `"imported":3,"total":5`)
		expect.Contains(t, f.call(dropRoute+"?status=422").body, `"dropped":3,"total":5`)
		expect.Contains(t, f.lastLogLine(), "warn dead letters dropped", "filter: status=422; dropped: 3")
	})
}

func TestProgressComesOnlyWhenAskedForAndOutlastsTheTimeouts(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		f.letters.steps = int(3 * writeTimeout / time.Second)
		for _, route := range streamingRoutes {
			plain := f.call(route)
			expect.Equal(t, plain.header.Get("Content-Type"), "application/json")
			expect.Equal(t, decode[Step](t, plain.body), Step{Done: true})

			for _, got := range []answer{f.call(route + "progress=true"), f.callWith(route, "Accept", StreamType+", application/json")} {
				expect.Equal(t, got.header.Get("Content-Type"), StreamType)
				lines := slices.Collect(strings.Lines(got.body))
				if len(lines) != f.letters.steps+1 {
					t.Fatalf("%s answers %s", route, got.body)
				}
				expect.Equal(t, decode[Step](t, lines[1]), Step{Progress: deadletter.Progress{Read: 1, Of: f.letters.steps}})
				expect.Equal(t, lines[f.letters.steps], plain.body)
			}
		}
	})
}

func TestErrorAfterTheFirstLineIsInTheLastLine(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		f.letters.steps = 1
		f.letters.err = errors.New("no broker")
		for _, route := range streamingRoutes {
			got := f.call(route + "progress")
			expect.Equal(t, got.status, http.StatusOK)
			_, last, _ := strings.Cut(got.body, "\n")
			expect.Equal(t, decode[Step](t, last), Step{Done: true, Error: "no broker"})
		}
	})
}

func TestProgressArrivesAtOnceAndAReplayEndsWithItsClient(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		f.letters.steps = 1000
		began := time.Now()
		resp, err := f.client.Do(f.request(replayRoute+"?progress", nil))
		if err != nil {
			t.Fatal(err)
		}
		first, _ := bufio.NewReader(resp.Body).ReadString('\n')
		expect.Contains(t, first, `"of":1000`)
		expect.Equal(t, time.Since(began), 0)
		resp.Body.Close()
		expect.Contains(t, f.lastLogLine(), "info replay interrupted")
	})
}

func TestReplaySaysWhatBecameOfItsOwnLetters(t *testing.T) {
	const ack, retry, dead = delivery.Ack, delivery.Retry, delivery.Dead
	for _, c := range []struct {
		state    health.State
		outcomes []delivery.Outcome
		note     string
		timesOut bool
	}{
		{health.Flowing, []delivery.Outcome{ack, retry, ack, ack}, "3 accepted, 0 dead again.", false},
		{health.Flowing, []delivery.Outcome{ack, dead, dead}, "1 accepted, 2 dead again. The handler still fails.", false},
		{health.Flowing, []delivery.Outcome{retry}, "0 accepted, 0 dead again, 3 not known yet. The handler still fails.", true},
		{health.Idle, []delivery.Outcome{ack, ack, delivery.Filtered}, "2 accepted, 0 dead again, 1 discarded by the queue's filter.", false},
		{health.Paused, nil, "0 accepted, 0 dead again, 3 not known yet. The queue is paused (why).", false},
		{health.Holding, nil, "0 accepted, 0 dead again, 3 not known yet. The queue is holding (why).", true},
		{health.Idle, []delivery.Outcome{ack}, "1 accepted, 0 dead again, 2 not known yet. They may be on their way, or with another replica.", true},
	} {
		withServer(t, func(t *testing.T, f *fixture) {
			f.letters.result = deadletter.Progress{Handled: 3, Chosen: 3}
			other := f.api.Fates.Watch()
			time.AfterFunc(time.Second+fatePollInterval/2, func() {
				f.queues.changeOrders(func(q *health.QueueReport) {
					q.State = c.state
					q.Reason = "why"
					q.Totals = health.Totals{Ack: 100, Retry: 100, Dead: 100}
				})
				f.api.Fates.Record(other, dead)
				for _, outcome := range c.outcomes {
					f.api.Fates.Record(f.letters.replay.Load(), outcome)
				}
			})
			began := time.Now()
			expect.Equal(t, decode[ActionResult](t, f.call(replayRoute).body).Note, "Of the 3 sent: "+c.note)
			expect.Equal(t, time.Since(began) >= fateTimeout, c.timesOut)
		})
	}
}

func TestExportOutlastsASlowScanAndAPartOfItNeverLooksWhole(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		f.letters.steps = int(3 * writeTimeout / time.Second)
		f.letters.export = strings.Repeat(oneLine, 1000)
		got := f.call(exportRoute)
		expect.Equal(t, got.header.Get("Content-Type"), StreamType)
		expect.Equal(t, got.readErr, nil)
		expect.Equal(t, got.body, f.letters.export)
		expect.Contains(t, f.lastLogLine(), "exported: 1000")

		f.letters.err = errors.New("no broker")
		expect.Equal(t, f.call(exportRoute).readErr, io.ErrUnexpectedEOF)
		expect.Contains(t, f.lastLogLine(), "warn export broken off", "no broker")
	})
}

func TestExportEndsWhenItsReaderStops(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		f.letters.export = strings.Repeat(oneLine, 10_000)
		resp, err := f.client.Do(f.request(exportRoute, nil))
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		time.Sleep(exportWriteTimeout)
		expect.Contains(t, f.lastLogLine(), "export broken off")
	})
}

func TestImportWatchesTheQueueOnlyAfterItsLastPart(t *testing.T) {
	for query, c := range map[string]struct {
		calls   []string
		watches bool
	}{
		"":                      {[]string{"upload 13 1", "import orders all"}, true},
		"?more&first_line=7":    {[]string{"upload 13 7", "import orders all"}, false},
		"?keep_dead&more=true":  {[]string{"upload 13 1", "import-dead orders all false"}, false},
		"?keep_dead&more=false": {[]string{"upload 13 1", "import-dead orders all true"}, false},
	} {
		withServer(t, func(t *testing.T, f *fixture) {
			f.letters.steps = int(3 * writeTimeout / time.Second)
			f.letters.result = deadletter.Progress{Handled: 1, Chosen: 1}
			result := decode[ActionResult](t, f.do(f.request(importRoute+query, strings.NewReader(oneLine))).body)
			expect.Equal(t, f.letters.calls, c.calls)
			expect.Equal(t, result.After != nil, c.watches)
		})
	}
}

func TestImportWaitsForASlowUpload(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		body, sender := io.Pipe()
		time.AfterFunc(importReadTimeout/2, func() {
			fmt.Fprint(sender, oneLine)
			sender.Close()
		})
		expect.Equal(t, f.do(f.request(importRoute, body)).status, http.StatusOK)
	})
}

func TestImportThatIsBadOrTooLargeSendsNothing(t *testing.T) {
	large := strings.Repeat(oneLine, 100*maxBytes)
	for _, c := range []struct {
		body   io.Reader
		status int
		want   string
	}{
		{strings.NewReader(oneLine + "{"), http.StatusBadRequest, "line 2"},
		{strings.NewReader(large), http.StatusRequestEntityTooLarge, "an import takes 1.0 KiB at a time"},
		{io.MultiReader(strings.NewReader(large)), http.StatusRequestEntityTooLarge, "an import takes 1.0 KiB at a time"}, // of unknown length
	} {
		withServer(t, func(t *testing.T, f *fixture) {
			got := f.do(f.request(importRoute, c.body))
			expect.Equal(t, got.status, c.status)
			expect.Contains(t, got.body, c.want, "nothing was sent")
			expect.Lacks(t, fmt.Sprint(f.letters.calls), "import")
		})
	}
}
