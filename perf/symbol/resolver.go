package symbol

import (
	"container/list"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"
)

// A Mapping says where the addresses from Start up to End come from, as an
// MMAP2 record or a line of /proc/PID/maps does.
type Mapping struct {
	// PID is the process, through which its own view of the file system is
	// reached. It is -1 for the kernel, and 0 if unknown.
	PID                int
	Start, End, Offset uint64
	// Path is as the kernel or perf reports it: a file, "[vdso]", "//anon",
	// or "[kernel.kallsyms]" with the name of the symbol that is at Offset, if any.
	Path string
	// BuildID, in hex, is the one that the file must have. Without it the file
	// must have the Inode. Without both, whatever is at Path is believed.
	BuildID string
	Inode   uint64
}

// A Resolver names the addresses of running or recorded programs. It keeps the
// files that it has read, within [Options.MaxBytes], so one Resolver can serve
// an agent for its whole life. It is safe for concurrent use.
type Resolver struct {
	opts Options
	now  func() time.Time

	mu       sync.Mutex
	files    fileCache
	bindings map[Mapping]binding
}

// A binding remembers what a mapping turned out to be.
type binding struct {
	key   fileKey
	err   error
	since time.Time
	// toFile turns an address of the mapping into one of the file.
	toFile func(f *File, addr uint64) (uint64, bool)
}

const (
	maxBindings = 1 << 12
	// recheck is how long a binding is believed. Paths and pids are reused.
	recheck = 5 * time.Second
	// idle is how long a file must go unused before it gives way to another's
	// DWARF. Otherwise two large files could evict each other at every address.
	idle = time.Minute
)

// NewResolver returns a Resolver with an empty cache.
func NewResolver(opts Options) *Resolver {
	return &Resolver{
		opts:     opts,
		now:      time.Now,
		files:    fileCache{limit: opts.maxBytes(), byKey: map[fileKey]*list.Element{}},
		bindings: map[Mapping]binding{},
	}
}

// AppendFrames appends the frames at an address in a mapping, as
// [File.AppendFrames] does. An error says why the mapping as a whole has no
// names; an address that merely has none is no error.
func (r *Resolver) AppendFrames(dst []Frame, m Mapping, addr uint64) ([]Frame, error) {
	f, linked, err := r.locate(m, addr)
	if f == nil {
		return dst, err
	}
	return f.AppendFrames(dst, linked), nil
}

// SymbolAt returns the function or variable that covers an address in a
// mapping, with its address at run time. The error is [ErrNotFound] if there is none.
func (r *Resolver) SymbolAt(m Mapping, addr uint64) (Symbol, error) {
	f, linked, err := r.locate(m, addr)
	if err != nil {
		return Symbol{}, err
	}
	if f != nil {
		if s, ok := f.SymbolAt(linked); ok {
			s.Addr += addr - linked
			return s, nil
		}
	}
	return Symbol{}, fmt.Errorf("%w at %#x in %q", ErrNotFound, addr, m.Path)
}

// BuildID returns the build id of the file, vDSO, kernel or module behind a
// mapping, or "" if it has none. It reads only headers, and keeps nothing.
func (r *Resolver) BuildID(m Mapping) (string, error) {
	switch {
	case m.isKernel():
		return r.kernelBuildID(m.module())
	case m.isVDSO():
		e, err := r.readVDSO(m)
		if err != nil {
			return "", err
		}
		return e.buildID, nil
	case m.isAnonymous():
		return "", nil
	}
	b, err := r.openMapped(m)
	if err != nil {
		return "", err
	}
	defer b.close()
	return b.buildID, nil
}

// locate returns the file behind an address, and the address that it has there.
// The file is nil if the address is not in it.
func (r *Resolver) locate(m Mapping, addr uint64) (*File, uint64, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := r.now()
	b, known := r.bindings[m]
	e := r.files.get(b.key, now)
	if !known || now.Sub(b.since) > recheck || b.err == nil && e == nil || m.isAnonymous() && !covers(e, addr) {
		// What a process that has exited left in the cache is still right.
		if fresh := r.bind(m, now); fresh.err == nil || e == nil || !errors.Is(fresh.err, fs.ErrNotExist) {
			b = fresh
		}
		if len(r.bindings) >= maxBindings {
			clear(r.bindings)
		}
		b.since = now
		r.bindings[m] = b
		e = r.files.get(b.key, now)
	}
	if b.err != nil {
		return nil, 0, b.err
	}
	linked, ok := b.toFile(e.file, addr)
	if !ok {
		return nil, 0, nil
	}
	return e.file, linked, nil
}

