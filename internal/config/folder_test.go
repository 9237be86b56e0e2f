package config

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"amqp-supervisor/test/expect"
)

type files map[string]string

const sharedHandler = "defaults: {handler: {url: 'http://h'}}\n"

func writeFolder(t *testing.T, all files) string {
	t.Helper()
	folder := t.TempDir()
	for name, text := range all {
		path := filepath.Join(folder, name)
		expect.Equal(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)), nil)
	}
	return folder
}

func TestFolderIsOneConfig(t *testing.T) {
	folder := writeFolder(t, files{
		"base.yaml":  sharedHandler + "broker: {heartbeat: 5s}\nlog:\nexchanges: [{name: mail, declare: false}]",
		"mail.yml":   "x-slow: &slow {concurrency: 1}\nqueues: [{<<: *slow, name: mail}]\nexchanges: [{name: events}, {name: mail, type: fanout}]",
		"shop.YAML":  "x-slow: &slow {concurrency: 2}\nqueues: [{<<: *slow, name: orders}]\nexchanges: [{name: events, type: Topic, arguments: {}}]",
		"tuned.yaml": "broker: {max_connections: 2}\nlog: {level: debug}\nqueues:",
		"empty.yaml": "", "old.yaml/q.yaml": "[", ".hidden.yaml": "[", "mail.yml~": "[", "README.md": "[",
		"..2026/linked.yaml": "queues: [{name: '${NAME}'}]",
	})
	expect.Equal(t, errors.Join(os.Symlink("..2026", folder+"/..data"), os.Symlink("..data/linked.yaml", folder+"/linked.yaml")), nil)
	cfg, err := Load(folder, Env{"NAME": "linked", "SUPERVISOR_LOG__LEVEL": "warn"})
	if err != nil {
		t.Fatal(err)
	}
	want := parse(t, sharedHandler+`broker: {heartbeat: 5s, max_connections: 2}
log: {level: warn}
exchanges: [{name: mail, type: fanout}, {name: events}]
queues: [{name: linked}, {name: mail, concurrency: 1}, {name: orders, concurrency: 2}]`, nil)
	want.origins, want.Warnings = cfg.origins, []string{"empty.yaml is empty, as if whatever writes it had failed", "old.yaml is a folder, and is not read"}
	expect.Equal(t, cfg, want)
}

func TestProblemsInAFolderNameTheirFiles(t *testing.T) {
	// Each case is b.yaml, beside this a.yaml.
	const first = sharedHandler + "broker: {urls: ['amqp://h'], password: hunter2}\nexchanges: [{name: e}]\nqueues:\n- name: first\n- name: q"
	for _, c := range [][2]string{
		{"\nbroker: {password: hunter2}", "b.yaml: broker.password: is also set in a.yaml, line 2; keep it in one file (line 2)"},
		{"broker: {urls: ['amqp://other']}", "b.yaml: broker.urls: is also set in a.yaml, line 2; keep it in one file (line 1)"},
		{"defaults: 5", "b.yaml: defaults: is also set in a.yaml; keep it in one file (line 1)"},
		{"broker: {password_file: /dev/null}", "a.yaml and b.yaml: broker.password: is set together with password_file; keep one (a.yaml, line 2)"},
		{"broker: {auth: external}", "a.yaml and b.yaml: broker.urls[0]: would connect without TLS"},
		{"broker: {heartbeat: 5}", "b.yaml: broker.heartbeat: "},
		{"http: {listen: x}", `b.yaml: http.listen: "x" is not an address; write :8080 or 127.0.0.1:8080 (line 1)`},
		{"queus: [{name: r}]", "b.yaml: queus: is not a key; did you mean queues? (line 1)"},
		{"queues: {name: r}", `b.yaml: queues: must be a list; start each entry with "- " (line 1)`},
		{"queues:\n- name: r\n  concurency: 1", "b.yaml: queues[0].concurency: is not a key; did you mean concurrency? (line 3)"},
		{"queues:\n- name: r\n- type: quorum", "b.yaml: queues[1].name: is required; write a name"},
		{"queues:\n- name: r\n  handler: {protocol: fastcgi}", "index.php (line 2)"},
		{"queues:\n- name: q", `b.yaml: queues[0].name: "q" is a duplicate of queues[1] in a.yaml, line 6; list each queue once (line 2)`},
		{"queues: [{name: r, side_prefix: q}]", `"q.retry.2s" belongs to queues[1] in a.yaml, line 6 already`},
		{"defaults: {type: lazy}", `a.yaml: queues[1].type: "lazy" is not a type; write classic, quorum or stream, or leave it out (b.yaml, line 1)`},
		{"exchanges: [{name: e, type: direct}]", `b.yaml: exchanges[0].name: "e" differs from exchanges[0] in a.yaml, line 3 in its type`},
		{"exchanges: [{name: f}, {name: f}]", `b.yaml: exchanges[1].name: "f" is listed twice`},
		{"log: {}\nlog: {}", `b.yaml: line 2: the key "log" appears twice`},
		{"queues: [*shared]", "an alias names no anchor of this file"},
		{"#" + strings.Repeat("x", MaxFileSize-len(first)), "the files up to b.yaml are together larger than the limit of 4 MiB"},
	} {
		_, err := Load(writeFolder(t, files{"a.yaml": first, "b.yaml": c[0]}), nil)
		if err == nil || !strings.Contains(err.Error(), c[1]) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.100s\ngot  %v\nwant %s", c[0], err, c[1])
		}
	}
}

func TestFolderSkipsNothingThatItCannotRead(t *testing.T) {
	folder := writeFolder(t, files{"notes.txt": oneQueue})
	_, err := Load(folder, nil)
	expect.Equal(t, err.Error(), "the folder has no *.yaml or *.yml file; hidden files and subfolders are not read")

	expect.Equal(t, errors.Join(
		os.Rename(folder+"/notes.txt", folder+"/a.yaml"), os.Symlink("gone", folder+"/b.yaml"),
		os.Symlink("c.yaml", folder+"/c.yaml"), syscall.Mkfifo(folder+"/d\n.yaml", 0o600),
	), nil)
	_, err = Load(folder, nil)
	expect.Equal(t, err.Error(), `b.yaml: is a link to "gone", which does not exist
c.yaml: cannot be read: too many levels of symbolic links
"d\n.yaml": is not a regular file`)
}
