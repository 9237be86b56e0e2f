package memlimit

import (
	"log/slog"
	"strings"
	"testing"

	"amqp-supervisor/test/expect"
)

func TestTmpfsIsNoPlaceToPark(t *testing.T) {
	t.Setenv("TMPDIR", "/dev/shm")
	var log strings.Builder
	b := New(64*mib, nil, slog.New(slog.NewTextHandler(&log, nil)))
	defer arrive(t, b.NewShare(), make([]byte, 9*mib)).Free()
	expect.Equal(t, b.Usage(), Usage{Limit: 64 * mib, Held: 9 * mib})
	expect.Equal(t, strings.Contains(log.String(), "/dev/shm is a tmpfs"), true)
}