func covers(e *cached, addr uint64) bool {
	if e == nil {
		return false
	}
	_, ok := e.file.syms.byAddr.find(addr)
	return ok
}

// bind finds what is behind a mapping, and leaves it in the cache.
func (r *Resolver) bind(m Mapping, now time.Time) (b binding) {
	b.toFile = func(f *File, addr uint64) (uint64, bool) {
		bias, ok := f.bias(m, addr)
		return addr - bias, ok
	}
	switch {
	case m.isKernel():
		b.key, b.toFile, b.err = r.bindKernel(m, now)
	case m.isVDSO():
		b.key, b.err = r.bindVDSO(m, now)
	case m.isAnonymous():
		b.key, b.err = r.bindJIT(m.PID, now)
		b.toFile = func(_ *File, addr uint64) (uint64, bool) { return addr, true }
	default:
		b.key, b.err = r.bindFile(m, now)
	}
	if b.err != nil {
		b.key = fileKey{}
	}
	return b
}

func (r *Resolver) bindFile(m Mapping, now time.Time) (fileKey, error) {
	key := fileKey{path: m.Path, buildID: m.BuildID}
	if m.BuildID != "" && r.files.get(key, now) != nil {
		return key, nil
	}
	b, err := r.openMapped(m)
	if err != nil {
		return key, err
	}
	defer b.close()
	if m.BuildID == "" {
		key = statKey(m.Path, b.info)
	}
	return key, r.load(key, b.elfFile, m, now)
}

// load puts an ELF file in the cache, unless it is there.
func (r *Resolver) load(key fileKey, e *elfFile, m Mapping, now time.Time) error {
	if r.files.get(key, now) != nil {
		return nil
	}
	l := loader{Options: r.opts, path: m.Path, mem: r.files.limit}
	l.lineRoom = func(loaded budget) budget {
		// An eighth stays free for the names of other files.
		return r.files.room(now.Add(-idle)) - loaded - r.files.limit/8
	}
	f, err := l.load(e, r.debugPlaces(m))
	if err == nil {
		r.files.put(key, f, now)
	}
	return err
}

func (r *Resolver) proc(pid int, elem ...string) string {
	return filepath.Join(r.opts.roots().ProcDir(), strconv.Itoa(pid), filepath.Join(elem...))
}

// jail returns the root of a process's file system.
func (r *Resolver) jail(pid int) place {
	if pid <= 0 {
		return place{}
	}
	return place{jail: r.proc(pid, "root"), path: "/"}
}

func (r *Resolver) debugPlaces(m Mapping) debugSearch {
	return r.opts.debugPlaces(r.jail(m.PID), filepath.Join("/", m.Path))
}

// openMapped opens the file of a mapping, or a copy that has its build id.
func (r *Resolver) openMapped(m Mapping) (*binaryFile, error) {
	path := filepath.Join("/", strings.TrimSuffix(m.Path, " (deleted)"))
	var places []place
	if m.PID > 0 && (m.BuildID != "" || m.Inode != 0) {
		// The first and last reach a file that is deleted, but the first takes privilege.
		places = append(places,
			place{path: r.proc(m.PID, "map_files", fmt.Sprintf("%x-%x", m.Start, m.End))},
			r.jail(m.PID).join(path),
			place{path: r.proc(m.PID, "exe")})
	} else if m.PID > 0 {
		places = append(places, r.jail(m.PID).join(path))
	}
	own := place{path: filepath.Join(r.opts.Roots.Files, path)}
	places = append(append(places, own), r.debugPlaces(m).byID(m.BuildID, binarySuffixes...)...)
	if b := firstBinary(places, func(b *binaryFile) bool { return m.check(b) == nil }); b != nil {
		return b, nil
	}

	// Say what is wrong with the file in the obvious place.
	b, err := openBinary(own)
	if err != nil {
		return nil, err
	}
	if err := m.check(b); err != nil {
		b.close()
		return nil, err
	}
	return b, nil
}

func (m Mapping) check(b *binaryFile) error {
	if m.BuildID != "" {
		return m.checkBuildID(b.buildID)
	}
	if _, inode := deviceAndInode(b.info); m.Inode != 0 && inode != m.Inode {
		return fmt.Errorf("%q is %w: its inode is %d, and was %d", m.Path, ErrChanged, inode, m.Inode)
	}
	return nil
}

func (m Mapping) checkBuildID(id string) error {
	if m.BuildID == "" || sameBuildID(m.BuildID, id) {
		return nil
	}
	return fmt.Errorf("%q is %w: its build id is %q, and was %q", m.Path, ErrChanged, id, m.BuildID)
}
