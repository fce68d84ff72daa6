//go:build linux && (amd64 || arm64)

package bpf

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A scan finds the processes and libraries that were there before the programs
// were attached.
type scan struct {
	proc      *procfs
	libraries nameSet
	ledger    *ledger
	summary   *summary

	loads     []Event
	unscanned int // processes whose mappings this user may not read
}

// maxRounds bounds a scan of a tree whose unmarked members keep forking.
const maxRounds = 16

// run marks the target's members for the programs, which pass the marks on at
// each fork. A member may fork just before it is marked, so the search repeats
// until it has nothing to add.
func (s *scan) run(t target) error {
	seen := make(map[int]bool)
	for round, again := 0, true; again && round < maxRounds; round++ {
		pids, err := t.members()
		if err != nil {
			return fmt.Errorf("list the processes: %w", err)
		}
		again = false
		for _, pid := range pids {
			if seen[pid] {
				continue
			}
			seen[pid] = true
			marked, err := s.adopt(pid)
			if err != nil {
				return err
			}
			again = again || marked
		}
	}
	return nil
}

// adopt marks a process before it reads of it, so that no change falls between
// the reading and the events. It reports whether a mark was new.
func (s *scan) adopt(pid int) (marked bool, err error) {
	marked = s.ledger.set(pid, stateFollowed)
	p, tid, alive := s.proc.describe(pid)
	if !alive || s.ledger.has(pid, stateExited) {
		if marked {
			s.ledger.unfollow(pid)
		}
		return false, nil
	}
	maps, err := s.proc.Maps(tid)
	switch {
	case errors.Is(err, fs.ErrPermission):
		s.unscanned++
	case err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ESRCH):
		return false, err
	}
	for _, m := range maps {
		file := strings.TrimSuffix(m.Path, " (deleted)")
		if !m.Exec || m.Inode == 0 || !s.libraries.hasLibrary(path.Base(file)) || !p.addLibrary(file) {
			continue
		}
		marked = s.ledger.set(pid, stateLoader) || marked
		s.loads = append(s.loads, Event{
			Op: Load, Existing: true, Time: time.Now(),
			PID: pid, TID: pid, NamespacePID: p.NamespacePID, Comm: p.Comm, Cgroup: p.Cgroup, Container: p.Container,
			Path: file, Addr: m.Start, Size: m.End - m.Start, LiveBytes: p.LiveBytes,
		})
	}
	s.summary.procs[pid] = &tally{Process: p}
	return marked, nil
}
