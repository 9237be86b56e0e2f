package docs

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"amqp-supervisor/test/expect"
)

var repository = os.DirFS("../..")

// unchecked are the folders that git or a build fills, and this one, whose tests are broken on purpose.
var unchecked = []string{".git", "bin", "dist", "test/docs"}

type file struct {
	name string
	text string
}

func (f file) isMarkdown() bool { return path.Ext(f.name) == ".md" }

// A check returns what is wrong with the files of a tree, and how many things it has looked at.
type check func(tree fs.FS, files []file) (problems []string, checked int)

func problem(f file, line int, what string) string {
	return fmt.Sprintf("%s:%d: %s", f.name, line, what)
}

func textFiles(t *testing.T, tree fs.FS) []file {
	t.Helper()
	var files []file
	err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && (slices.Contains(unchecked, name) || entry.Name() == "node_modules") {
			return fs.SkipDir
		}
		if !entry.Type().IsRegular() {
			return nil
		}
		content, err := fs.ReadFile(tree, name)
		if isBinary := bytes.IndexByte(content, 0) >= 0; !isBinary {
			files = append(files, file{name, string(content)})
		}
		return err
	})
	expect.Equal(t, err, nil)
	return files
}

func checkRepository(t *testing.T, run check) {
	t.Helper()
	problems, checked := run(repository, textFiles(t, repository))
	for _, p := range problems {
		t.Error(p)
	}
	if checked == 0 {
		t.Error("found nothing to check")
	}
	t.Logf("checked %d", checked)
}

// expectProblem runs a check on the given files. It wants one problem with that text in it, or none if want is empty.
func expectProblem(t *testing.T, run check, files map[string]string, want string) {
	t.Helper()
	tree := fstest.MapFS{}
	for name, text := range files {
		tree[name] = &fstest.MapFile{Data: []byte(text)}
	}
	problems, _ := run(tree, textFiles(t, tree))
	if want == "" {
		expect.Equal(t, problems, nil)
		return
	}
	if len(problems) != 1 || !strings.Contains(problems[0], want) {
		t.Errorf("got %q, want one problem with %q", problems, want)
	}
}
