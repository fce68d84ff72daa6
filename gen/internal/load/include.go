package load

import (
	"bytes"
	"errors"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/perfloom/perfloom/gen/internal/headers"
)

// includeFS serves #include from a tree, and notes what was asked for.
type includeFS struct {
	tree   *headers.Tree
	arch   headers.Arch
	opened map[string]bool
	err    error // why a file that exists could not be read: cc only says "not found"
}

func (s *includeFS) Open(name string) (fs.File, error) {
	f, err := s.tree.Include(s.arch, name)
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrInvalid) {
			s.err = err
		}
		return nil, err
	}
	s.opened[filepath.FromSlash(name)] = true
	return memFile{bytes.NewReader(f.Text)}, nil
}

// A memFile is a regular file in memory, and its own FileInfo.
type memFile struct{ *bytes.Reader }

func (f memFile) Stat() (fs.FileInfo, error) { return f, nil }
func (memFile) Close() error                 { return nil }
func (memFile) Name() string                 { return "" }
func (memFile) Mode() fs.FileMode            { return 0o444 }
func (memFile) ModTime() time.Time           { return time.Time{} }
func (memFile) IsDir() bool                  { return false }
func (memFile) Sys() any                     { return nil }
