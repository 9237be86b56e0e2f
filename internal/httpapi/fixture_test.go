package httpapi

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/fate"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/observe/journal"
	"amqp-supervisor/internal/ops/deadletter"
	"amqp-supervisor/internal/pause"
	"amqp-supervisor/test/memnet"
)

const (
	token    = "s3cret"
	orders   = "/api/v1/queues/orders"
	oneLine  = `{"body":"x"}` + "\n"
	lookID   = "look-1"
	maxBytes = 1 << 10 // of an import
)

// fixture is the real server on a fake clock, with fakes behind it.
type fixture struct {
	t       *testing.T
	client  *http.Client
	api     *API
	queues  *fakeSupervisor
	letters *fakeLetters
	token   config.Secret
	named   map[string]config.Secret
}

func withServer(t *testing.T, test func(t *testing.T, f *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, queues: &fakeSupervisor{}, letters: &fakeLetters{}, token: token}
		f.queues.report = health.Report{Status: health.OK, Ready: true}
		f.queues.add("orders", health.OK)
		events := new(journal.Journal)
		f.api = &API{
			Version: "1.2.3", Supervisor: f.queues, DeadLetters: f.letters, Fates: new(fate.Tracker), Journal: events, Log: slog.New(events.Handler()),
			Metrics:  http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "supervisor_up 1") }),
			Config:   func() ConfigStatus { return ConfigStatus{NeedsRestart: []string{"http.listen"}} },
			DueQueue: func(string) *config.Queue { return nil },
			AdminTokens: func() map[string]config.Secret {
				return (&config.HTTP{AdminToken: f.token, AdminTokens: f.named}).Tokens()
			},
		}
		f.client = &http.Client{Transport: memnet.Serve(t, f.api.Server())}
		test(t, f)
		time.Sleep(time.Second) // the server lingers before it closes a connection with an unread body
	})
}

// request takes a method and a path, such as "GET /healthz", and has the admin token.
func (f *fixture) request(route string, body io.Reader) *http.Request {
	method, path, _ := strings.Cut(route, " ")
	req, err := http.NewRequestWithContext(f.t.Context(), method, "http://daemon"+path, body)
	if err != nil {
		f.t.Fatal(err)
	}
	req.Header.Set("Authorization", "Bearer "+token)
	return req
}

type answer struct {
	status  int
	header  http.Header
	body    string
	readErr error
}

func (f *fixture) do(req *http.Request) answer {
	f.t.Helper()
	resp, err := f.client.Do(req)
	if err != nil {
		f.t.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return answer{resp.StatusCode, resp.Header, string(body), err}
}

func (f *fixture) call(route string) answer {
	f.t.Helper()
	return f.do(f.request(route, nil))
}

func (f *fixture) callWith(route, header, value string) answer {
	f.t.Helper()
	req := f.request(route, nil)
	req.Header.Set(header, value)
	return f.do(req)
}

func (f *fixture) callWithoutToken(route string) answer {
	f.t.Helper()
	return f.callWith(route, "Authorization", "")
}

func (f *fixture) lastLogLine() string {
	synctest.Wait()
	event := f.api.Journal.Events()[0]
	return event.Level + " " + event.Message + ": " + event.Detail
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return value
}

type fakeSupervisor struct {
	mu        sync.Mutex
	report    health.Report
	paused    []string
	lastPause pause.Command
	keys      health.KeysReport
}

func (s *fakeSupervisor) add(name string, status health.Status) {
	s.report.Queues = append(s.report.Queues, health.QueueReport{QueueHealth: health.QueueHealth{Name: name, State: health.Idle}, Status: status})
}

func (s *fakeSupervisor) changeOrders(change func(*health.QueueReport)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.report.Queues[0])
}

func (s *fakeSupervisor) Report() health.Report {
	s.mu.Lock()
	defer s.mu.Unlock()
	report := s.report
	report.Queues = slices.Clone(report.Queues)
	return report
}

