package httpconn

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"amqp-supervisor/internal/handler/transport"
	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/rig"
)

// Each part of an answer is one read, since a pipe has no buffer.
func TestAnswerIsTakenForARepeatOnlyIfItIsOne(t *testing.T) {
	const head = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n"
	padded := "HTTP/1.1 200 OK\r\nPad: " + strings.Repeat("x", longestRepeat) + "\r\nContent-Length: 2\r\n\r\n"
	near, far := net.Pipe()
	defer near.Close()
	cn := rig.Must(Protocol(nil).Open(t.Context(), near))(t)
	go func() { _, _ = io.Copy(io.Discard, far) }()
	for _, c := range []struct {
		parts []string
		limit int64
		want  string
	}{
		{[]string{head + "ab"}, 0, "200 ab true"},
		{[]string{head + "ab"}, 0, "200 ab true"},
		{[]string{head + "cd"}, 0, "200 cd true"},
		{[]string{head, "ef"}, 0, "200 ef true"},
		{[]string{head, "gh"}, 0, "200 gh true"},
		{[]string{padded + "ij"}, 0, "200 ij true"},
		{[]string{padded + "kl"}, 0, "200 kl true"},
		{[]string{"HTTP/1.1 100 Continue\r\n\r\n", head + "mn"}, 0, "200 mn true"},
		{[]string{"HTTP/1.1 100 Continue\r\n\r\n", "HTTP/1.1 500 No\r\nContent-Length: 0\r\n\r\n"}, 0, "500  true"},
		{[]string{head + "ab"}, 0, "200 ab true"},
		{[]string{head + "ab"}, 1, "200 ab false"},
	} {
		go func() {
			for _, part := range c.parts {
				_, _ = io.WriteString(far, part)
			}
		}()
		resp, reusable, err := cn.Exchange(t.Context(), &transport.Request{Deadline: time.Now().Add(rig.Patience), BodyLimit: func(int) int64 { return c.limit }})
		rig.Check(t, err)
		expect.Equal(t, fmt.Sprintf("%d %s %t", resp.Status, resp.Body, reusable), c.want)
	}
}
