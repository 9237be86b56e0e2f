//go:build long

package deploy

import (
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"amqp-supervisor/test/rig"
)

const (
	packageName = "amqp-supervisor"
	version     = "1.2.3-rc.1"
	unit        = "/lib/systemd/system/amqp-supervisor.service"
	conffile    = "/etc/amqp-supervisor/supervisor.yaml"
)

func TestDist(t *testing.T) {
	requireRoot(t)
	dist := t.TempDir()
	build := exec.Command(inRepo("scripts/dist.sh"), "build", dist)
	build.Env = append(os.Environ(), "VERSION=v"+version)
	output(t, build)
	broker := startBroker(t)

	t.Run("checksums", func(t *testing.T) {
		check := exec.Command("sha256sum", "--check", "--strict", "SHA256SUMS")
		check.Dir = dist
		equal(t, "files checked", strings.Count(output(t, check), ": OK"), len(rig.Must(os.ReadDir(dist))(t))-1)
	})
	t.Run("archives", func(t *testing.T) { testArchives(t, dist, broker) })
	t.Run("deb", func(t *testing.T) {
		testPackage(t, filepath.Join(dist, packageName+"_"+version+"_"+runtime.GOARCH+".deb"), broker)
	})
}

func testArchives(t *testing.T, dist string, broker *rig.Broker) {
	unpacked := t.TempDir()
	folder := func(system, arch string) string {
		return strings.Join([]string{packageName, version, system, arch}, "_")
	}
	for _, system := range []string{"linux", "darwin"} {
		for _, arch := range []string{"amd64", "arm64"} {
			output(t, exec.Command("tar", "-C", unpacked, "-xzf", filepath.Join(dist, folder(system, arch)+".tar.gz")))
			info := rig.Must(buildinfo.ReadFile(filepath.Join(unpacked, folder(system, arch), "supervisor")))(t)
			contains(t, info.String(), "GOOS="+system, "GOARCH="+arch, "CGO_ENABLED=0")
		}
	}
	command := func(args ...string) *exec.Cmd {
		cmd := exec.Command("./supervisor", args...)
		cmd.Dir = filepath.Join(unpacked, folder(runtime.GOOS, runtime.GOARCH))
		return cmd
	}
	for _, file := range []string{alertRules, dashboardFile} {
		equal(t, "the archive has "+file, read(t, filepath.Join(command().Dir, filepath.Base(file))) == read(t, inRepo(file)), true)
	}
	contains(t, output(t, command("version")), "supervisor "+version+" ")
	contains(t, output(t, command("check", "--config", "configs/minimal.yaml")), "orders")
	path := filepath.Join(t.TempDir(), "supervisor.yaml")
	daemon := deliver(t, broker, "archive", path, command("run", "--config", path))
	equal(t, "the exit status", daemon.Stop(), 0)
}

// deliver writes a config to path, starts cmd, and sees a message arrive through a queue.
func deliver(t *testing.T, broker *rig.Broker, queue, path string, cmd *exec.Cmd) *rig.Process {
	t.Helper()
	handler, addr := rig.NewHandler(t), rig.Loopback(rig.FreePort())
	write(t, path, fmt.Sprintf("broker: {urls: [%q]}\nhttp: {listen: %q}\nqueues: [{name: %s, handler: {url: %q}}]\n", broker.URL(), addr, queue, handler.URL()))
	daemon := background(t, cmd)
	awaitPage(t, daemon, "http://"+addr+"/readyz", queue)
	rig.NewClient(t, broker.URL()).Send(queue, "hello")
	handler.AwaitAccepted("hello")
	return daemon
}

// testPackage really installs the package, and runs the unit's commands as systemd would.
func testPackage(t *testing.T, deb string, broker *rig.Broker) {
	leftovers := func() (paths []string) {
		for _, pattern := range []string{"/usr/bin/supervisor", "/etc/amqp-supervisor", "/usr/share/doc/amqp-supervisor", unit, "/etc/systemd/system/*/amqp-supervisor*"} {
			paths = append(paths, rig.Must(filepath.Glob(pattern))(t)...)
		}
		return paths
	}
	if paths := leftovers(); len(paths) > 0 {
		t.Fatalf("this test would purge what is installed already: %s", paths)
	}
	t.Cleanup(func() { _ = exec.Command("dpkg", "--purge", packageName).Run() })
	output(t, exec.Command("dpkg", "--install", deb))
	equal(t, "the version", output(t, exec.Command("dpkg-query", "--show", "--showformat=${Version}", packageName)), "1.2.3~rc.1")
	equal(t, "the mode of the secrets", rig.Must(os.Stat(strings.TrimPrefix(setting(t, unit, "EnvironmentFile"), "-")))(t).Mode(), 0o600)
	// It exits 0 despite an unknown key, so its silence is what counts.
	equal(t, "what systemd-analyze objects to", string(rig.Must(tool(t, "systemd-analyze", "verify", "--man=no", unit).CombinedOutput())(t)), "")

	unprivileged := func(key string) *exec.Cmd {
		line := strings.ReplaceAll(setting(t, unit, key), "$$", "$")
		cmd := exec.Command("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--no-new-privs", "sh", "-c", "exec "+line)
		cmd.Dir = "/"
		return cmd
	}
	daemon := deliver(t, broker, "deb", conffile, unprivileged("ExecStart"))
	reload := unprivileged("ExecReload")
	reload.Env = append(os.Environ(), "MAINPID="+strconv.Itoa(daemon.Pid()))
	output(t, reload)
	rig.Await(t, "the reload", func() bool { return strings.Contains(daemon.Output.String(), "config reloaded") })
	equal(t, "the exit status", daemon.Stop(), 0)

	edited := read(t, conffile)
	output(t, exec.Command("dpkg", "--install", deb))
	equal(t, "the config after an upgrade", read(t, conffile), edited)
	output(t, exec.Command("systemctl", "--no-reload", "enable", packageName))
	output(t, exec.Command("dpkg", "--remove", packageName))
	equal(t, "the config after a removal", read(t, conffile), edited)
	output(t, exec.Command("dpkg", "--purge", packageName))
	equal(t, "what a purge leaves", strings.Join(leftovers(), " "), "")
}
