package symbol

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"strconv"
	"strings"
	"time"
)

const (
	kernelPath = "[kernel.kallsyms]"
	// kallsymsLife is how long the kernel's symbols are kept. Modules and BPF programs come and go.
	kallsymsLife = time.Minute
)

func (m Mapping) isKernel() bool { return m.PID == -1 || strings.HasPrefix(m.Path, kernelPath) }

// module returns the name of the module that a kernel mapping holds, or "" for
// the kernel itself. perf says "[name]" or "/lib/modules/.../name.ko.xz".
func (m Mapping) module() string {
	if strings.HasPrefix(m.Path, kernelPath) {
		return ""
	}
	name, _, _ := strings.Cut(strings.Trim(path.Base(m.Path), "[]"), ".")
	return strings.ReplaceAll(name, "-", "_")
}

func (r *Resolver) kernelBuildID(module string) (string, error) {
	name := "kernel/notes"
	if module != "" {
		name = "module/" + module + "/notes/.note.gnu.build-id"
	}
	notes, err := fs.ReadFile(r.opts.roots().SysFS(), name)
	if err != nil {
		return "", fmt.Errorf("the kernel's build id: in %s: %w", r.opts.roots().SysDir(), err)
	}
	return noteBuildID(notes, binary.NativeEndian.Uint16([]byte{0, 1}) == 1), nil
}

// bindKernel uses the running kernel's symbols if they are the mapping's, and
// else a vmlinux with its build id. Either may have moved since it was recorded.
func (r *Resolver) bindKernel(m Mapping, now time.Time) (key fileKey, toFile func(*File, uint64) (uint64, bool), err error) {
	if m.BuildID != "" {
		var running string
		if running, err = r.kernelBuildID(m.module()); err == nil {
			err = m.checkBuildID(running)
		}
	}
	if err == nil {
		key, err = r.bindKallsyms(now)
	}
	if err != nil && m.module() == "" {
		if found, ok := r.bindByID(m, now); ok {
			key, err = found, nil
		}
	}
	if err != nil {
		return key, nil, err
	}

	var shift uint64
	if anchor := strings.TrimPrefix(m.Path, kernelPath); m.module() != "" {
		shift, err = r.moduleBase(m.module())
		shift -= m.Start
	} else if anchor != "" && m.Offset != 0 {
		var s Symbol
		s, err = r.files.get(key, now).file.Lookup(anchor)
		shift = s.Addr - m.Offset
	}
	return key, func(f *File, addr uint64) (uint64, bool) {
		if shift == 0 || m.module() != "" {
			return addr + shift, true
		}
		// This is another boot, in which all but the kernel's own code lay elsewhere.
		i, ok := f.syms.byAddr.find(addr + shift)
		return addr + shift, ok && f.syms.syms[i].scope != scopeStub
	}, err
}

// bindByID finds a mapping's file in the .build-id trees alone.
func (r *Resolver) bindByID(m Mapping, now time.Time) (fileKey, bool) {
	key := fileKey{path: m.Path, buildID: m.BuildID}
	b := firstBinary(r.debugPlaces(m).byID(m.BuildID, binarySuffixes...), func(b *binaryFile) bool { return m.check(b) == nil })
	if b == nil {
		return key, false
	}
	defer b.close()
	err := r.load(key, b.elfFile, m, now)
	r.opts.warn(m.Path, err)
	return key, err == nil
}

func (r *Resolver) moduleBase(module string) (uint64, error) {
	list, err := fs.ReadFile(r.opts.roots().ProcFS(), "modules")
	if err != nil {
		return 0, fmt.Errorf("module %q: %w", module, err)
	}
	for line := range strings.Lines(string(list)) {
		if f := strings.Fields(line); len(f) >= 6 && f[0] == module {
			return strconv.ParseUint(f[5], 0, 64)
		}
	}
	return 0, fmt.Errorf("module %q is not loaded", module)
}

