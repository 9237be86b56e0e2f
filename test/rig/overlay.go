package rig

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// Edit replaces text in one file of the repository.
type Edit struct{ File, Old, New string }

// Overlay returns a file for go's -overlay flag, which builds with the edits and leaves the
// source alone. It serves to show that a check catches a faulty build.
func Overlay(t testing.TB, edits ...Edit) string {
	t.Helper()
	dir, replaced := t.TempDir(), map[string]string{}
	for i, edit := range edits {
		original := filepath.Join(Root(), edit.File)
		source := string(Must(os.ReadFile(original))(t))
		if !strings.Contains(source, edit.Old) {
			t.Fatalf("%s no longer has %s", edit.File, edit.Old)
		}
		replaced[original] = filepath.Join(dir, strconv.Itoa(i)+".go")
		Check(t, os.WriteFile(replaced[original], []byte(strings.Replace(source, edit.Old, edit.New, 1)), 0o600))
	}
	overlay := filepath.Join(dir, "overlay.json")
	Check(t, os.WriteFile(overlay, Must(json.Marshal(map[string]map[string]string{"Replace": replaced}))(t), 0o600))
	return overlay
}
