package rig

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// StartServer runs a program until the test ends, and waits until it listens at addr.
func StartServer(t testing.TB, cmd *exec.Cmd, addr string) *Process {
	t.Helper()
	server := Must(Spawn(cmd))(t)
	t.Cleanup(server.Kill)
	Await(t, "the port of "+cmd.Path, func() bool {
		if server.Exited() {
			t.Fatalf("%s did not start:\n%s", cmd.Path, server.Output.Tail())
		}
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	return server
}

const nginxConfig = `daemon off; master_process off; pid nginx.pid; events {}
http {
	access_log off; client_max_body_size 0;
	client_body_temp_path body; fastcgi_temp_path fastcgi; proxy_temp_path proxy; scgi_temp_path scgi; uwsgi_temp_path uwsgi;
	server { listen %s %s; %s }
}`

// StartNginxServer runs nginx with one server block until the test ends, and returns its address.
// listenFlags are such as "ssl http2".
func StartNginxServer(t testing.TB, listenFlags, directives string) string {
	t.Helper()
	dir, addr := t.TempDir(), Loopback(FreePort())
	Check(t, os.WriteFile(filepath.Join(dir, "nginx.conf"), fmt.Appendf(nil, nginxConfig, addr, listenFlags, directives), 0o600))
	StartServer(t, exec.Command(Must(Tool("nginx"))(t), "-p", dir, "-c", "nginx.conf", "-e", "stderr"), addr)
	return addr
}
