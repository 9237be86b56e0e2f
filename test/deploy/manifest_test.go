package deploy

import (
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/test/rig"
)

const (
	sampleSecret = "whsec_YSBzZWNyZXQgdGhhdCBvbmx5IHRlc3RzIHVzZQ=="
	// parkingFolder is where the daemon parks bodies while TMPDIR is unset.
	parkingFolder = "/tmp"
)

// object holds those fields of any kind of Kubernetes object that the tests look at.
type object struct {
	text       string
	APIVersion string `yaml:"apiVersion"`
	Kind       string
	Metadata   metadata
	Data       map[string]string
	Spec       struct {
		Replicas          *int
		JobLabel          string    `yaml:"jobLabel"`
		ClusterIP         string    `yaml:"clusterIP"`
		PublishesNotReady bool      `yaml:"publishNotReadyAddresses"`
		Selector          yaml.Node // its shape depends on the kind
		Ports             []struct {
			Name string
			Port int
		}
		Endpoints []struct{ Port string }
		Template  struct {
			Metadata metadata
			Spec     pod
		}
		Triggers []struct {
			Type     string
			Metadata map[string]string
		}
	}
}

type metadata struct {
	Name                string
	Labels, Annotations map[string]string
}

type pod struct {
	GraceSeconds int `yaml:"terminationGracePeriodSeconds"`
	Containers   []struct {
		Env   []struct{ Name string }
		Ports []struct {
			Number int `yaml:"containerPort"`
		}
		Mounts []struct {
			Name     string
			Path     string `yaml:"mountPath"`
			SubPath  string `yaml:"subPath"`
			ReadOnly bool   `yaml:"readOnly"`
		} `yaml:"volumeMounts"`
		Resources struct{ Limits map[string]string }
	}
	Volumes []struct {
		Name      string
		ConfigMap struct{ Name string } `yaml:"configMap"`
		Secret    *struct{}
		EmptyDir  map[string]string `yaml:"emptyDir"`
	}
}

type manifest []object

func parseManifest(t *testing.T, text string) (objects manifest) {
	t.Helper()
	for document := range strings.SplitSeq("\n"+text, "\n---\n") {
		o := object{text: document + "\n"}
		rig.Check(t, yaml.Unmarshal([]byte(document), &o))
		if o.Kind != "" {
			objects = append(objects, o)
		}
	}
	return objects
}

func (m manifest) find(t *testing.T, kind string) *object {
	t.Helper()
	all := m.all(kind)
	if len(all) == 0 {
		t.Fatalf("there is no %s", kind)
	}
	return &all[0]
}

func (m manifest) all(kind string) manifest {
	return slices.DeleteFunc(slices.Clone(m), func(o object) bool { return o.Kind != kind })
}

// loadConfig loads the file that the image would read, with only the variables and mounted
// secrets that the pod provides.
func (m manifest) loadConfig(t *testing.T) *config.Config {
	t.Helper()
	file := regexp.MustCompile(`SUPERVISOR_CONFIG=(\S+)`).FindStringSubmatch(read(t, inRepo("Dockerfile")))[1]
	pod, configMap := m.find(t, "Deployment").Spec.Template.Spec, m.find(t, "ConfigMap")
	var text string
	var secretFolders []string
	for _, mount := range pod.Containers[0].Mounts {
		equal(t, "the subPath of "+mount.Name+", which would never be updated", mount.SubPath, "")
		for _, volume := range pod.Volumes {
			switch {
			case volume.Name != mount.Name:
			case volume.ConfigMap.Name == configMap.Metadata.Name && mount.Path == path.Dir(file):
				text = configMap.Data[path.Base(file)]
			case volume.Secret != nil:
				folder := t.TempDir()
				write(t, filepath.Join(folder, "password"), "mounted")
				secretFolders = append(secretFolders, mount.Path, folder)
			}
		}
	}
	env := config.Env{}
	for _, variable := range pod.Containers[0].Env {
		env[variable.Name] = sampleSecret
	}
	cfg := rig.Must(config.Parse([]byte(strings.NewReplacer(secretFolders...).Replace(text)), env))(t)
	if grace := time.Duration(pod.GraceSeconds) * time.Second; grace <= cfg.ShutdownTimeout {
		t.Errorf("the grace period of %s does not outlast the shutdown_timeout of %s", grace, cfg.ShutdownTimeout)
	}
	return cfg
}

// checkParking wants a memory limit, and a folder on disk for the bodies that do not fit in it.
func (m manifest) checkParking(t *testing.T) {
	t.Helper()
	pod := m.find(t, "Deployment").Spec.Template.Spec
	limits := pod.Containers[0].Resources.Limits
	equal(t, "memory is limited", limits["memory"] != "", true)
	equal(t, "the storage limit, which would evict the pod", limits["ephemeral-storage"], "")
	for _, mount := range pod.Containers[0].Mounts {
		for _, volume := range pod.Volumes {
			if volume.Name == mount.Name && volume.EmptyDir != nil && mount.Path == parkingFolder && !mount.ReadOnly {
				equal(t, "the medium, which must be the disk", volume.EmptyDir["medium"], "")
				equal(t, "the sizeLimit, which would evict the pod", volume.EmptyDir["sizeLimit"], "")
				return
			}
		}
	}
	t.Errorf("no writable emptyDir is mounted at %s", parkingFolder)
}
