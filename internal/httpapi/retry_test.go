package httpapi

import (
	"context"
	"net/http"
	"testing"
	"time"

	"amqp-supervisor/internal/ops/deadletter"
	"amqp-supervisor/test/expect"
)

func (*fakeSupervisor) RetryInPlace(string, time.Duration, bool) (released, kept int) { return 10, 20 }

func (l *fakeLetters) Retry(ctx context.Context, r deadletter.RetryRequest) (deadletter.Progress, error) {
	return l.job(ctx, "retry", deadletter.Request{Queue: r.Queue, Report: r.Report}, r.PerSecond, r.DryRun)
}

func TestRetryAddsUpWhatWaitedHereAndOnTheBroker(t *testing.T) {
	withServer(t, func(t *testing.T, f *fixture) {
		f.letters.result = deadletter.Progress{Handled: 3, Kept: 2}
		got := decode[RetryResult](t, f.call("POST "+orders+"/retry?rate=2.5").body)
		expect.Equal(t, got, RetryResult{Step: Step{Done: true}, Released: 13, Kept: 22, InPlace: 10})
		expect.Equal(t, f.lastLogLine(), "info retries released: released: 13; kept: 22; by: admin")
		expect.Equal(t, decode[RetryResult](t, f.call("POST "+orders+"/retry?dry_run=true").body).DryRun, true)
		expect.Equal(t, len(f.logged("retries released")), 1)

		for _, bad := range []string{"rate=0", "rate=NaN", "dry_run=perhaps", "dryrun=true"} {
			expect.Equal(t, f.call("POST "+orders+"/retry?"+bad).status, http.StatusBadRequest)
		}
		expect.Equal(t, f.callWithoutToken("POST "+orders+"/retry").status, http.StatusUnauthorized)
		expect.Equal(t, f.letters.calls, []string{"retry orders all 2.5 false", "retry orders all 0 true"})

		f.letters.err = deadletter.ErrRetryBusy
		expect.Equal(t, f.call("POST "+orders+"/retry").status, http.StatusConflict)
	})
}
