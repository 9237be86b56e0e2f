package docs

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"amqp-supervisor/internal/config"
)

// variables are those that a config in the manual may use.
var variables = config.Environ([]string{
	"BROKER_PASSWORD=secret",
	"SUPERVISOR_ADMIN_TOKEN=secret",
	"PUBLISH_TOKEN=another-secret",
	"WEBHOOK_SECRET=whsec_c2FtcGxlLXNlY3JldC1mb3ItdGhlLW1hbnVhbC1vbmx5",
})

const oneQueue = "queues: [{name: orders, handler: {url: 'http://app/orders'}}]\n"

// loadBlock loads a block of YAML as its label says. No label lets a block go unchecked.
func loadBlock(b block) error {
	switch b.label {
	case "yaml":
		return loadConfig(b.text)
	case "yaml without-queues":
		return loadConfig(b.text + oneQueue)
	case "yaml helm":
		return loadChartValues(b.text)
	case "yaml kubernetes":
		return loadManifest(b.text)
	default:
		return fmt.Errorf("%q is not a label that docs/internals/tests.md lists", b.label)
	}
}

// loadConfig also refuses warnings, since readers copy these configs.
func loadConfig(text string) error {
	loaded, err := config.Parse([]byte(text), variables)
	if err != nil {
		return err
	}
	if len(loaded.Warnings) > 0 {
		return fmt.Errorf("it draws warnings: %s", strings.Join(loaded.Warnings, "; "))
	}
	return nil
}

func loadChartValues(text string) error {
	var values struct{ Config yaml.Node }
	if err := yaml.Unmarshal([]byte(text), &values); err != nil {
		return err
	}
	if values.Config.IsZero() {
		return errors.New("the values have no config")
	}
	rendered, err := yaml.Marshal(&values.Config)
	if err != nil {
		return err
	}
	return loadConfig(string(rendered))
}

func loadManifest(text string) error {
	var object struct {
		APIVersion string `yaml:"apiVersion"`
		Kind       string
	}
	if err := yaml.Unmarshal([]byte(text), &object); err != nil {
		return err
	}
	if object.APIVersion == "" || object.Kind == "" {
		return errors.New("a manifest needs apiVersion and kind")
	}
	return nil
}

// isYAML also catches a config whose label was forgotten.
func isYAML(b block) bool {
	label := strings.ToLower(b.label)
	return strings.HasPrefix(label, "yaml") || strings.HasPrefix(label, "yml") || strings.Contains("\n"+b.text, "\nqueues:")
}

func checkConfigs(_ fs.FS, files []file) (problems []string, checked int) {
	for _, f := range files {
		if !f.isMarkdown() {
			continue
		}
		for _, b := range parse(f.text).blocks {
			if !isYAML(b) {
				continue
			}
			checked++
			if err := loadBlock(b); err != nil {
				problems = append(problems, problem(f, b.line, err.Error()))
			}
		}
	}
	return problems, checked
}

func TestEveryConfigLoads(t *testing.T) { checkRepository(t, checkConfigs) }

func TestBadConfigsAreFound(t *testing.T) {
	for name, c := range map[string]struct{ label, text, want string }{
		"a config":                {"yaml", oneQueue, ""},
		"settings without queues": {"yaml without-queues", "memory_limit: 512MiB\n", ""},
		"chart values":            {"yaml helm", "replicas: 2\nconfig:\n  " + oneQueue, ""},
		"a manifest":              {"yaml kubernetes", "apiVersion: v1\nkind: Service\n", ""},
		"a mistyped key":          {"yaml", "memory_limt: 512MiB\n" + oneQueue, "memory_limt"},
		"an unmarked part":        {"yaml", "memory_limit: 512MiB\n", "a.md:2: queues: is empty"},
		"an unknown variable":     {"yaml", "http: {admin_token: '${TOKEN}'}\n" + oneQueue, "TOKEN"},
		"a warning":               {"yaml", "shutdown_timeout: 1s\n" + oneQueue, "draws warnings"},
		"bad settings":            {"yaml without-queues", "memory_limit: lots\n", "memory_limit"},
		"a bad config in values":  {"yaml helm", "config: {queues: [{name: orders}]}\n", "handler.url"},
		"values with no config":   {"yaml helm", oneQueue, "have no config"},
		"a config as a manifest":  {"yaml kubernetes", oneQueue, "needs apiVersion and kind"},
		"an unknown label":        {"yml", "a: 1\n", "is not a label"},
		"no label":                {"", oneQueue, "is not a label"},
	} {
		t.Run(name, func(t *testing.T) {
			expectProblem(t, checkConfigs, map[string]string{"a.md": "\n```" + c.label + "\n" + c.text + "```\n"}, c.want)
		})
	}
}
