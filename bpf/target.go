//go:build linux && (amd64 || arm64)

package bpf

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// A target is a set of processes to trace.
type target interface {
	// configure tells the programs how to recognise its members.
	configure(*kernelSettings)
	// members lists the processes that are in it now.
	members() ([]int, error)
	// gone reports whether it can have no more events.
	gone(*ledger) bool
}

func findTarget(opts Options, proc *procfs) (target, error) {
	switch {
	case opts.PID != 0:
		return findTree(opts.PID, proc)
	case opts.Cgroup != "":
		return findCgroup(opts.Cgroup, proc)
	}
	return machine{proc}, nil
}

type machine struct{ proc *procfs }

func (machine) configure(*kernelSettings) {}
func (m machine) members() ([]int, error) { return m.proc.Processes() }
func (machine) gone(*ledger) bool         { return false }

// A tree is a process and its descendants.
type tree struct {
	proc  *procfs
	found []int // parents before their children
}

func findTree(pid int, proc *procfs) (target, error) {
	s, err := proc.status(strconv.Itoa(pid))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("process %d: %w", pid, syscall.ESRCH)
	case err != nil:
		return nil, fmt.Errorf("process %d: %w", pid, err)
	case s.tgid != pid:
		return nil, fmt.Errorf("%d is a thread; give its process, %d", pid, s.tgid)
	}
	return &tree{proc, []int{pid}}, nil
}

func (*tree) configure(s *kernelSettings) { s.Tree = true }
func (*tree) gone(l *ledger) bool         { return l.followed() == 0 }

// members keeps those that it found before, whose parents may have exited since.
func (t *tree) members() ([]int, error) {
	all, err := t.proc.Processes()
	if err != nil {
		return nil, err
	}
	known := make(map[int]bool)
	for _, pid := range t.found {
		known[pid] = true
	}
	children := make(map[int][]int)
	for _, pid := range all {
		if s, err := t.proc.status(strconv.Itoa(pid)); err == nil && !known[pid] {
			children[s.ppid] = append(children[s.ppid], pid)
		}
	}
	for i := 0; i < len(t.found); i++ {
		t.found = append(t.found, children[t.found[i]]...)
	}
	return t.found, nil
}

// A cgroup is a v2 cgroup and its descendants.
type cgroup struct {
	proc *procfs
	dir  string // its folder
	path string // from the root of the hierarchy
	id   uint64
}

func findCgroup(name string, proc *procfs) (target, error) {
	dir, err := proc.Cgroup(name, "")
	if err != nil {
		return nil, err
	}
	id, err := inode(dir + "/.")
	if err != nil {
		return nil, fmt.Errorf("cgroup %s: %w", dir, errors.Unwrap(err))
	}
	mounts, err := proc.Mounts()
	if err != nil {
		return nil, err
	}
	c := &cgroup{proc: proc, dir: dir, id: id}
	for _, m := range mounts {
		if rest, ok := strings.CutPrefix(dir+"/", m.Dir+"/"); ok && m.Type == "cgroup2" {
			// Not path.Join: from inside a cgroup namespace, a root may start with "/..".
			c.path = "/" + strings.Trim(m.Root+"/"+rest, "/")
		}
	}
	return c, nil
}

func (c *cgroup) configure(s *kernelSettings) { s.Cgroup = c.id }

// gone waits for the exits of those that moved out, too.
func (c *cgroup) gone(l *ledger) bool {
	if l.followed() > 0 {
		return false
	}
	id, err := inode(c.dir)
	return errors.Is(err, fs.ErrNotExist) || err == nil && id != c.id
}

func (c *cgroup) members() ([]int, error) {
	if !c.proc.ours {
		return c.membersByPath()
	}
	var pids []int
	files := os.DirFS(c.dir)
	err := fs.WalkDir(files, ".", func(name string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() {
			var text []byte
			text, err = fs.ReadFile(files, path.Join(name, "cgroup.procs"))
			for field := range strings.FieldsSeq(string(text)) {
				if pid, _ := strconv.Atoi(field); pid != 0 { // 0 stands for one outside our namespace
					pids = append(pids, pid)
				}
			}
		}
		// Cgroups come and go, and a threaded one leaves the listing to its parent.
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENODEV) || errors.Is(err, syscall.EOPNOTSUPP) {
			return nil
		}
		return err
	})
	return pids, err
}

// membersByPath is for a procfs of another pid namespace, whose numbers
// cgroup.procs does not give.
func (c *cgroup) membersByPath() ([]int, error) {
	prefix := strings.TrimSuffix(c.path, "/") + "/"
	all, err := c.proc.Processes()
	return slices.DeleteFunc(all, func(pid int) bool { return !strings.HasPrefix(c.proc.cgroup(pid)+"/", prefix) }), err
}
