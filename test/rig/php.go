package rig

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// PHPOptions shape a php-fpm pool.
type PHPOptions struct {
	Workers int               // 2 unless set
	Socket  bool              // listen on a Unix socket, not on a loopback port
	Backlog int               // connections that may wait for a worker; php-fpm's default unless set
	INI     map[string]string // php.ini settings
	Env     map[string]string // all that the scripts find in their environment
}

// PHP is a running php-fpm with one static pool. Its Process is the master, and its Output is php-fpm's log.
type PHP struct {
	*Process
	Addr   string // empty with a socket
	Socket string // empty with a port
}

// As in php.ini-production. Where errors are displayed, a fatal one is answered with 200.
var productionINI = map[string]string{"display_errors": "0", "log_errors": "1"}

// Workers outlive a master that is killed, so this ends its whole process group once descriptor 3 has no writer.
const withLifeline = `(read -r line <&3; kill -9 0) >/dev/null 2>&1 & exec "$@" 3<&-`

// StartPHP runs php-fpm until the test ends. It reads none of the machine's configuration.
func StartPHP(t testing.TB, o PHPOptions) *PHP {
	t.Helper()
	dir, p := ShortTempDir(t), &PHP{}
	if o.Socket {
		p.Socket = filepath.Join(dir, "php.sock")
	} else {
		p.Addr = Loopback(FreePort())
	}
	pool, ini := filepath.Join(dir, "php-fpm.conf"), filepath.Join(dir, "php.ini")
	Check(t, os.WriteFile(pool, []byte(o.pool(cmp.Or(p.Socket, p.Addr))), 0o600))
	Check(t, os.WriteFile(ini, []byte(o.ini()), 0o600))

	cmd := exec.Command("sh", "-c", withLifeline, "sh", Must(Tool("php-fpm"))(t),
		"--nodaemonize", "--force-stderr", "--allow-to-run-as-root", "--fpm-config", pool, "-c", ini)
	cmd.Env = []string{"PHP_INI_SCAN_DIR="}
	for name, value := range o.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	watched, lifeline, err := os.Pipe()
	Check(t, err)
	defer watched.Close()
	cmd.ExtraFiles = []*os.File{watched}
	p.Process = Must(Spawn(cmd))(t)
	t.Cleanup(func() {
		p.Stop() // so that the master collects its workers
		lifeline.Close()
		if t.Failed() {
			t.Logf("php-fpm's log ends:\n%s", p.Output.Tail())
		}
	})
	Await(t, "php-fpm to start", func() bool {
		if p.Exited() {
			t.Fatalf("php-fpm exited with %d", p.Wait())
		}
		return strings.Contains(p.Output.String(), "ready to handle connections")
	})
	return p
}

func (o PHPOptions) pool(listen string) string {
	text := fmt.Sprintf(`[global]
error_log = /dev/null
[test]
listen = %s
pm = static
pm.max_children = %d
clear_env = no
catch_workers_output = yes
`, listen, cmp.Or(o.Workers, 2))
	if o.Backlog > 0 {
		text += fmt.Sprintf("listen.backlog = %d\n", o.Backlog)
	}
	return text
}

func (o PHPOptions) ini() string {
	settings := maps.Clone(productionINI)
	maps.Copy(settings, o.INI)
	lines := []string{"extension = pdo", "extension = pdo_sqlite"}
	for name, value := range settings {
		lines = append(lines, name+" = "+value)
	}
	return strings.Join(lines, "\n") + "\n"
}

// HandlerKeys are the keys of a handler, in YAML's flow style, that runs a script file for requests to a path.
func (p *PHP) HandlerKeys(script, path string) string {
	keys := fmt.Sprintf("url: %q, protocol: fastcgi, script: %q", "http://"+cmp.Or(p.Addr, "localhost")+path, script)
	if p.Socket != "" {
		keys += fmt.Sprintf(", socket: %q", p.Socket)
	}
	return keys
}

// ShortTempDir is a folder for Unix sockets, whose paths may be too long in one that is named after the test.
func ShortTempDir(t testing.TB) string {
	dir := Must(os.MkdirTemp("", "rig-"))(t)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}
