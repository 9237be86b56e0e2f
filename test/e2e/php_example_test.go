package e2e

import (
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// phpExampleBehindNginx gives the keys of a handler that reaches the example through nginx.
func phpExampleBehindNginx(t *testing.T, moreDirectives string) string {
	php := rig.StartPHP(t, rig.PHPOptions{INI: rig.BuiltInINI})
	return "url: http://" + rig.StartNginxServer(t, "", fmt.Sprintf(`location / {
		fastcgi_pass %s; fastcgi_param SCRIPT_FILENAME %q; fastcgi_param REQUEST_METHOD $request_method;
		fastcgi_param CONTENT_TYPE $content_type; fastcgi_param CONTENT_LENGTH $content_length; %s
	}`, php.Addr, exampleFile("php/handler.php"), moreDirectives))
}

// phpExampleOnBuiltInServer does so for php -S.
func phpExampleOnBuiltInServer(t *testing.T, flags ...string) string {
	addr := rig.Loopback(rig.FreePort())
	// The tool for this library is PHP's command line.
	rig.StartServer(t, tool(t, "php-amqplib", append(flags, "-n", "-S", addr, exampleFile("php/handler.php"))...), addr)
	return "url: http://" + addr
}

// With no php.ini, PHP warns of a body above 8 MiB before the script starts, and that sends a 200.
func TestPHPExampleNeverAcksALargeMessageThatItRefuses(t *testing.T) {
	for name, c := range map[string]struct {
		start func(*testing.T) string
		cause string
	}{
		"FastCGI": {func(t *testing.T) string {
			return rig.StartPHP(t, rig.PHPOptions{INI: rig.BuiltInINI}).HandlerKeys(exampleFile("php/handler.php"), "/")
		}, "422"},
		"nginx":  {func(t *testing.T) string { return phpExampleBehindNginx(t, "") }, "post_max_size"},
		"php -S": {func(t *testing.T) string { return phpExampleOnBuiltInServer(t) }, "post_max_size"},
		"nginx as the example says": {func(t *testing.T) string {
			return phpExampleBehindNginx(t, `fastcgi_param PHP_VALUE "display_errors=0";`)
		}, "422"},
		"php -S as the example says": {func(t *testing.T) string { return phpExampleOnBuiltInServer(t, "-d", "display_errors=0") }, "422"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			d := s.start(queue("handler: {" + c.start(t) + ", default_content_type: application/json}"))
			s.Publish(s.q, amqp.Publishing{Body: []byte("{" + strings.Repeat(" ", 9<<20))}, amqp.Publishing{Body: []byte("{}")})
			equal(t, "dead letters", d.AwaitQueue(s.q, "done", ackedOrDead(2)).Totals.Dead, 1)
			contains(t, fmt.Sprint(s.Take(s.q + ".dead").Headers["x-supervisor-error"]), c.cause)
		})
	}
}

func ackedOrDead(count uint64) func(*health.QueueReport) bool {
	return func(q *health.QueueReport) bool { return q.Totals.Ack+q.Totals.Dead == count }
}
