package symbol

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// isAnonymous reports whether a mapping is memory that a JIT compiler may have filled.
func (m Mapping) isAnonymous() bool {
	if m.isKernel() || m.isVDSO() {
		return false
	}
	// .NET maps its code twice through a memfd, so that no page is writable and executable.
	for _, prefix := range []string{"[", "//anon", "/anon_hugepage", "/dev/zero", "/SYSV", "/memfd:doublemapper"} {
		if strings.HasPrefix(m.Path, prefix) {
			return true
		}
	}
	return m.Path == ""
}

// bindJIT reads a process's /tmp/perf-PID.map, anew if it has changed.
func (r *Resolver) bindJIT(pid int, now time.Time) (fileKey, error) {
	name := func(pid int) string { return fmt.Sprintf("/tmp/perf-%d.map", pid) }
	list, info, err := r.jail(pid).join(name(r.innermostPID(pid))).open()
	if err != nil {
		list, info, err = place{path: filepath.Join(r.opts.Roots.Files, name(pid))}.open()
	}
	if err != nil {
		return fileKey{}, fmt.Errorf("no JIT map: %w", err)
	}
	defer list.Close()

	// One key serves all versions of a map, so that a growing one is cached once.
	version := statKey(name(pid), info)
	key := fileKey{path: version.path}
	if e := r.files.get(key, now); e != nil {
		// Reading takes about a microsecond for 100 bytes. Spend a tenth of the time on it at most.
		if e.version == version || now.Sub(e.loaded) < time.Duration(info.Size()>>20)*100*time.Millisecond {
			return key, nil
		}
	}
	f, err := parseJITMap(io.LimitReader(list, int64(r.files.limit)), r.files.limit)
	if err != nil {
		return key, fmt.Errorf("%s: %w", name(pid), err)
	}
	r.files.put(key, f, now).version = version
	return key, nil
}

// innermostPID returns the id by which a process knows itself.
func (r *Resolver) innermostPID(pid int) int {
	status, _ := os.ReadFile(r.proc(pid, "status"))
	for line := range strings.Lines(string(status)) {
		if ids, ok := strings.CutPrefix(line, "NSpid:"); ok {
			if own, err := strconv.Atoi(strings.TrimSpace(ids[strings.LastIndexByte(ids, '\t')+1:])); err == nil {
				return own
			}
		}
	}
	return pid
}

// parseJITMap reads lines of address, size and name. A later line replaces an
// earlier one where they overlap. Lines that are malformed, too long or not yet finished are skipped.
func parseJITMap(list io.Reader, limit budget) (*File, error) {
	f, mem := new(File), limit
	lines := bufio.NewReaderSize(list, maxName)
	for tooLong := false; ; {
		line, err := lines.ReadSlice('\n')
		if errors.Is(err, io.EOF) {
			break
		}
		if full := errors.Is(err, bufio.ErrBufferFull); full || tooLong && err == nil {
			tooLong = full
			continue
		}
		if err != nil {
			return nil, err
		}
		addr, line, ok1 := cutHex(line)
		size, line, ok2 := cutHex(line)
		if name := bytes.TrimSpace(line); ok1 && ok2 && len(name) > 0 {
			if err := f.syms.add(name, sym{addr: addr, size: size, end: addr + size}, &mem); err != nil {
				return nil, err
			}
		}
	}
	f.syms.index()
	f.size = limit - mem
	return f, nil
}

func cutHex(line []byte) (n uint64, rest []byte, ok bool) {
	digits, rest, _ := bytes.Cut(bytes.TrimLeft(line, " "), []byte(" "))
	n, err := strconv.ParseUint(strings.TrimPrefix(string(digits), "0x"), 16, 64)
	return n, rest, err == nil
}
