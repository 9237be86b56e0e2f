package e2e

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/handler/fastcgi"
	"amqp-supervisor/internal/handler/transport"
	"amqp-supervisor/internal/limits"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

const currentKey = "current-secret-of-the-example"

var currentSecret, retiredSecret = webhookSecret(currentKey), webhookSecret("retired-secret-of-the-example")

func webhookSecret(key string) string {
	return "whsec_" + base64.StdEncoding.EncodeToString([]byte(key))
}

func exampleFile(name string) string { return filepath.Join(rig.Root(), "examples", name) }

// example is a running handler from examples/, which expects currentSecret.
type example struct {
	*rig.Process
	keys string // of the handler in a config
}

func startPoolForExample(t *testing.T, database string) *rig.PHP {
	return rig.StartPHP(t, rig.PHPOptions{Workers: 4, Socket: true, Env: map[string]string{"WEBHOOK_SECRET": currentSecret, "SEEN_DATABASE": database}})
}

func startPHPExample(t *testing.T, database string) example {
	php := startPoolForExample(t, database)
	return example{php.Process, php.HandlerKeys(exampleFile("php/handler.php"), "/")}
}

func (e example) awaitTold(t *testing.T, processed, duplicates int) {
	t.Helper()
	count := func(word string) int { return strings.Count(e.Output.String(), word) }
	rig.Await(t, "the handler to tell of every message", func() bool { return count("processed")+count("ignored the duplicate") >= processed+duplicates })
	equal(t, "processed messages", count("processed"), processed)
	equal(t, "ignored duplicates", count("ignored the duplicate"), duplicates)
}

func TestExampleHandlers(t *testing.T) {
	overHTTP := func(server *rig.Process, url string) example { return example{server, fmt.Sprintf("url: %q", url)} }
	for name, start := range map[string]func(t *testing.T) example{
		"python": func(t *testing.T) example {
			return overHTTP(serve(t, tool(t, "python3", exampleFile("python/handler.py")), "WEBHOOK_SECRET="+currentSecret))
		},
		"node": func(t *testing.T) example {
			return overHTTP(serve(t, nodeProgram(t, exampleFile("node/handler.js")), "WEBHOOK_SECRET="+currentSecret))
		},
		"php": func(t *testing.T) example { return startPHPExample(t, filepath.Join(t.TempDir(), "seen.sqlite")) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			handler := start(t)
			signedWith := func(secrets string) string {
				return queue("concurrency: 1, retry: {max_attempts: 1}, handler: {" + handler.keys + ", signing_secrets: [" + secrets + "]}")
			}
			d := s.start(signedWith(retiredSecret))
			order := amqp.Publishing{Body: []byte(`{"order": "é"}`), ContentType: "application/json", MessageId: "order 1.é"}
			broken := amqp.Publishing{Body: []byte("{"), ContentType: "application/json", MessageId: "order 2"}
			s.Publish(s.q, order, order, broken, amqp.Publishing{Body: []byte("\xff\x00")})
			d.AwaitState(s.q, health.Holding, "401")

			d.Reload(s.config(signedWith(retiredSecret + ", " + currentSecret)))
			d.AwaitQueue(s.q, "done", acked(3))
			equal(t, "the dead letter", string(s.Take(s.q+".dead").Body), "{")
			equal(t, "answers of 422", d.Queue(s.q).Responses["422"], 1)
			handler.awaitTold(t, 2, 1)

			mended := broken
			mended.Body = []byte("{}")
			s.Publish(s.q, mended)
			handler.awaitTold(t, 3, 1)
		})
	}
}

func TestPHPExampleSharesItsIdsAmongWorkers(t *testing.T) {
	s := newScene(t)
	folder := filepath.Join(t.TempDir(), "not-there-yet")
	handler := startPHPExample(t, filepath.Join(folder, "seen.sqlite"))
	d := s.start(queue("retry: {max_attempts: 1}, handler: {" + handler.keys + ", signing_secrets: [" + currentSecret + "]}"))
	order := amqp.Publishing{Body: []byte("m"), MessageId: "order 1"}
	s.Publish(s.q, order)
	s.Take(s.q + ".dead")
	equal(t, "answers of 500", d.Queue(s.q).Responses["500"], 1)
	d.AwaitLog("unable to open database file")

	rig.Check(t, os.Mkdir(folder, 0o700))
	s.Send(s.q, "after an accepted message, requests run side by side again")
	d.AwaitQueue(s.q, "working", acked(1))
	s.Publish(s.q, slices.Repeat([]amqp.Publishing{order}, 20)...)
	handler.awaitTold(t, 2, 19)
}

// The supervisor signs only with the present time, so this test makes its own requests.
func TestPHPExampleRefusesASignatureOfAnotherTime(t *testing.T) {
	t.Parallel()
	php := startPoolForExample(t, filepath.Join(t.TempDir(), "seen.sqlite"))
	pool := transport.NewPool(transport.Endpoint{Socket: php.Socket}, fastcgi.Protocol(exampleFile("php/handler.php")), time.Minute, limits.NewBudget(1))
	defer pool.Close()
	for age, want := range map[time.Duration]int{time.Minute: 200, time.Hour: 401, -time.Hour: 401} {
		timestamp, mac := fmt.Sprint(time.Now().Add(-age).Unix()), hmac.New(sha256.New, []byte(currentKey))
		fmt.Fprintf(mac, "id.%s.m", timestamp)
		header := transport.Header{}.With("Host", "localhost").With("Webhook-Id", "id").With("Webhook-Timestamp", timestamp).
			With("Webhook-Signature", "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
		answer := rig.Must(pool.Do(t.Context(), &transport.Request{
			Target: []byte("/"), Header: header, Body: []byte("m"), Deadline: time.Now().Add(rig.Patience), BodyLimit: func(int) int64 { return 0 },
		}))(t)
		equal(t, fmt.Sprint("the answer to a signature of age ", age), answer.Status, want)
	}
}
