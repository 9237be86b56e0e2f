package frame

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/iotest"
)

// content is the frames of one method with a body.
func content(channel byte, method uint32, consumerTag string, tag uint64, body []byte) (frames [][]byte) {
	add := func(kind byte, payload []byte) {
		frames = append(frames, appendFrame(nil, kind, []byte{0, channel}, payload))
	}
	arguments := append(binary.BigEndian.AppendUint32(nil, method), byte(len(consumerTag)))
	add(frameMethod, binary.BigEndian.AppendUint64(append(arguments, consumerTag...), tag))
	add(frameHeader, append(binary.BigEndian.AppendUint64(make([]byte, bodySizeOffset), uint64(len(body))), 0, 0))
	for part := range slices.Chunk(body, testFrameMax-frameOverhead) {
		add(frameBody, part)
	}
	return frames
}

func divertAll(t *testing.T, stream []byte) (passed []byte, bodies map[uint64]*bytes.Buffer) {
	t.Helper()
	bodies = map[uint64]*bytes.Buffer{}
	s := NewReader(iotest.HalfReader(bytes.NewReader(stream)))
	s.SetFrameMax(testFrameMax)
	s.Divert(func(consumerTag string, tag uint64, _ int) io.Writer {
		if consumerTag != "ours" {
			return nil
		}
		bodies[tag] = &bytes.Buffer{}
		return bodies[tag]
	})
	passed, _ = io.ReadAll(s) // some streams are cut short
	return passed, bodies
}

func TestLargeBodiesGoPastTheLibrary(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	for name, c := range map[string]struct {
		method          uint32
		consumerTag     string
		size            int
		emptied, stored bool
	}{
		"small":              {basicDeliver, "ours", LeastDiverted - 1, false, false},
		"large":              {basicDeliver, "ours", LeastDiverted, true, true},
		"over the buffer":    {basicDeliver, "ours", 300_000, true, true},
		"another consumer's": {basicDeliver, "theirs", 300_000, false, false},
		"returned":           {basicReturn, "ours", 300_000, true, false},
	} {
		body := make([]byte, c.size)
		_, _ = random.Read(body) // never fails
		in := content(1, c.method, c.consumerTag, 7, body)
		want := in
		if c.emptied {
			want = content(1, c.method, c.consumerTag, 7, nil)
		}
		passed, bodies := divertAll(t, slices.Concat(in...))
		if !bytes.Equal(passed, slices.Concat(want...)) || (bodies[7] != nil) != c.stored || c.stored && !bytes.Equal(bodies[7].Bytes(), body) {
			t.Errorf("%s: %d bytes passed, and %d bodies are stored", name, len(passed), len(bodies))
		}
	}
}

func TestDivertedBodiesOfTwoChannelsMayInterleave(t *testing.T) {
	one, two := bytes.Repeat([]byte{1}, LeastDiverted), bytes.Repeat([]byte{2}, LeastDiverted)
	a, b := content(1, basicDeliver, "ours", 1, one), content(2, basicDeliver, "ours", 2, two)
	passed, bodies := divertAll(t, slices.Concat(a[0], a[1], a[2], b[0], b[1], b[2], a[3], b[3], b[4], a[4]))
	a, b = content(1, basicDeliver, "ours", 1, nil), content(2, basicDeliver, "ours", 2, nil)
	if !bytes.Equal(passed, slices.Concat(a[0], b[0], b[1], a[1])) || !bytes.Equal(bodies[1].Bytes(), one) || !bytes.Equal(bodies[2].Bytes(), two) {
		t.Errorf("passed %q", passed)
	}
}

// The library would deliver the message on seeing its header.
func TestBodyThatIsCutShortIsNeverDelivered(t *testing.T) {
	frames := content(1, basicDeliver, "ours", 1, make([]byte, LeastDiverted))
	stream := slices.Concat(frames...)
	for _, missing := range []int{1, 2, testFrameMax, LeastDiverted} {
		if passed, _ := divertAll(t, stream[:len(stream)-missing]); !bytes.Equal(passed, frames[0]) {
			t.Errorf("with %d bytes missing, passed %q", missing, passed)
		}
	}
}
