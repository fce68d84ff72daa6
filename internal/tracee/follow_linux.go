package tracee

import (
	"errors"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Stop is a thread that is about to receive SIGTRAP.
type Stop struct {
	TID  int
	PC   uint64
	Info unix.Siginfo

	// Again says that the thread was told to Step from this very state, but ran
	// a signal handler instead, and has now come back.
	Again bool
}

// A Handler decides what becomes of a SIGTRAP. It runs on the tracer's thread
// while the thread that it is told of stands still.
type Handler func(*Stop) Verdict

// A Verdict is a [Handler]'s answer.
type Verdict int

// The verdicts.
const (
	Pass    Verdict = iota // not this handler's: ask the next, then deliver it
	Swallow                // resume without the signal
	Step                   // likewise, but leave the kernel single-stepping over a watched instruction
)

// trapTrace is the si_code of the SIGTRAP that ends a single step.
const trapTrace = 2

// A follower keeps all threads of a process running under ptrace.
type follower struct {
	pid      int
	handlers []Handler
	steps    map[int]*stepping // by thread
}

// stepping is what is known of a thread that has been told to step.
type stepping struct {
	from     unix.PtraceRegs   // its state then; zero once it is known to have stepped
	diverted []unix.PtraceRegs // states that it left for a signal handler instead
}

// maxDiverted bounds that list, since a handler need not return.
const maxDiverted = 16

// follow resumes a process from its exec stop, reports that on started, and
// serves its stops until it exits. The process is left for its parent to reap.
func follow(pid int, handlers []Handler, started chan<- error) {
	err := seize(pid)
	if err != nil {
		_ = unix.Kill(pid, unix.SIGKILL) // it would stay stopped for ever
	}
	started <- err

	f := follower{pid: pid, handlers: handlers, steps: make(map[int]*stepping)}
	for {
		// Resuming a thread clears its stop, so only exits need to be consumed.
		r, err := waitFor(unix.P_ALL, 0, unix.WNOWAIT)
		switch {
		case err != nil, r.exited() && r.tid == pid: // the leader is reported last
			return
		case r.exited():
			delete(f.steps, r.tid)
			_, _ = waitFor(unix.P_PID, r.tid, 0) // it is there: nobody else reaps our tracees
		default:
			_ = f.resume(r) // fails only if the thread was killed, which is reported next
		}
	}
}

// seize trades the attachment that os/exec made for one by PTRACE_SEIZE, the
// only kind that lets job control work. SIGSTOP holds the process in between.
func seize(pid int) error {
	return errors.Join(
		unix.Kill(pid, unix.SIGSTOP),
		unix.PtraceDetach(pid),
		ptrace(unix.PTRACE_SEIZE, pid, unix.PTRACE_O_TRACECLONE|unix.PTRACE_O_EXITKILL),
		unix.Kill(pid, unix.SIGCONT),
	)
}

func (f *follower) resume(r report) error {
	switch {
	case r.event() == unix.PTRACE_EVENT_STOP && r.signal() != unix.SIGTRAP: // job control
		return ptrace(unix.PTRACE_LISTEN, r.tid, 0)
	case r.event() == unix.PTRACE_EVENT_STOP && unix.Tgkill(f.pid, r.tid, 0) != nil: // a clone, but no thread
		return unix.PtraceDetach(r.tid)
	}

	var regs unix.PtraceRegs
	if err := unix.PtraceGetRegs(r.tid, &regs); err != nil {
		return err
	}
	step := f.steps[r.tid]
	// A plain resume would cancel a step that has yet to happen, and the
	// kernel would never arm the thread's watchpoints again.
	request := unix.PTRACE_CONT
	if step != nil && step.from.PC() == regs.PC() {
		request = unix.PTRACE_SINGLESTEP
	}
	switch {
	case r.event() != 0:
		return ptrace(request, r.tid, 0)
	case r.signal() != unix.SIGTRAP:
		return ptrace(request, r.tid, uintptr(r.signal()))
	default:
		return f.trapped(r.tid, regs, request)
	}
}

// trapped resumes a thread from SIGTRAP, by request unless there is reason to do otherwise.
func (f *follower) trapped(tid int, regs unix.PtraceRegs, request int) error {
	stop := Stop{TID: tid, PC: regs.PC()}
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GETSIGINFO, uintptr(tid), 0, uintptr(unsafe.Pointer(&stop.Info)), 0, 0); errno != 0 {
		return errno
	}
	step := f.steps[tid]
	switch {
	case step == nil:
		step = new(stepping)
	case stop.Info.Code == trapTrace: // the step is done
		step.from = unix.PtraceRegs{}
		return ptrace(unix.PTRACE_CONT, tid, 0)
	case stop.Info.Code == int32(unix.SIGTRAP): // the step has led into a signal handler, and must go on there
		step.diverted = append(step.diverted[max(len(step.diverted)+1-maxDiverted, 0):], step.from)
		step.from = regs
		return ptrace(unix.PTRACE_SINGLESTEP, tid, 0)
	default:
		if i := slices.Index(step.diverted, regs); i >= 0 {
			stop.Again, step.diverted = true, step.diverted[:i]
		}
	}

	switch f.judge(&stop) {
	case Step:
		step.from, f.steps[tid] = regs, step
		return ptrace(unix.PTRACE_SINGLESTEP, tid, 0)
	case Swallow:
		return ptrace(request, tid, 0)
	default:
		return ptrace(request, tid, uintptr(unix.SIGTRAP))
	}
}

func (f *follower) judge(stop *Stop) Verdict {
	for _, h := range f.handlers {
		if verdict := h(stop); verdict != Pass {
			return verdict
		}
	}
	return Pass
}

// ptrace makes a request that takes a number and no address.
func ptrace(request, tid int, data uintptr) error {
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, uintptr(request), uintptr(tid), 0, data, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
