//go:build linux

package perf

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/perfloom/perfloom/internal/host"
	"github.com/perfloom/perfloom/perf/event"
)

// A plan is a target resolved against the machine.
type plan struct {
	scope
	roots     host.Roots
	online    []int
	cgroup    int // a descriptor
	cgroupDir string
}

// newPlan resolves a target. The caller closes the result.
func newPlan(t Target, roots Roots) (*plan, error) {
	if t == nil {
		return nil, errors.New("no target given")
	}
	p := &plan{scope: t.scope(), roots: host.Roots(roots), cgroup: none}
	if p.isTask() && p.id <= 0 {
		return nil, fmt.Errorf("%v: %w", p.scope, unix.ESRCH)
	}
	var err error
	if p.online, err = p.roots.OnlineCPUs(); err != nil && (p.perCPU || !errors.Is(err, fs.ErrNotExist)) {
		return nil, err // a task on any CPU can do without sysfs
	}
	for _, cpu := range p.cpus {
		if !slices.Contains(p.online, cpu) {
			return nil, fmt.Errorf("CPU %d is offline or absent (%w); the online CPUs are %v", cpu, unix.ENODEV, p.online)
		}
	}
	switch p.kind {
	case processKind:
		err = p.checkProcfs()
	case cgroupPathKind:
		err = p.openCgroup()
	case cgroupFDKind:
		if p.id < 0 {
			return nil, fmt.Errorf("%v: %w", p.scope, unix.EBADF)
		}
		p.cgroup = p.id
		p.cgroupDir, _ = fs.ReadLink(p.roots.ProcFS(), "self/fd/"+strconv.Itoa(p.id)) // the kernel judges the descriptor
	}
	if err != nil {
		return nil, err
	}
	return p, nil
}

func (p *plan) close() {
	if p.kind == cgroupPathKind {
		unix.Close(p.cgroup)
	}
}

func (p *plan) openCgroup() (err error) {
	if p.cgroupDir, err = p.roots.Cgroup(p.path, "perf_event"); err != nil {
		return err
	}
	if p.cgroup, err = unix.Open(p.cgroupDir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err != nil {
		return fmt.Errorf("%v: %w", p.scope, &fs.PathError{Op: "open", Path: p.cgroupDir, Err: err})
	}
	return nil
}

// checkProcfs makes sure that the thread ids in procfs mean the same to
// perf_event_open, which takes them to be in the caller's PID namespace.
func (p *plan) checkProcfs() error {
	self, err := fs.ReadLink(p.roots.ProcFS(), "self")
	switch {
	case err != nil || self == strconv.Itoa(os.Getpid()):
		return nil
	case p.roots.Proc != "" && (p.cmd != nil || p.id == os.Getpid()):
		p.roots.Proc = "" // our own procfs has us and our children
		return p.checkProcfs()
	}
	return fmt.Errorf("%v: %s belongs to another PID namespace; run in that one (docker run --pid=host), or use a cgroup target",
		p.scope, p.roots.ProcDir())
}

// threads returns the threads to open descriptors on.
func (p *plan) threads() ([]int, error) {
	switch p.kind {
	case threadKind:
		return []int{p.id}, nil
	case processKind:
		tids, err := p.roots.Threads(p.id)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%v: %w in %s", p.scope, unix.ESRCH, p.roots.ProcDir())
		}
		return tids, err
	}
	return []int{none}, nil
}

// newcomers returns the threads that a process has besides the known ones.
func (p *plan) newcomers(known []int) ([]int, error) {
	var found []int
	// A listing can skip threads when one exits under it, so take two.
	for range 2 {
		tids, err := p.threads()
		if err != nil && !errors.Is(err, unix.ESRCH) {
			return nil, err
		}
		for _, tid := range tids {
			if _, ok := slices.BinarySearch(known, tid); !ok && !slices.Contains(found, tid) {
				found = append(found, tid)
			}
		}
	}
	return found, nil
}

// wentOffline reports whether a CPU that nobody asked for by number has gone
// offline since the plan was made.
func (p *plan) wentOffline(cpu int) bool {
	online, err := p.roots.OnlineCPUs()
	return err == nil && cpu != none && len(p.cpus) == 0 && !slices.Contains(online, cpu)
}

// A group is the events from first up to end, which the kernel schedules
// together, and the CPUs to open them on. A lone event is a group of one.
type group struct {
	first, end int
	cpus       []int
}

func (p *plan) groups(events []event.Event) []group {
	var groups []group
	first := 0
	for i := range events {
		if end := i + 1; end == len(events) || !events[end].Member {
			groups, first = append(groups, group{first, end, p.cpusFor(events[first:end])}), end
		}
	}
	return groups
}

// cpusFor returns the CPUs of the target on which all the events can run.
func (p *plan) cpusFor(events []event.Event) []int {
	cpus := p.cpus
	if len(cpus) == 0 {
		cpus = p.online
	}
	for _, ev := range events {
		if ev.CPUs != nil {
			cpus = slices.DeleteFunc(slices.Clone(cpus), func(cpu int) bool { return !slices.Contains(ev.CPUs, cpu) })
		}
	}
	if !p.perCPU && len(cpus) == len(p.online) {
		return []int{none}
	}
	return cpus
}

// objection says why an event must not be opened on the target, if it must not.
func (p *plan) objection(ev *event.Event) error {
	refuse := func(cause, remedy string) error {
		return &OpenError{Event: ev.Name, CPU: none, TID: none, Err: unix.EINVAL, Cause: cause, Remedy: remedy}
	}
	switch {
	case ev.Uncore && p.kind != cpuKind:
		return refuse("it counts for a whole package, not for "+p.String(), "measure all CPUs (-a)")
	case ev.Uncore && len(p.cpusFor([]event.Event{*ev})) == 0:
		return refuse(fmt.Sprintf("it is counted on CPUs %v only", ev.CPUs), "include one of them")
	case ev.Probe != "" && p.inherits():
		// The kernel would read the probe's name again at every clone, from the target's memory.
		return refuse("an inherited probe makes fork and clone fail in the target", "measure a cgroup (-G), CPUs (-a) or a single thread")
	}
	return nil
}
