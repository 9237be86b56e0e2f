package deploy

import (
	"strings"
	"testing"
)

const sidecar = "deploy/kubernetes/sidecar.yaml"

func TestSidecarConfigLoads(t *testing.T) {
	cfg := parseManifest(t, read(t, inRepo(sidecar))).loadConfig(t)
	equal(t, "the password", read(t, cfg.Broker.PasswordFile), "mounted")
	equal(t, "warnings", strings.Join(cfg.Warnings, "\n"), "")
}

func TestSidecarCanParkBodiesOnDisk(t *testing.T) {
	parseManifest(t, read(t, inRepo(sidecar))).checkParking(t)
}
