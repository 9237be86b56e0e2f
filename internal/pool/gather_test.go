package pool

import (
	"errors"
	"io"
	"strings"
	"testing"

	"amqp-supervisor/test/expect"
)

type recordedWire struct {
	writes   []string
	failure  error
	isClosed bool
}

func (w *recordedWire) Write(p []byte) (int, error) {
	w.writes = append(w.writes, string(p))
	return len(p), w.failure
}

func (w *recordedWire) Close() error {
	w.isClosed = true
	return nil
}

func writeEach(t *testing.T, to io.Writer, texts ...string) {
	t.Helper()
	for _, text := range texts {
		_, err := io.WriteString(to, text)
		expect.Equal(t, err, nil)
	}
}

func TestGatheredWritesKeepTheirOrder(t *testing.T) {
	out := &recordedWire{}
	g := &gatherer{to: out}
	large := strings.Repeat("x", mostGathered)
	g.during(func() { writeEach(t, g, "a", "b", large, "c", "d") })
	writeEach(t, g, "e", "f")
	expect.Equal(t, out.writes, []string{"ab", large, "cd", "e", "f"})
}

func TestAGatheredWriteThatFailsEndsTheConnection(t *testing.T) {
	out := &recordedWire{failure: errors.New("broken pipe")}
	g := &gatherer{to: out}
	g.during(func() { writeEach(t, g, "a") })
	expect.Equal(t, out.isClosed, true)
}
