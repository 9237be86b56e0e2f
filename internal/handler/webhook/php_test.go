package webhook

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/handler/fastcgi"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/rig"
)

func script(t *testing.T, name, code string) string {
	path := filepath.Join(t.TempDir(), name)
	rig.Check(t, os.WriteFile(path, []byte("<?php "+code), 0o600))
	return path
}

func phpClient(t *testing.T, php *rig.PHP, script, keys string) *Client {
	return newSharingClient(t, new(Shared), php.HandlerKeys(script, "/hook?key=hunter2"), keys)
}

func onEachPHP(t *testing.T, o rig.PHPOptions, test func(*testing.T, *rig.PHP)) {
	t.Parallel()
	for name, socket := range map[string]bool{"tcp": false, "socket": true} {
		o.Socket = socket
		t.Run(name, func(t *testing.T) { test(t, rig.StartPHP(t, o)) })
	}
}

func TestPHPGetsTheWholeRequest(t *testing.T) {
	onEachPHP(t, rig.PHPOptions{}, func(t *testing.T, php *rig.PHP) {
		c := phpClient(t, php, script(t, "index.php", `echo hash('sha256', file_get_contents('php://input')), ' ', $_SERVER['REQUEST_URI'], ' ', $_GET['key'], ' ',
			$_SERVER['SCRIPT_NAME'], ' ', $_SERVER['CONTENT_TYPE'], ' ', strlen(getallheaders()['X-B']), ' ', $_SERVER['HTTP_X_AMQP_ROUTING_KEY'];`),
			fmt.Sprintf("reply: true, handler: {headers: {X-A: %s, X-B: %[1]s}}", strings.Repeat("v", 40_000)))
		// The last is above post_max_size.
		for _, size := range []int{0, 2_000_000, 9 << 20} {
			body := make([]byte, size)
			_, _ = rand.NewChaCha8([32]byte{}).Read(body)
			got := c.try(items(message.Message{RoutingKey: "k", Body: body, Properties: message.Properties{ReplyTo: "r", ContentType: "application/json"}}))
			if got.Reply == nil {
				t.Fatalf("%d bytes: got %+v", size, got)
			}
			expect.Equal(t, string(got.Reply.Body), fmt.Sprintf("%x /hook?key=hunter2 hunter2 /index.php application/json 40000 k", sha256.Sum256(body)))
		}
		ignoring := phpClient(t, php, script(t, "index.php", `echo str_repeat('x', 4 << 20);`), "")
		expect.Equal(t, ignoring.try(items(message.Message{Body: make([]byte, 4<<20)})).Outcome, delivery.Ack)
	})
}

func TestAFatalErrorOfPHPIsNeverAccepted(t *testing.T) {
	t.Parallel()
	for name, ini := range map[string]map[string]string{
		"logged":        nil,
		"shown as HTML": {"display_errors": "1", "log_errors": "0"},
		"shown as text": {"display_errors": "1", "log_errors": "0", "html_errors": "0"},
	} {
		php := rig.StartPHP(t, rig.PHPOptions{INI: ini})
		for _, code := range []string{
			`missing();`, `syntax error`, `throw new Exception("two\nlines");`, `ini_set('memory_limit', '4M'); str_repeat('x', 8 << 20);`,
			`throw new Exception(str_repeat('x', 300000));`, `register_shutdown_function(fn () => print 'bye'); missing();`,
			`echo str_repeat('x', 1 << 20); flush(); missing();`, `for ($i = 0; $i < 200; $i++) error_log(str_repeat('x', 900)); echo 'x'; flush(); missing();`,
		} {
			if got := phpClient(t, php, script(t, "index.php", code), "").try(blank(1)); got.Outcome != delivery.Retry || got.Status != 500 || got.Excerpt == "" {
				t.Errorf("%s, %s: got %s, %d, %q", name, code, got.Outcome, got.Status, got.Excerpt)
			}
		}
		for _, code := range []string{`echo $undefined;`, `echo "\nFatal error: in a message\n";`, `fastcgi_finish_request(); missing();`} {
			expect.Equal(t, phpClient(t, php, script(t, "index.php", code), "").try(blank(1)).Outcome, delivery.Ack)
		}
	}
}

func TestABodyThatPHPDiscardsIsNeverAccepted(t *testing.T) {
	t.Parallel()
	for name, ini := range map[string]map[string]string{"logged": {}, "shown": {"display_errors": "1", "log_errors": "0"}, "read late": {"enable_post_data_reading": "0"}} {
		ini["sys_temp_dir"] = filepath.Join(t.TempDir(), "missing")
		c := phpClient(t, rig.StartPHP(t, rig.PHPOptions{INI: ini}), script(t, "index.php", `file_get_contents('php://input');`), "")
		got := c.try(items(message.Message{Body: make([]byte, 20_000), Properties: message.Properties{ContentType: "application/json"}}))
		if got.Outcome != delivery.Retry || !strings.Contains(got.Excerpt, "temporary file") {
			t.Errorf("%s: got %+v", name, got)
		}
		mustAccept(t, c, 1)
	}
}

func TestPHPsErrorOutputIsBoundedAndFreeOfSecrets(t *testing.T) {
	onEachPHP(t, rig.PHPOptions{}, func(t *testing.T, php *rig.PHP) {
		got := phpClient(t, php, script(t, "index.php", `for ($i = 0; $i < 5000; $i++) error_log("the key is $_GET[key] \xff");`), "").try(blank(1))
		if got.Outcome != delivery.Ack || !strings.HasPrefix(got.ErrorOutput, "PHP message: the key is *** \uFFFD") || len(got.ErrorOutput) > fastcgi.MaxErrorOutput {
			t.Errorf("got %s, and %d bytes: %.200s", got.Outcome, len(got.ErrorOutput), got.ErrorOutput)
		}
	})
}

