package flow

import (
	"slices"

	"github.com/perfloom/perfloom/pt"
)

// A phase says how much of the flow is known.
type phase uint8

const (
	unsynced   phase = iota // no PSB yet, and nothing skipped
	skipping                // looking for a PSB, after a gap
	disabled                // tracing is off
	running                 // tracing is on, and ip is known
	lost                    // after a gap, until a packet gives an address
	overflowed              // after an OVF, until a FUP or a TIP.PGE
)

// A role is what the next FUP is for.
type role uint8

const (
	fupAsync  role = iota // an asynchronous event, which a TIP or TIP.PGD completes
	fupStatus             // the address of the held packets, or of a change of the interrupt flag
	fupPassed             // the address of a PTWRITE that has been reported
	fupTx                 // a transaction begins or commits
	fupAbort              // a transaction aborts
)

type flags uint16

const (
	linked     flags = 1 << iota // an edge is pending: from is valid
	tentative                    // ip is from a FUP that a TIP.PGE may yet overrule
	async                        // an asynchronous event at ip waits for its target
	starved                      // missing code has been reported, and nothing has run since
	inPSB                        // between PSB and PSBEND
	sawFUP                       // this PSB+ had a FUP
	inTx                         // in a transaction
	nextTx                       // what inTx is about to be
	interrupts                   // the interrupt flag of the last MODE.Exec
	defers                       // this processor has been seen to defer a TIP
)

// A state is, with the call stack, all that decides what packets mean. Fields
// that do not apply are zero, so that equal situations have equal states. It
// has no padding, which makes it a quick map key.
type state struct {
	ip     uint64 // the next instruction; it is not yet known to have run
	from   uint64 // the branch that led to ip
	bits   uint64 // TNT bits that wait behind a deferred TIP, the oldest in bit nbits-1
	lastIP uint64 // without the low 16 bits, which every IP packet replaces

	space, nextSpace Space
	mode, nextMode   Mode

	flags flags
	phase phase
	fup   role
	nbits uint8
	block uint8 // as in pt.State
}

func (s *state) is(f flags) bool { return s.flags&f != 0 }

func (s *state) set(f flags, on bool) {
	if s.flags &^= f; on {
		s.flags |= f
	}
}

// A machine is fed packets, and puts out what they prove to have happened. It
// never looks ahead, and follows the code only as far as a packet demands.
type machine struct {
	state
	stack callStack
	timer timer
	held  []heldPacket

	opts   Options
	offset int64 // of the current packet

	code codeCache
	view *view // of space and mode, or nil
	hint **run // where the run at ip may be found, and should be noted

	// A machine that serves a Coverage puts out only edges and result. Others put
	// out steps, and their events.
	edgesOnly bool
	edges     []Edge
	steps     []Block // one without instructions stands for the next event
	events    []Event
	result    Result

	// Troubled is set by overflows, gaps and missing code: by all that must not be
	// replayed from a memo.
	troubled bool
}

// A heldPacket is an event that waits for a FUP to give its address.
type heldPacket struct {
	kind   EventKind
	packet pt.Packet
}

// maxHeld is enough for an MWAIT, a PWRE and an EXSTOP.
const maxHeld = 3

func (m *machine) init(img *Image, opts Options, codeBytes int) {
	if img == nil {
		img = new(Image)
	}
	opts.Filters = slices.Clone(opts.Filters)
	m.opts, m.code = opts, codeCache{img: img, limit: codeBytes}
	m.restart()
}

// restart forgets all earlier packets.
func (m *machine) restart() {
	m.load(&state{space: m.opts.Space, nextSpace: m.opts.Space, mode: Mode64, nextMode: Mode64})
	m.stack.clear()
	m.timer, m.held = timer{}, m.held[:0]
}

func (m *machine) load(s *state) {
	if s.space != m.space || s.mode != m.mode {
		m.view = nil
	}
	m.state, m.hint = *s, nil
}

// begin prepares for a trace, and reports whether code has been replaced since
// the last one.
func (m *machine) begin() (replaced bool) {
	m.view, m.hint = nil, nil
	m.result.reset()
	return m.code.refresh()
}

// blind reports whether the machine ignores which address space it is in. That
// spares a memo from telling the processes of a fork server apart. It is safe
// only while nothing depends on the space, and nothing can come to.
func (m *machine) blind() bool {
	return m.edgesOnly && !m.code.spaces && !m.opts.Continue
}

// report puts out an event.
func (m *machine) report(e Event) {
	if m.edgesOnly && e.Kind != Gap && e.Kind != Overflow {
		return
	}
	e.Mode, e.Space, e.Offset, e.Time = m.mode, m.space, m.offset, m.timer.now
	if m.edgesOnly {
		m.result.count(&e)
		return
	}
	m.steps, m.events = append(m.steps, Block{}), append(m.events, e)
}

// hold keeps an event back until its address is known.
func (m *machine) hold(kind EventKind, p pt.Packet) {
	if len(m.held) == maxHeld {
		m.release(0)
	}
	if !m.edgesOnly {
		m.held = append(m.held, heldPacket{kind, p})
	}
}

// release reports the held events.
func (m *machine) release(ip uint64) {
	for _, h := range m.held {
		m.report(Event{Kind: h.kind, IP: ip, Packet: h.packet})
	}
	m.held = m.held[:0]
}

// leave forgets where the flow is.
func (m *machine) leave(p phase) {
	m.phase, m.ip, m.from, m.bits, m.nbits = p, 0, 0, 0, 0
	m.flags &^= linked | tentative | async
	m.hint = nil
}

// enter takes up the flow at ip, with no edge.
func (m *machine) enter(ip uint64) {
	m.leave(running)
	m.ip = ip
}

// gap reports that the flow is lost at ip.
func (m *machine) gap(ip uint64, err error) {
	m.report(Event{Kind: Gap, IP: ip, Err: err})
	m.lose(lost)
}

func (m *machine) lose(p phase) {
	m.leave(p)
	m.stack.clear()
	m.troubled = true
}

// adopt puts the mode and address space that packets have announced into force.
func (m *machine) adopt() {
	if m.mode != m.nextMode {
		m.mode, m.view, m.hint = m.nextMode, nil, nil
		m.report(Event{Kind: ModeChange, IP: m.ip})
	}
	m.adoptSpace()
}

func (m *machine) adoptSpace() {
	if m.space != m.nextSpace {
		m.space, m.view, m.hint = m.nextSpace, nil, nil
		m.report(Event{Kind: SpaceChange, IP: m.ip})
	}
}
