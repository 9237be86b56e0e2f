package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// FilesIn names a folder's config files, sorted. Hidden entries are an editor's locks and copies,
// or the inner workings of a Kubernetes volume.
func FilesIn(folder string) ([]string, error) {
	entries, err := os.ReadDir(folder)
	var names []string
	for _, entry := range entries {
		name := entry.Name()
		if extension := strings.ToLower(filepath.Ext(name)); name[0] != '.' && (extension == ".yaml" || extension == ".yml") {
			names = append(names, name)
		}
	}
	return names, err
}

var errSubfolder = errors.New("is a folder, and is not read")

// loadFolder reads a folder's files as one config. It skips none that it cannot read, since that
// would stop a team's queues in silence.
func loadFolder(folder string, env Env, meter Meter, found report) (*Config, error) {
	names, err := FilesIn(folder)
	if err != nil {
		return nil, err
	}
	merger := newMerger(found)
	parser := &converter{meter: meter}
	bytesLeft := MaxFileSize
	filesRead := 0
	var failures []error
	var notes []string
	for _, name := range names {
		text, err := readMember(filepath.Join(folder, name), bytesLeft)
		bytesLeft -= len(text)
		if bytesLeft < 0 {
			return nil, fmt.Errorf("the files up to %s are together larger than the limit of %d MiB", shown(name), MaxFileSize>>20)
		}
		var file document
		if err == nil {
			parser.file = shown(name)
			file, err = parser.parse(text)
		}
		// Too little memory is no fault of this one file, and ends the whole load.
		if outOfMemory := meter(0); outOfMemory != nil {
			return nil, outOfMemory
		}
		switch {
		case errors.Is(err, errSubfolder):
			notes = append(notes, fmt.Sprintf("%s %v", shown(name), err))
		case err != nil:
			failures = append(failures, fmt.Errorf("%s: %w", shown(name), err))
		default:
			filesRead++
			if len(text) == 0 {
				notes = append(notes, shown(name)+" is empty, as if whatever writes it had failed")
			}
			merger.addFile(shown(name), file)
		}
	}
	if len(failures) > 0 {
		return nil, errors.Join(failures...)
	}
	if filesRead == 0 {
		return nil, errors.New("the folder has no *.yaml or *.yml file; hidden files and subfolders are not read")
	}
	cfg, err := build(merger.merged, env, merger.report, meter)
	if err == nil {
		cfg.Warnings = append(notes, cfg.Warnings...)
	}
	return cfg, err
}

// readMember does not open a pipe, which would wait for a writer.
func readMember(path string, limit int) (text []byte, err error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		if target, notALink := os.Readlink(path); notALink == nil && errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("is a link to %q, which does not exist", target)
		}
	case info.IsDir():
		return nil, errSubfolder
	case !info.Mode().IsRegular():
		return nil, errors.New("is not a regular file")
	default:
		text, err = readUpTo(path, limit)
	}
	if failure, is := errors.AsType[*fs.PathError](err); is {
		err = fmt.Errorf("cannot be read: %w", failure.Err)
	}
	return text, err
}