func TestAKilledPHPWorkerHasNotAnswered(t *testing.T) {
	onEachPHP(t, rig.PHPOptions{}, func(t *testing.T, php *rig.PHP) {
		const die = `exec('kill -9 ' . getmypid());`
		for _, code := range []string{die, `echo str_repeat('x', 100000); flush(); ` + die} {
			expect.Equal(t, phpClient(t, php, script(t, "index.php", code), "").try(blank(1)), delivery.Result{Reach: delivery.Unanswered, Outcome: delivery.Retry, Reason: hungUp})
		}
		mustAccept(t, phpClient(t, php, script(t, "index.php", ""), ""), 1)
	})
}

func TestAScriptThatPHPDoesNotRunIsAHoldThatSaysSo(t *testing.T) {
	onEachPHP(t, rig.PHPOptions{}, func(t *testing.T, php *rig.PHP) {
		const keys = "handler: {on_status: {403: dead, 404: dead}}"
		for path, says := range map[string]string{filepath.Join(t.TempDir(), "index.php"): "cannot find the script", script(t, "index.txt", ""): "may not run the script"} {
			if got := phpClient(t, php, path, keys).try(blank(1)); got.Reach != delivery.NotSent || got.Outcome != delivery.Hold || !strings.Contains(got.Reason, says+` "`+path) {
				t.Errorf("%s: got %+v", path, got)
			}
		}
		own := script(t, "index.php", `error_log('Primary script unknown'); http_response_code(404); echo "File not found.\n";`)
		expect.Equal(t, phpClient(t, php, own, keys).try(blank(1)).Outcome, delivery.Dead)
	})
}

func TestRequestsWaitForAPHPWorkerAndPinNone(t *testing.T) {
	onEachPHP(t, rig.PHPOptions{Workers: 1, Backlog: 4}, func(t *testing.T, php *rig.PHP) {
		gate := rig.Listen(t, rig.Loopback(rig.FreePort()))
		defer gate.Close()
		path := script(t, "index.php", fmt.Sprintf(`if (file_get_contents('php://input')) fread(stream_socket_client('tcp://%s'), 1);`, gate.Addr()))
		c := phpClient(t, php, path, "")
		var senders sync.WaitGroup
		senders.Go(func() { expect.Equal(t, c.try(poison()).Outcome, delivery.Ack) })
		busy := rig.Must[net.Conn](gate.Accept())(t)
		// TCP tries a full backlog again only after seconds, so only the socket's is overfilled.
		for range map[bool]int{true: 10, false: 3}[php.Socket != ""] {
			senders.Go(func() { expect.Equal(t, c.try(blank(1)).Outcome, delivery.Ack) })
		}
		if got := phpClient(t, php, path, "handler: {timeout: 300ms}").try(blank(1)); !got.TimedOut && got.Reach != delivery.NotSent {
			t.Errorf("with the worker busy: got %+v", got)
		}
		busy.Close()
		senders.Wait()
		mustAccept(t, phpClient(t, php, path, ""), 1)
	})
}

func TestPHPIsRecognisedBehindTheWrongProtocol(t *testing.T) {
	t.Parallel()
	got := newClient(t, "http://"+rig.StartPHP(t, rig.PHPOptions{}).Addr, "").try(poison())
	expect.Equal(t, got, notSent("handler speaks FastCGI and not HTTP/1.1; set handler.protocol: fastcgi"))
}

func TestTheScriptsOwnStatusCountsWithNoPHPINI(t *testing.T) {
	t.Parallel()
	php := rig.StartPHP(t, rig.PHPOptions{INI: rig.BuiltInINI})
	for code, want := range map[string]int{
		`$a = []; $a["id"]; http_response_code(422);`:                                  422,
		`strlen(null); header('HTTP/1.1 503 Busy');`:                                   503,
		`echo 'working'; http_response_code(500);`:                                     500,
		`echo str_repeat('x', 1 << 20); http_response_code(500);`:                      500,
		"?>\n<?php http_response_code(410);":                                           410,
		`ini_set('display_errors', '1'); echo $undefined; http_response_code(422);`:    422,
		`error_reporting(0); echo 'working'; missing();`:                               500,
		`http_response_code(204); missing();`:                                          500,
		`ini_set('display_errors', '1'); ini_set('log_errors', '0'); missing();`:       500,
		`echo $undefined; http_response_code(202); fastcgi_finish_request(); exit(1);`: 202,
		`echo $undefined;`: 200,
	} {
		// The second is above post_max_size, of which PHP warns before the script starts.
		for _, size := range []int{2, 9 << 20} {
			m := message.Message{Body: make([]byte, size), Properties: message.Properties{ContentType: "application/json"}}
			if got := phpClient(t, php, script(t, "index.php", code), "").try(items(m)); got.Status != want {
				t.Errorf("%s, with %d bytes: got %d, want %d", code, size, got.Status, want)
			}
		}
	}
}

func TestAWarningOfPHPIsLoggedAndIsNoPartOfAReply(t *testing.T) {
	t.Parallel()
	c := phpClient(t, rig.StartPHP(t, rig.PHPOptions{INI: rig.BuiltInINI}), script(t, "index.php", `echo $undefined, '{}';`), "reply: true")
	got := c.try(asking(200, ""))
	if got.Reply == nil || string(got.Reply.Body) != "{}" || !strings.Contains(got.ErrorOutput, "Undefined variable") {
		t.Errorf("got %+v", got)
	}
}
