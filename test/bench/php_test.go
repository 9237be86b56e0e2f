//go:build long && linux

package bench

import (
	"fmt"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

const phpMessages, phpMessageSize = 25_000, 1 << 10

// phpRoute is a way to reach php-fpm.
type phpRoute struct {
	name, handlerKeys string
	nginx             *rig.Process // nil on a direct one
}

func (r phpRoute) nginxCPU(b *testing.B) time.Duration {
	if r.nginx == nil {
		return 0
	}
	return cpuTime(b, r.nginx)
}

// drain returns messages a second, and the µs of CPU a message of the supervisor and of nginx.
func (r phpRoute) drain(b *testing.B, client *rig.Client) []float64 {
	fill(client, "classic", phpMessages, phpMessageSize)
	nginxBefore := r.nginxCPU(b)
	d := suite.Binary.Start(b, rig.WriteConfig(b, fmt.Sprintf(
		"broker: {urls: [%q]}\nqueues: [{name: %s, declare: false, concurrency: 16, prefetch: 255, handler: {%s}}]", suite.Broker.URL(), queue, r.handlerKeys)))
	defer d.Kill()
	// The daemon does the counting, since PHP's workers could only do it at a cost.
	reach := func(count uint64) (acks uint64, at time.Time) {
		return d.AwaitQueue(queue, fmt.Sprint("at ", count, " acks"), func(q *health.QueueReport) bool { return q.Totals.Ack >= count }).Totals.Ack, time.Now()
	}
	first, began := reach(1)
	last, ended := reach(phpMessages)
	each := func(cpu time.Duration) float64 { return float64(cpu.Microseconds()) / phpMessages }
	return []float64{float64(last-first) / ended.Sub(began).Seconds(), each(cpuTime(b, d.Process)), each(r.nginxCPU(b) - nginxBefore)}
}

// BenchmarkPHP drains a backlog into a pool of four workers, directly and through nginx.
func BenchmarkPHP(b *testing.B) {
	script := rig.Must(filepath.Abs("testdata/reader.php"))(b)
	var routes []phpRoute
	for _, listener := range []string{"port", "socket"} {
		php := rig.StartPHP(b, rig.PHPOptions{
			Workers: 4, Socket: listener == "socket",
			INI: map[string]string{"zend_extension": "opcache"}, Env: map[string]string{"BODY_BYTES": strconv.Itoa(phpMessageSize)},
		})
		nginx, url := startNginx(b, php, script)
		routes = append(routes,
			phpRoute{"through nginx, to a " + listener, fmt.Sprintf("url: %q", url), nginx},
			phpRoute{"directly, to a " + listener, php.HandlerKeys(script, "/"), nil})
	}
	client := rig.NewClient(b, suite.Broker.URL())
	results := inTurns(b, routes, func(r phpRoute) []float64 { return r.drain(b, client) })
	fmt.Println("\n| php-fpm | messages a second | x nginx | supervisor's CPU a message, µs | nginx's | both |")
	for i, r := range results {
		throughNginx := results[i-i%2]
		fmt.Printf("| %s | %.0f | %.2f | %.1f | %.1f | %.1f |\n", routes[i].name, r[0], r[0]/throughNginx[0], r[1], r[2], r[1]+r[2])
	}
}
