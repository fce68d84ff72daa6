package recording

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/perfloom/perfloom/internal/host"
	"github.com/perfloom/perfloom/perf/perfdata"
	"github.com/perfloom/perfloom/perf/record"
)

const vdsoName = "[vdso]"

// files finds the files that were mapped.
type files struct {
	options  Options
	features *perfdata.Features
	buildIDs func() map[string]string // of the features, by path
	known    map[fileKey]lazyFile
}

type fileKey struct {
	path, buildID string
	narrow        bool // it is the vDSO of a 32-bit process
}

// narrow reports whether a vDSO that ends at this address is a 32-bit process's.
func narrow(end uint64) bool { return end <= 1<<32 }

// A lazyFile is looked for when a decoder first needs it.
type lazyFile func() io.ReaderAt

func (f lazyFile) ReadAt(p []byte, offset int64) (int, error) { return f().ReadAt(p, offset) }

func newFiles(o Options, features *perfdata.Features) files {
	// A pipe's build ids come among its records, so they are indexed at the last moment.
	index := func() map[string]string {
		ids := make(map[string]string)
		for _, b := range features.BuildIDs {
			ids[b.Path] = b.ID
		}
		return ids
	}
	return files{options: o, features: features, buildIDs: sync.OnceValue(index), known: make(map[fileKey]lazyFile)}
}

// BuildID returns, in hex, the build id that the file of a mapping had during the
// recording, or "" if that is unknown. Most recordings list the ids apart from the
// mappings. Unlike the other methods, it is safe for concurrent use.
func (r *Recording) BuildID(m *record.Mapping) string { return r.code.files.keyOf(m).buildID }

func (f *files) keyOf(m *record.Mapping) fileKey {
	listedAs, isNarrow := m.Path, m.Path == vdsoName && narrow(m.End)
	if isNarrow {
		listedAs = "[vdso32]"
	}
	return fileKey{m.Path, cmp.Or(m.BuildID, f.buildIDs()[listedAs]), isNarrow}
}

func (f *files) get(m *record.Mapping) io.ReaderAt {
	key := f.keyOf(m)
	if f.known[key] == nil {
		f.known[key] = sync.OnceValue(func() io.ReaderAt { return f.find(key) })
	}
	return f.known[key]
}

// find returns the file in its place or in perf's cache, if it is the right one.
func (f *files) find(key fileKey) io.ReaderAt {
	var data io.ReaderAt
	var err error
	cached := "elf"
	if key.path == vdsoName {
		data, err = f.ownVDSO(key)
		cached = "vdso"
	} else {
		data, err = openChecked(filepath.Join(f.options.Root, filepath.Clean(key.path)), key.buildID)
	}
	if err == nil {
		return data
	}
	if id := key.buildID; len(id) > 2 && strings.Trim(id, "0123456789abcdef") == "" {
		home, _ := os.UserHomeDir()
		dir := cmp.Or(f.options.BuildIDDir, filepath.Join(home, ".debug"))
		if data, err := openChecked(filepath.Join(dir, ".build-id", id[:2], id[2:], cached), id); err == nil {
			return data
		}
	}
	return missing{err}
}

// openChecked returns a regular file, which has the build id unless that is empty.
func openChecked(path, buildID string) (io.ReaderAt, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() { // to open a FIFO or a device could block, or do things
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return checked(onDisk(path), path, buildID)
}

func checked(data io.ReaderAt, name, buildID string) (io.ReaderAt, error) {
	if buildID == "" {
		return data, nil
	}
	f, err := elf.NewFile(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return data, checkBuildID(f, name, buildID)
}

func checkBuildID(f *elf.File, name, want string) error {
	// perf.data holds at most 20 bytes of an id.
	if got := buildIDOf(f); want != "" && got[:min(len(got), 40)] != want[:min(len(want), 40)] {
		return fmt.Errorf("%s has changed: its build id is %q, and was %s", name, got, want)
	}
	return nil
}

// buildIDOf returns the GNU build id of f in hex, or "".
func buildIDOf(f *elf.File) string {
	const headerSize, typeBuildID = 12, 3
	for _, p := range f.Progs {
		if p.Type != elf.PT_NOTE {
			continue
		}
		notes, _ := io.ReadAll(io.LimitReader(p.Open(), 64<<10))
		// A header ends with the note's type, and the owner's name follows it.
		mark := append(f.ByteOrder.(binary.AppendByteOrder).AppendUint32(nil, typeBuildID), "GNU\x00"...)
		if before, id, ok := bytes.Cut(notes, mark); ok && len(before) >= headerSize-4 {
			size := f.ByteOrder.Uint32(before[len(before)-4:])
			return hex.EncodeToString(id[:min(uint64(size), uint64(len(id)))])
		}
	}
	return ""
}

// ownVDSO returns this process's vDSO, if it is the recording's too.
func (f *files) ownVDSO(key fileKey) (io.ReaderAt, error) {
	if release := f.features.OSRelease; key.buildID == "" && release != "" && release != perfdata.HostFeatures().OSRelease {
		return nil, fmt.Errorf("the vDSO of kernel %s is not at hand", release)
	}
	maps, err := host.Roots{}.Maps(os.Getpid())
	for _, m := range maps {
		if m.Path == vdsoName && narrow(m.End) == key.narrow {
			code := make([]byte, m.End-m.Start)
			if _, err := onDisk("/proc/self/mem").ReadAt(code, int64(m.Start)); err != nil {
				return nil, err
			}
			return checked(bytes.NewReader(code), vdsoName, key.buildID)
		}
	}
	return nil, errors.Join(errors.New("this process has no vDSO of the traced one's word size"), err)
}
