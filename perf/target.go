//go:build linux

package perf

import (
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// A Target says whom to measure. Targets are values: their methods return a
// changed copy, and any number of handles can be opened on one.
type Target interface {
	// OnCPUs limits the target to what happens on the given CPUs. With no
	// arguments it covers every online CPU, but each one separately, which
	// gives a task target per-CPU counts. It replaces any earlier choice of CPUs.
	OnCPUs(cpus ...int) Target

	// FollowChildren says whether the processes that a task target starts from
	// now on are measured too. A thread that follows children also follows the
	// threads that it starts. The default is true for a [Cmd] and false for
	// the rest. It means nothing to CPU and cgroup targets.
	FollowChildren(follow bool) Target

	scope() scope
}

// Self is the calling process, with all its threads as in [Process].
func Self() Target { return scope{kind: processKind, id: os.Getpid()} }

// Process is every thread that a process has, and every thread that it starts
// later. No thread is measured twice.
//
// Following threads but not children takes Linux 5.13. On older kernels use
// FollowChildren(true).
func Process(pid int) Target { return scope{kind: processKind, id: pid} }

// CurrentThread is the operating-system thread of the caller, who must hold it
// with [runtime.LockOSThread] from before this call until the measurement ends.
func CurrentThread() Target { return Thread(unix.Gettid()) }

// Thread is one thread of any process.
func Thread(tid int) Target { return scope{kind: threadKind, id: tid} }

// CPUs is everything that runs on the given CPUs or, with no arguments, on all
// that are online when a handle is opened.
func CPUs(cpus ...int) Target { return scope{kind: cpuKind}.OnCPUs(cpus...) }

// Cgroup is the tasks in a cgroup and its descendants, on cgroup v1 or v2.
// A path inside a cgroup mount is that folder, and any other is relative to
// the mount.
func Cgroup(path string) Target { return scope{kind: cgroupPathKind, path: path, perCPU: true} }

// CgroupFD is like [Cgroup] for the open folder of a cgroup. The descriptor
// stays the caller's, and is needed only while a handle is being opened.
func CgroupFD(fd int) Target { return scope{kind: cgroupFDKind, id: fd, perCPU: true} }

// Roots says where procfs and sysfs are, for an agent that sees the host's
// under other folders. Cgroup mounts are looked for below Sys.
type Roots struct {
	Proc string // "/proc" if empty
	Sys  string // "/sys" if empty
}

type scopeKind int

const (
	threadKind scopeKind = iota
	processKind
	cpuKind
	cgroupPathKind
	cgroupFDKind
)

// A scope is what every Target comes down to.
type scope struct {
	kind     scopeKind
	id       int    // a thread, a process or a cgroup's descriptor
	path     string // a cgroup
	cmd      *Cmd   // set if the process is a command
	children bool
	perCPU   bool  // every descriptor is bound to a CPU
	cpus     []int // sorted; empty for all
}

func (s scope) scope() scope { return s }

func (s scope) OnCPUs(cpus ...int) Target {
	s.perCPU, s.cpus = true, slices.Compact(slices.Sorted(slices.Values(cpus)))
	return s
}

func (s scope) FollowChildren(follow bool) Target {
	s.children = follow
	return s
}

func (s scope) isTask() bool   { return s.kind == threadKind || s.kind == processKind }
func (s scope) isCgroup() bool { return s.kind == cgroupPathKind || s.kind == cgroupFDKind }

// inherits reports whether new tasks get copies of the events.
func (s scope) inherits() bool { return s.kind == processKind || s.kind == threadKind && s.children }

func (s scope) String() string {
	switch s.kind {
	case threadKind:
		return fmt.Sprintf("thread %d", s.id)
	case processKind:
		return fmt.Sprintf("process %d", s.id)
	case cgroupPathKind:
		return fmt.Sprintf("cgroup %q", s.path)
	case cgroupFDKind:
		return fmt.Sprintf("the cgroup of descriptor %d", s.id)
	}
	if len(s.cpus) == 0 {
		return "all CPUs"
	}
	return fmt.Sprintf("CPUs %v", s.cpus)
}
