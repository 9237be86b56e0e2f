//go:build long && linux

package bench

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/rig"
)

const (
	publishExchange = "bench"
	publishToken    = "bench-token"
	bearer          = "Bearer " + publishToken
	publishSize     = 1 << 10
)

var publishBody = strings.Repeat("x", publishSize)

// publisher is a way to get a message confirmed.
type publisher struct {
	name    string
	process *rig.Process // between the client and the broker, or nil
	// connect returns what one client calls for each message. It lasts until the benchmark ends.
	connect func(*testing.B) func() error
}

// overAMQP gives all clients one connection and one channel, which is the quickest.
func overAMQP(b *testing.B, client *rig.Client) publisher {
	ch := client.Channel()
	rig.Check(b, ch.Confirm(false))
	message := amqp.Publishing{Body: []byte(publishBody), ContentType: "application/json", DeliveryMode: amqp.Persistent}
	publish := func() error {
		confirm, err := ch.PublishWithDeferredConfirm(publishExchange, queue, true, false, message)
		if err == nil && !confirm.Wait() {
			return errors.New("nacked")
		}
		return err
	}
	return publisher{"AMQP, directly", nil, func(*testing.B) func() error { return publish }}
}

func newPost(b *testing.B, url, authorization, body string) *http.Request {
	request := rig.Must(http.NewRequest(http.MethodPost, url, strings.NewReader(body)))(b)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Authorization", authorization)
	return request
}

// overHTTP writes the same bytes on a kept-alive connection again and again, to leave the cores to what is measured.
func overHTTP(b *testing.B, name string, process *rig.Process, url, authorization, body string) publisher {
	request := newPost(b, url, authorization, body)
	var written bytes.Buffer
	rig.Check(b, request.Write(&written))
	return publisher{name, process, func(b *testing.B) func() error {
		conn := rig.Must(net.Dial("tcp", request.URL.Host))(b)
		b.Cleanup(func() { conn.Close() })
		answers := bufio.NewReader(conn)
		return func() error {
			if _, err := conn.Write(written.Bytes()); err != nil {
				return err
			}
			return readSuccess(answers)
		}
	}}
}

func readSuccess(from *bufio.Reader) error {
	answer, err := http.ReadResponse(from, nil)
	if err != nil {
		return err
	}
	defer answer.Body.Close()
	text, err := io.ReadAll(answer.Body)
	if answer.StatusCode/100 != 2 {
		return fmt.Errorf("%s: %s", answer.Status, text)
	}
	return err
}

func overManagementAPI(b *testing.B, broker *rig.Broker) publisher {
	const guest = "Basic Z3Vlc3Q6Z3Vlc3Q="
	body := fmt.Sprintf(`{"routing_key": %q, "payload": %q, "payload_encoding": "string", "properties": {"delivery_mode": 2, "content_type": "application/json"}}`, queue, publishBody)
	return overHTTP(b, "management API", nil, broker.ManagementURL()+"/api/exchanges/%2F/"+publishExchange+"/publish", guest, body)
}

// startPublishingPeer returns once the peer has published one message. docs/internals/tests.md describes its launcher.
func startPublishingPeer(b *testing.B, broker *rig.Broker, path string) publisher {
	cmd := exec.Command(path)
	cmd.Dir = b.TempDir()
	cmd.Env = append(cmd.Environ(), "PEER_BROKER_URL="+broker.URL(), "PEER_EXCHANGE="+publishExchange, "PEER_ROUTING_KEY="+queue,
		"PEER_TOKEN="+publishToken, "PEER_PORT="+strconv.Itoa(rig.FreePort()))
	process := rig.Must(rig.Spawn(cmd))(b)
	b.Cleanup(process.Kill)
	var url string
	rig.Await(b, "the peer to print its URL, and to take a message there", func() bool {
		url, _, _ = strings.Cut(process.Output.String(), "\n")
		if !strings.HasPrefix(url, "http://127.0.0.1:") {
			return false
		}
		answer, err := http.DefaultClient.Do(newPost(b, url, bearer, publishBody))
		if err != nil {
			return false
		}
		defer answer.Body.Close()
		return answer.StatusCode/100 == 2
	})
	return overHTTP(b, filepath.Base(path), process, url, bearer, publishBody)
}