func (s *fakeSupervisor) Queue(name string) (*config.Queue, error) {
	queues := s.Report().Queues
	i := slices.IndexFunc(queues, func(q health.QueueReport) bool { return q.Name == name })
	if i < 0 {
		return nil, fmt.Errorf("no queue %q", name)
	}
	return &config.Queue{Name: name, VHost: "home", FairBy: queues[i].FairBy}, nil
}

func (s *fakeSupervisor) Keys(string) (health.KeysReport, error) { return s.keys, nil }

func (s *fakeSupervisor) Pause(name string, command pause.Command) (pause.Result, error) {
	s.paused = append(s.paused, fmt.Sprint(name, " ", command.Paused))
	s.lastPause = command
	return pause.Result{Paused: command.Paused}, nil
}

// fakeLetters notes each call. A job reports steps times, one second apart, and then ends with result and err.
type fakeLetters struct {
	calls  []string
	steps  int
	result deadletter.Progress
	err    error
	export string
	replay atomic.Int64 // the number of the latest
}

func (l *fakeLetters) job(ctx context.Context, name string, r deadletter.Request, details ...any) (deadletter.Progress, error) {
	words := fmt.Sprintln(append([]any{name, r.Queue.Name, r.Filter, r.Look}, details...)...)
	l.calls = append(l.calls, strings.Join(strings.Fields(words), " "))
	for step := range l.steps {
		if r.Report != nil {
			r.Report(deadletter.Progress{Read: step, Of: l.steps})
		}
		select {
		case <-ctx.Done():
			return deadletter.Progress{}, ctx.Err()
		case <-time.After(time.Second):
		}
	}
	return l.result, l.err
}

func (l *fakeLetters) List(ctx context.Context, r deadletter.Request, page deadletter.Page, write func(deadletter.Listing)) error {
	_, err := l.job(ctx, "list", r, page.Offset, page.After != deadletter.Cursor{})
	if err == nil {
		write(deadletter.Listing{About: deadletter.About{Total: 7}, Messages: []deadletter.Letter{{ID: "a"}}, Next: "5.a"})
	}
	return err
}

func (l *fakeLetters) Summarize(ctx context.Context, r deadletter.Request) (deadletter.Summary, error) {
	_, err := l.job(ctx, "summarize", r)
	return deadletter.Summary{About: deadletter.About{Total: 7}}, err
}

func (l *fakeLetters) Export(ctx context.Context, r deadletter.Request, out io.Writer) error {
	_, err := l.job(ctx, "export", r)
	for line := range strings.Lines(l.export) {
		if _, err := io.WriteString(out, line); err != nil {
			return err
		}
	}
	return err
}

func (l *fakeLetters) Count(ctx context.Context, r deadletter.Request) (deadletter.Progress, string, error) {
	progress, err := l.job(ctx, "count", r)
	return progress, lookID, err
}

func (l *fakeLetters) Replay(ctx context.Context, r deadletter.Request, perSecond float64) (deadletter.Progress, error) {
	l.replay.Store(r.Replay)
	return l.job(ctx, "replay", r, perSecond)
}

func (l *fakeLetters) Drop(ctx context.Context, r deadletter.Request) (deadletter.Progress, error) {
	return l.job(ctx, "drop", r)
}

func (*fakeLetters) Changes() map[string]deadletter.Change { return nil }

func (*fakeLetters) LargestImport() int { return maxBytes }

func (l *fakeLetters) ReadUpload(in io.Reader, size, firstLine int) (*deadletter.Upload, error) {
	l.calls = append(l.calls, fmt.Sprint("upload ", size, firstLine))
	return new(deadletter.Upload), deadletter.ReadLines(in, func(deadletter.Line, []byte) error { return nil })
}

func (l *fakeLetters) Import(ctx context.Context, r deadletter.Request, _ *deadletter.Upload) (deadletter.Progress, error) {
	return l.job(ctx, "import", r)
}

func (l *fakeLetters) ImportDead(ctx context.Context, r deadletter.Request, _ *deadletter.Upload, isLastPart bool) (deadletter.Progress, error) {
	return l.job(ctx, "import-dead", r, isLastPart)
}
