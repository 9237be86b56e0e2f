package nonblock_test

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"regexp"
	"testing"
	"time"

	"amqp-supervisor/internal/handler/transport/nonblock"
	"amqp-supervisor/test/rig"
)

func pair(t *testing.T) (near, far *net.TCPConn) {
	listener := rig.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer listener.Close()
	near = rig.Must(net.Dial("tcp", listener.Addr().String()))(t).(*net.TCPConn)
	far = rig.Must(listener.Accept())(t).(*net.TCPConn)
	t.Cleanup(func() { near.Close(); far.Close() })
	return near, far
}

func TestMoreThanTheSocketHoldsArrivesWhole(t *testing.T) {
	near, far := pair(t)
	sent := make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent) // never fails
	go func() {
		if n, err := nonblock.Wrap(near).Write(sent); n != len(sent) || err != nil {
			t.Errorf("wrote %d bytes: %v", n, err)
		}
		near.Close()
	}()
	if got, err := io.ReadAll(nonblock.Wrap(far)); !bytes.Equal(got, sent) || err != nil {
		t.Errorf("read %d bytes: %v", len(got), err)
	}
}

func TestErrorsAreThoseOfNet(t *testing.T) {
	ports := regexp.MustCompile(`:\d+`)
	for name, fault := range map[string]func(near, far *net.TCPConn){
		"a deadline": func(near, _ *net.TCPConn) { _ = near.SetDeadline(time.Unix(1, 0)) },
		"our close":  func(near, _ *net.TCPConn) { near.Close() },
		"a reset":    func(_, far *net.TCPConn) { _ = far.SetLinger(0); far.Close() },
	} {
		errorsOf := func(wrap func(net.Conn) net.Conn) string {
			near, far := pair(t)
			conn := wrap(near)
			fault(near, far)
			_, readErr := conn.Read(make([]byte, 1))
			_, writeErr := conn.Write([]byte("x"))
			return ports.ReplaceAllString(readErr.(*net.OpError).Error()+"; "+writeErr.(*net.OpError).Error(), "") //nolint:errorlint // the type is the point
		}
		if got, want := errorsOf(nonblock.Wrap), errorsOf(func(conn net.Conn) net.Conn { return conn }); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func TestIsQuietUntilTheOtherSideCloses(t *testing.T) {
	near, far := pair(t)
	if !nonblock.IsQuiet(near) {
		t.Error("a new connection is not quiet")
	}
	far.Close()
	rig.Await(t, "the close to show", func() bool { return !nonblock.IsQuiet(near) })
}
