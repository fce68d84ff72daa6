//go:build linux && amd64

package pttest

import "github.com/perfloom/perfloom/internal/x86"

// A step is an instruction that ran, or a point at which the thread was taken
// away. The step after an opRun has the address that it led to.
type step struct {
	addr uint64
	op   op
	size uint8
	kind x86.Kind
	mode x86.Mode
}

type op uint8

const (
	opRun       op = iota // the instruction ran
	opSyscall             // it ran and entered the kernel
	opInterrupt           // a fault or a signal came before the instruction at addr
	opLeave               // the stepped function returned to addr
)

func (s step) ran() bool { return s.op <= opSyscall }

// end returns the address after the instruction.
func (s step) end() uint64 { return s.addr + uint64(s.size) }

// silent reports whether the step leaves nothing in a trace.
func (s step) silent() bool {
	return s.op == opRun && (!s.kind.IsBranch() || s.kind == x86.Jump || s.kind == x86.Call)
}

// A history collects steps, less what a trace cannot show.
type history struct {
	steps []step
	// since indexes, by address, the silent steps that end the history.
	since map[uint64]int
}

// add appends a step. Coming back to an address by silent steps alone drops
// that round: a trace cannot count the rounds of a REP instruction or of a loop
// of direct jumps, and shows each instruction in them once.
func (h *history) add(s step) {
	if i, ok := h.since[s.addr]; ok {
		for _, dropped := range h.steps[i:] {
			delete(h.since, dropped.addr)
		}
		h.steps = h.steps[:i]
	}
	if s.silent() {
		h.since[s.addr] = len(h.steps)
	} else {
		clear(h.since)
	}
	h.steps = append(h.steps, s)
}

// interrupt notes that the kernel took the thread before it ran s, unless the
// kernel has it already.
func (h *history) interrupt(s step) {
	if n := len(h.steps); n > 0 && h.steps[n-1].op == opRun {
		h.add(step{addr: s.addr, mode: s.mode, op: opInterrupt})
	}
}
