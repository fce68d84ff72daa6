package symbol

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/perfloom/perfloom/internal/host"
)

// A Process names the addresses of one live process. It reads the process's
// mappings again when they may have changed, and keeps the last that it saw
// once the process has gone. It is safe for concurrent use.
type Process struct {
	resolver *Resolver
	pid      int

	mu     sync.Mutex
	maps   []host.Mapping
	readAt time.Time
}

// Process returns a view of a live process, which may still be stopped at its exec.
func (r *Resolver) Process(pid int) (*Process, error) {
	maps, err := r.opts.roots().Maps(pid)
	if err != nil {
		return nil, fmt.Errorf("process %d: %w", pid, err)
	}
	return &Process{resolver: r, pid: pid, maps: maps, readAt: r.now()}, nil
}

// Lookup is like [File.Lookup], and returns the address at run time. It
// searches the executable, then the libraries that are loaded by now.
func (p *Process) Lookup(name string) (Symbol, error) {
	maps := p.mappings(0)
	exe, _ := os.Readlink(p.resolver.proc(p.pid, "exe"))
	var code []Mapping
	for _, m := range maps {
		switch mapping := p.mapping(m); {
		case !m.Exec || mapping.isAnonymous():
		case m.Path == exe:
			code = slices.Insert(code, 0, mapping)
		default:
			code = append(code, mapping)
		}
	}
	var unread []error
	for _, m := range code {
		f, linked, err := p.resolver.locate(m, m.End)
		if f == nil {
			unread = append(unread, err)
			continue
		}
		s, err := f.Lookup(name)
		if err == nil {
			s.Addr += m.End - linked
		}
		if !errors.Is(err, ErrNotFound) {
			return s, err
		}
	}
	err := fmt.Errorf("%w %q in %q or the libraries loaded so far", ErrNotFound, name, exe)
	return Symbol{}, errors.Join(err, errors.Join(unread...))
}

// SymbolAt is like [Resolver.SymbolAt].
func (p *Process) SymbolAt(addr uint64) (Symbol, error) {
	m, ok := p.find(addr)
	if !ok {
		return Symbol{}, fmt.Errorf("%w at %#x in process %d", ErrNotFound, addr, p.pid)
	}
	return p.resolver.SymbolAt(m, addr)
}

// AppendFrames is like [Resolver.AppendFrames].
func (p *Process) AppendFrames(dst []Frame, addr uint64) ([]Frame, error) {
	m, ok := p.find(addr)
	if !ok {
		return dst, nil
	}
	return p.resolver.AppendFrames(dst, m, addr)
}

// mappings returns mappings that are no older than age, if the process still has any.
func (p *Process) mappings(age time.Duration) []host.Mapping {
	p.mu.Lock()
	defer p.mu.Unlock()
	if now := p.resolver.now(); now.Sub(p.readAt) >= age {
		if maps, err := p.resolver.opts.roots().Maps(p.pid); err == nil && len(maps) > 0 {
			p.maps = maps
		}
		p.readAt = now
	}
	return p.maps
}

// find returns the mapping of code that tells where an address belongs. Data is
// placed by the code of the same file, since zeroed data has no file of its own.
func (p *Process) find(addr uint64) (Mapping, bool) {
	for _, age := range []time.Duration{time.Second, 0} {
		maps := p.mappings(age)
		i := sort.Search(len(maps), func(i int) bool { return maps[i].End > addr })
		if i == len(maps) || addr < maps[i].Start {
			continue
		}
		if maps[i].Exec {
			return p.mapping(maps[i]), true
		}
		if maps[i].Inode == 0 && i > 0 && maps[i-1].End == maps[i].Start {
			i--
		}
		for _, m := range maps {
			if m.Exec && m.Inode != 0 && m.Inode == maps[i].Inode && m.Path == maps[i].Path {
				return p.mapping(m), true
			}
		}
	}
	return Mapping{}, false
}

func (p *Process) mapping(m host.Mapping) Mapping {
	return Mapping{PID: p.pid, Start: m.Start, End: m.End, Offset: m.Offset, Path: m.Path, Inode: m.Inode}
}
