//go:build long && linux

package bench

import (
	"cmp"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"amqp-supervisor/test/rig"
)

// startNginx has every request run a script in php-fpm, until the benchmark ends.
func startNginx(b *testing.B, php *rig.PHP, script string) (nginx *rig.Process, url string) {
	dir, addr := b.TempDir(), rig.Loopback(rig.FreePort())
	config := strings.NewReplacer("<LISTEN>", addr, "<PHP>", cmp.Or(php.Addr, "unix:"+php.Socket), "<SCRIPT>", script).
		Replace(string(rig.Must(os.ReadFile("testdata/nginx.conf"))(b)))
	rig.Check(b, os.WriteFile(filepath.Join(dir, "nginx.conf"), []byte(config), 0o600))
	nginx = rig.Must(rig.Spawn(exec.Command(rig.Must(rig.Tool("nginx"))(b), "-p", dir, "-c", "nginx.conf", "-e", "stderr")))(b)
	b.Cleanup(nginx.Kill)
	rig.Await(b, "nginx's port", func() bool {
		if nginx.Exited() {
			b.Fatalf("nginx did not start:\n%s", nginx.Output.Tail())
		}
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	return nginx, "http://" + addr
}
