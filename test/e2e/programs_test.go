package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"amqp-supervisor/test/rig"
)

// stackFile is the absolute path of a program in testdata/stacks.
func stackFile(name string) string {
	return filepath.Join(rig.Root(), "test", "e2e", "testdata", "stacks", name)
}

// tool prepares a program that scripts/tool.sh provides.
func tool(t *testing.T, name string, args ...string) *exec.Cmd {
	t.Helper()
	return exec.Command(rig.Must(rig.Tool(name))(t), args...)
}

func runToSuccess(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	if p := rig.Must(rig.Spawn(cmd))(t); p.Wait() != 0 {
		t.Fatalf("%s failed:\n%s", cmd, p.Output.Tail())
	}
}

// nodeProgram installs what the lock file beside a script names, and prepares the script.
func nodeProgram(t *testing.T, script string) *exec.Cmd {
	t.Helper()
	node, install := tool(t, "node", script), tool(t, "npm", "ci", "--no-audit", "--no-fund", "--prefer-offline")
	install.Dir, install.Env = filepath.Dir(script), append(os.Environ(), "PATH="+filepath.Dir(node.Path)+":"+os.Getenv("PATH"))
	runToSuccess(t, install)
	return node
}

// serve runs an HTTP server that heeds HOST and PORT until the test ends.
func serve(t *testing.T, cmd *exec.Cmd, env ...string) (server *rig.Process, url string) {
	t.Helper()
	port := rig.FreePort()
	cmd.Env = append(append(os.Environ(), env...), "HOST=127.0.0.1", fmt.Sprint("PORT=", port))
	server = rig.Must(rig.Spawn(cmd))(t)
	t.Cleanup(server.Kill)
	rig.Poll(rig.Patience, func() bool { return server.Exited() || strings.Contains(server.Output.String(), "listening") })
	contains(t, server.Output.String(), "listening")
	return server, "http://" + rig.Loopback(port)
}
