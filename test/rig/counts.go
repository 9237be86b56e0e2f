package rig

import (
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

var markers atomic.Int64

// CountWaiter returns a function, for any goroutine, that waits until the broker has counted every
// channel opened or closed so far. The broker takes such events in order, so the function
// connects once more and waits for that connection to be listed.
func (b *Broker) CountWaiter(t testing.TB) (await func()) {
	t.Helper()
	user := "marker-" + strconv.FormatInt(markers.Add(1), 10)
	b.AddUser(t, "/", user, "guest", "", "", "")
	return func() {
		conn, err := amqp.Dial("amqp://" + user + ":guest@" + b.Addr + "/")
		if err != nil {
			return // a broker that is gone counts nothing
		}
		defer conn.Close()
		Poll(Patience, func() bool {
			resp, err := client.Get("http://guest:guest@" + b.managementAddr + "/api/connections/username/" + user)
			if err != nil {
				return false
			}
			defer resp.Body.Close()
			listed, _ := io.ReadAll(resp.Body) // a cut answer is asked for again
			return resp.StatusCode == http.StatusOK && strings.Contains(string(listed), conn.LocalAddr().String()+" ")
		})
	}
}
