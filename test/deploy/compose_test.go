package deploy

import (
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/test/rig"
)

type service struct {
	Environment    config.Env
	Ports, Volumes []string
	MemoryLimit    string        `yaml:"mem_limit"`
	GracePeriod    time.Duration `yaml:"stop_grace_period"`
}

func composeServices(t *testing.T) map[string]service {
	t.Helper()
	var file struct{ Services map[string]service }
	rig.Check(t, yaml.Unmarshal([]byte(read(t, inRepo("compose.yaml"))), &file))
	return file.Services
}

// mount is the service's first volume.
func (s service) mount() (source, target string) {
	parts := strings.Split(s.Volumes[0], ":")
	return inRepo(parts[0]), parts[1]
}

func TestComposeConfigLoadsAndFitsTheOtherServices(t *testing.T) {
	services := composeServices(t)
	supervisor, broker := services["supervisor"], services["rabbitmq"].Environment
	source, target := supervisor.mount()
	file := path.Join(source, strings.TrimPrefix(supervisor.Environment["SUPERVISOR_CONFIG"], target))
	cfg := rig.Must(config.Load(file, supervisor.Environment))(t)

	equal(t, "warnings", strings.Join(cfg.Warnings, "\n"), "")
	equal(t, "the login", cfg.Broker.URLs[0].Reveal().User.String(), broker["RABBITMQ_DEFAULT_USER"]+":"+broker["RABBITMQ_DEFAULT_PASS"])
	equal(t, "the signing secret", cfg.Queues[0].Handler.SigningSecrets[0].Reveal(), services["handler"].Environment["WEBHOOK_SECRET"])
	equal(t, "the grace period outlasts shutdown_timeout", supervisor.GracePeriod > cfg.ShutdownTimeout, true)
}

func TestComposeCanParkBodiesOnDisk(t *testing.T) {
	supervisor := composeServices(t)["supervisor"]
	equal(t, "memory is limited", supervisor.MemoryLimit != "", true)
	equal(t, "a writable volume is at "+parkingFolder, slices.ContainsFunc(supervisor.Volumes, func(volume string) bool {
		return strings.HasSuffix(volume, ":"+parkingFolder)
	}), true)
}

func TestComposePublishesOnLoopbackOnly(t *testing.T) {
	for name, service := range composeServices(t) {
		for _, port := range service.Ports {
			if !strings.HasPrefix(port, "127.0.0.1:") {
				t.Errorf("%s publishes %s", name, port)
			}
		}
	}
}
