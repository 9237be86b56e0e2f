//go:build long

package deploy

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/rig"
)

const caBundle = "/etc/ssl/certs/ca-certificates.crt"

// buildah prepares commands on a store of the test's own, with no daemon and no registry.
type buildah func(args ...string) *exec.Cmd

func newBuildah(t *testing.T) buildah {
	t.Helper()
	path, store := rig.Must(rig.Tool("buildah"))(t), t.TempDir()
	return func(args ...string) *exec.Cmd {
		cmd := exec.Command(path, slices.Concat([]string{"--storage-driver=vfs", "--root=" + store + "/root", "--runroot=" + store + "/run"}, args)...)
		cmd.Env = append(os.Environ(), "BUILDAH_ISOLATION=chroot", "BUILDAH_FORMAT=docker")
		return cmd
	}
}

// makeBuilder makes an image of the host's shell, mkdir and CA certificates, and returns the flags
// that build with it. Go and its caches are mounted, since the store copies every layer whole.
func (b buildah) makeBuilder(t *testing.T) (flags []string) {
	t.Helper()
	download := exec.Command("go", "mod", "download")
	download.Dir = rig.Root()
	output(t, download)

	container := strings.TrimSpace(output(t, b("from", "scratch")))
	root := strings.TrimSpace(output(t, b("mount", container)))
	files := []string{caBundle}
	for _, program := range []string{"/bin/sh", "/bin/mkdir"} {
		libraries := regexp.MustCompile(`/\S+`).FindAllString(output(t, exec.Command("ldd", program)), -1)
		files = append(append(files, program), libraries...)
	}
	output(t, exec.Command("cp", slices.Concat([]string{"--parents", "--dereference"}, files, []string{root})...))
	rig.Check(t, os.Mkdir(filepath.Join(root, "tmp"), 0o777))
	output(t, b("config", "--env=PATH=/goroot/bin:/bin", "--env=GOROOT=/goroot", "--env=GOMODCACHE=/gomodcache", "--env=GOCACHE=/gocache", "--env=GOPROXY=off", container))
	output(t, b("commit", container, "builder"))
	for _, name := range []string{"GOROOT", "GOMODCACHE", "GOCACHE"} {
		flags = append(flags, "--volume="+strings.TrimSpace(output(t, exec.Command("go", "env", name)))+":/"+strings.ToLower(name))
	}
	return append(flags, "--build-arg=BUILDER=builder", "--pull-never")
}

// The image runs with the config, the variables and the handler that compose.yaml gives it.
func TestImageDeliversASignedMessage(t *testing.T) {
	requireRoot(t)
	b := newBuildah(t)
	output(t, b(slices.Concat([]string{"build", "--tag=image", "--build-arg=VERSION=1.2.3", "--build-arg=COMMIT=abc123"}, b.makeBuilder(t), []string{rig.Root()})...))
	var image struct {
		Docker struct {
			Config struct {
				Entrypoint, Cmd []string
				Healthcheck     struct{ Test []string }
			}
		}
	}
	rig.Check(t, json.Unmarshal([]byte(output(t, b("inspect", "--type=image", "image"))), &image))
	settings := image.Docker.Config
	container := strings.TrimSpace(output(t, b("from", "--pull-never", "image")))
	run := func(flags []string, command ...string) *exec.Cmd {
		return b(slices.Concat([]string{"run"}, flags, []string{container, "--"}, command)...)
	}
	root := strings.TrimSpace(output(t, b("mount", container)))
	equal(t, "the CA certificates are there", read(t, root+caBundle) == read(t, caBundle), true)
	equal(t, "the mode of "+parkingFolder+", for any user", rig.Must(os.Stat(root+parkingFolder))(t).Mode(), os.ModeDir|os.ModeSticky|0o777)
	contains(t, output(t, run(nil, append(settings.Entrypoint, "version")...)), "1.2.3 (commit abc123)")
	contains(t, output(t, run([]string{"--volume=" + inRepo("configs/minimal.yaml") + ":/etc/amqp-supervisor/supervisor.yaml:ro"}, "supervisor", "check")), "orders")

	services, broker := composeServices(t), startBroker(t)
	addr, handlerPort := rig.Loopback(rig.FreePort()), rig.FreePort()
	handlerFolder, _ := services["handler"].mount()
	python := tool(t, "python3", "-u", filepath.Join(handlerFolder, "handler.py"))
	python.Env = append(os.Environ(), "HOST=127.0.0.1", "PORT="+strconv.Itoa(handlerPort), "WEBHOOK_SECRET="+services["handler"].Environment["WEBHOOK_SECRET"])
	handler := background(t, python)

	env := services["supervisor"].Environment
	env["SUPERVISOR_BROKER__URLS"], env["SUPERVISOR_HTTP__LISTEN"], env["HANDLER_URL"] = broker.URL(), addr, "http://"+rig.Loopback(handlerPort)
	env["SUPERVISOR_MEMORY_LIMIT"] = "64MiB" // buildah makes no cgroup here
	source, target := services["supervisor"].mount()
	flags := []string{"--volume=" + source + ":" + target + ":ro"}
	for name, value := range env {
		flags = append(flags, "--env="+name+"="+value)
	}
	healthcheck := slices.Concat(settings.Healthcheck.Test[1:], []string{"--addr", addr})
	refusal, err := run(nil, healthcheck...).CombinedOutput()
	equal(t, "the health check fails before the start", err != nil, true)
	contains(t, string(refusal), "cannot reach the daemon")

	daemon := background(t, run(flags, slices.Concat(settings.Entrypoint, settings.Cmd)...))
	awaitPage(t, daemon, "http://"+addr+"/readyz", "orders")
	equal(t, "routed", rig.NewClient(t, broker.URL()).Route("shop", "order.created", amqp.Publishing{Body: []byte("from the image")}), true)
	awaitPage(t, daemon, "http://"+addr+"/metrics", `supervisor_messages_total{outcome="ack",queue="orders"} 1`)
	rig.Await(t, "the handler to print the message", func() bool { return strings.Contains(handler.Output.String(), "from the image") })
	output(t, run(nil, healthcheck...))
	// The daemon tries its folder before it logs the limit.
	rig.Await(t, "the limit in the log", func() bool { return strings.Contains(daemon.Output.String(), strconv.Itoa(64<<20)) })
	equal(t, "the daemon warns of its folder", strings.Contains(daemon.Output.String(), "TMPDIR"), false)

	pid := lastDescendant(t, daemon.Pid())
	contains(t, read(t, "/proc/"+pid+"/status"), "Name:\tsupervisor", "Uid:\t65532\t65532")
	output(t, exec.Command("sh", "-c", `kill -TERM "$0"`, pid))
	equal(t, "the exit status after SIGTERM", daemon.Wait(), 0)
}

// lastDescendant finds the container's process below buildah's helpers.
func lastDescendant(t *testing.T, parent int) string {
	t.Helper()
	for _, list := range rig.Must(filepath.Glob("/proc/" + strconv.Itoa(parent) + "/task/*/children"))(t) {
		if children := strings.Fields(read(t, list)); len(children) > 0 {
			return lastDescendant(t, rig.Must(strconv.Atoi(children[0]))(t))
		}
	}
	return strconv.Itoa(parent)
}

func TestImageComposeFileIsValid(t *testing.T) {
	compose := tool(t, "docker-compose", "--file", inRepo("compose.yaml"), "config")
	compose.Env = append(os.Environ(), "DOCKER_HOST=unix://"+filepath.Join(t.TempDir(), "none"))
	contains(t, output(t, compose), "dockerfile: Dockerfile", "host_ip: 127.0.0.1")
}
