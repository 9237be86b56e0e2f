package deploy

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/test/rig"
)

// setting is the value of a key in a systemd unit.
func setting(t *testing.T, unit, key string) string {
	t.Helper()
	match := regexp.MustCompile(`(?m)^` + key + `=(.*)$`).FindStringSubmatch(read(t, unit))
	if match == nil {
		t.Fatalf("%s sets no %s", unit, key)
	}
	return match[1]
}

func TestPackagedConfigLoadsAndFitsTheUnit(t *testing.T) {
	cfg := rig.Must(config.Load(inRepo("deploy/deb/supervisor.yaml"), nil))(t)
	equal(t, "warnings", strings.Join(cfg.Warnings, "\n"), "")
	stop := rig.Must(time.ParseDuration(setting(t, inRepo("deploy/deb/amqp-supervisor.service"), "TimeoutStopSec")))(t)
	equal(t, "TimeoutStopSec outlasts shutdown_timeout", stop > cfg.ShutdownTimeout, true)
}

// /tmp is often in memory, and ProtectSystem leaves /var/tmp writable only as a private folder.
func TestUnitCanParkBodiesOnDisk(t *testing.T) {
	file := inRepo("deploy/deb/amqp-supervisor.service")
	contains(t, setting(t, file, "Environment"), "TMPDIR=/var/tmp")
	equal(t, "PrivateTmp", setting(t, file, "PrivateTmp"), "yes")
}
