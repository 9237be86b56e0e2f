package rig

import (
	"archive/zip"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Release is the full hash of a commit that users run.
type Release string

// Releases lists them all, oldest first.
var Releases = []Release{
	"42912905254a123fcba33093d750318f618e7660",
	"41d88ff5fd35602a1b07132d9415d8054ed08f50",
}

func (r Release) String() string { return fmt.Sprintf("release %.7s", string(r)) }

// Build builds the release into dir, from this repository's history.
func (r Release) Build(dir string) (Binary, error) {
	archive, source := filepath.Join(dir, "source.zip"), filepath.Join(dir, "source")
	if out, err := exec.Command("git", "-C", Root(), "archive", "--output", archive, string(r)).CombinedOutput(); err != nil {
		return "", fmt.Errorf("cannot read %s from git's history; in a shallow clone, run `git fetch --unshallow`: %w\n%s", r, err, out)
	}
	files, err := zip.OpenReader(archive)
	if err != nil {
		return "", err
	}
	defer files.Close()
	if err := os.CopyFS(source, files); err != nil {
		return "", err
	}
	return build(source, dir)
}