func (r *Resolver) bindKallsyms(now time.Time) (fileKey, error) {
	key := fileKey{path: kernelPath}
	if e := r.files.get(key, now); e != nil && now.Sub(e.loaded) < kallsymsLife {
		return key, nil
	}
	list, err := r.opts.roots().ProcFS().Open("kallsyms")
	if err != nil {
		return key, fmt.Errorf("in %s: %w", r.opts.roots().ProcDir(), err)
	}
	defer list.Close()
	f, err := parseKallsyms(list, r.files.limit)
	if err != nil {
		return key, fmt.Errorf("kallsyms: %w", err)
	}
	r.files.put(key, f, now)
	return key, nil
}

// parseKallsyms reads lines such as "ffffffffc0001000 t name\t[module]".
func parseKallsyms(list io.Reader, limit budget) (*File, error) {
	// The list gives no sizes, so the last symbol before a gap would name all of it.
	const longest = 256 << 10
	f, mem := new(File), limit
	lines := bufio.NewScanner(list)
	for lines.Scan() {
		hex, rest, _ := bytes.Cut(lines.Bytes(), []byte(" "))
		addr, err := strconv.ParseUint(string(hex), 16, 64)
		if err != nil || addr == 0 || len(rest) < 3 || rest[0] == 'A' || rest[0] == 'a' {
			continue
		}
		name, _, inModule := bytes.Cut(rest[2:], []byte("\t"))
		s := sym{addr: addr, end: addr + min(longest, math.MaxUint64-addr), scope: scopeLocal}
		switch {
		case isMarker(rest[2:]):
			continue
		case inModule:
			s.scope = scopeStub
		case rest[0] < 'a':
			s.scope = scopeGlobal
		}
		if string(name) == "_etext" || string(name) == "_einittext" || string(name) == "_end" {
			s.end = addr
		}
		if err := f.syms.add(name, s, &mem); err != nil {
			return nil, err
		}
	}
	if err := lines.Err(); err != nil {
		return nil, err
	}
	if len(f.syms.syms) == 0 {
		return nil, fmt.Errorf("%w: the kernel hides its addresses; get CAP_SYSLOG, "+
			"or set kernel.kptr_restrict to 0 and kernel.perf_event_paranoid to 1", fs.ErrPermission)
	}
	f.syms.rank()
	f.syms.index()
	f.size = limit - mem
	return f, nil
}

func (m Mapping) isVDSO() bool { return m.Path == "[vdso]" }

func (r *Resolver) bindVDSO(m Mapping, now time.Time) (fileKey, error) {
	e, err := r.readVDSO(m)
	if err != nil {
		if key, ok := r.bindByID(m, now); ok {
			return key, nil
		}
		return fileKey{}, err
	}
	key := fileKey{path: m.Path, buildID: e.buildID, size: int64(e.word)}
	return key, r.load(key, e, m, now)
}

// readVDSO copies the vDSO out of a mapping's process or, since all processes
// of one word size share it, out of this one.
func (r *Resolver) readVDSO(m Mapping) (*elfFile, error) {
	if e, err := readImage(r.proc(m.PID, "mem"), m.Start, m.End); err == nil && m.checkBuildID(e.buildID) == nil {
		return e, nil
	}
	self, err := os.Readlink(path.Join(r.opts.roots().ProcDir(), "self"))
	if err != nil {
		return nil, fmt.Errorf("vDSO: %w", err)
	}
	pid, _ := strconv.Atoi(self)
	maps, err := r.opts.roots().Maps(pid)
	if err != nil {
		return nil, fmt.Errorf("vDSO: %w", err)
	}
	for _, own := range maps {
		if own.Path == m.Path && (m.End == 0 || own.Start > math.MaxUint32 == (m.Start > math.MaxUint32)) {
			e, err := readImage(r.proc(pid, "mem"), own.Start, own.End)
			if err != nil {
				return nil, fmt.Errorf("vDSO: %w", err)
			}
			return e, m.checkBuildID(e.buildID)
		}
	}
	return nil, errors.New("vDSO: its process is out of reach, and this one has none of the same word size")
}

// readImage copies an ELF file out of a process's memory.
func readImage(memory string, start, end uint64) (*elfFile, error) {
	f, err := os.Open(memory)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	mem := budget(1 << 20)
	image, err := readFull(io.NewSectionReader(f, int64(start), int64(end-start)), end-start, &mem)
	if err != nil {
		return nil, err
	}
	return parseELF(bytes.NewReader(image), int64(len(image)))
}
