//go:build linux && amd64

package pttest

import (
	"github.com/perfloom/perfloom/internal/x86"
	"github.com/perfloom/perfloom/pt"
	"github.com/perfloom/perfloom/pt/flow"
)

// The simulated processor has a 25 MHz crystal, a 2 GHz TSC and a 3 GHz core.
// The three differ so that a decoder cannot get by with the wrong one.
const (
	ticksPerCrystal = 80
	nominalRatio    = 20
	coreRatio       = 30
	mtcPeriod       = 3
	ticksPerMTC     = ticksPerCrystal << mtcPeriod

	firstTick        = 1 << 32
	instructionTicks = 2
	kernelTicks      = 2000 // for a system call or an interrupt
)

var clock = flow.Clock{MTCPeriod: mtcPeriod, TSCRatioNum: ticksPerCrystal, TSCRatioDen: 1, NominalRatio: nominalRatio}

const (
	shortTNT    = 6
	longTNT     = 47
	maxDeferred = 8
)

// carry is the state that outlasts a trace, for [Options.After].
type carry struct {
	lastIP     uint64
	overflowed bool   // since the last IP
	now        uint64 // the TSC
	lastCYC    uint64 // the TSC up to which CYC packets have counted
	sincePSB   int    // bytes in earlier traces
}

// A stamped value waits for its packet, with the TSC at which it arose.
type stamped struct{ value, time uint64 }

// packets writes packets in the order and at the times that a processor does.
type packets struct {
	pt.Encoder
	carry
	opts *Options

	first     int // where the trace starts in the encoder's buffer
	psbEnd    int // where the last PSB+ ends in it
	mode      x86.Mode
	modeKnown bool // to a decoder that started at the last PSB
	dropping  bool // in an overflow

	tnt      stamped // by its first branch
	tntLen   int
	deferred []stamped
}

func (o *packets) start(opts *Options) {
	o.opts = opts
	if opts.After == nil {
		o.now, o.lastCYC = firstTick, firstTick
		o.psb(step{}, false)
		return
	}
	// A packet that finish cuts off gives the encoder its last IP.
	o.carry = opts.After.end
	o.FUP(o.lastIP)
	o.first, o.psbEnd = o.Len(), o.Len()
}

func (o *packets) finish() ([]byte, carry) {
	o.sincePSB += o.Len() - o.psbEnd
	return o.Bytes()[o.first:], o.carry
}

// advance lets time pass, and writes the MTC packets that fall into it.
func (o *packets) advance(ticks uint64) {
	end := o.now + ticks
	for at := o.now - o.now%ticksPerMTC + ticksPerMTC; o.opts.MTC && at <= end; at += ticksPerMTC {
		if o.now = at; o.ready() {
			o.MTC(uint8(at / ticksPerMTC))
		}
	}
	o.now = end
}

// ready prepares for a packet that must follow all earlier branches, and
// reports whether it may be written.
func (o *packets) ready() bool {
	if o.dropping {
		return false
	}
	o.flush()
	o.cyc(o.now)
	return true
}

// cyc dates the next packet.
func (o *packets) cyc(time uint64) {
	if o.opts.CYC && time > o.lastCYC {
		o.CYC((time - o.lastCYC) * coreRatio / nominalRatio)
	}
	o.lastCYC = time
}

// ip writes a packet with an address. The first after an overflow is whole,
// because decoders differ on whether the last IP survives one.
func (o *packets) ip(kind pt.Kind, addr uint64) {
	switch {
	case o.overflowed:
		o.IP(kind, addr, pt.Full)
	case kind == pt.TIP:
		o.TIP(addr)
	case kind == pt.TIPPGE:
		o.TIPPGE(addr)
	case kind == pt.TIPPGD:
		o.TIPPGD(addr)
	default:
		o.FUP(addr)
	}
	o.lastIP, o.overflowed = addr, false
}

// flush writes the TNT packet in the making, and the TIPs that waited for it.
func (o *packets) flush() {
	if o.tntLen == 0 {
		return
	}
	o.cyc(o.tnt.time)
	if o.tntLen > shortTNT {
		o.TNT64(o.tnt.value, o.tntLen)
	} else {
		o.TNT8(o.tnt.value, o.tntLen)
	}
	for _, tip := range o.deferred {
		o.cyc(tip.time)
		o.ip(pt.TIP, tip.value)
	}
	o.tntLen, o.deferred = 0, o.deferred[:0]
}

// bit notes a conditional branch or a compressed return.
func (o *packets) bit(taken bool) {
	if o.dropping {
		return
	}
	if o.tntLen == 0 {
		o.tnt = stamped{time: o.now}
	}
	if o.tnt.value <<= 1; taken {
		o.tnt.value |= 1
	}
	if o.tntLen++; o.tntLen == longTNT || o.tntLen == shortTNT && !o.opts.LongTNT {
		o.flush()
	}
}

// indirect notes an indirect jump or call.
func (o *packets) indirect(target uint64) {
	if o.opts.DeferTIPs && o.tntLen > 0 && len(o.deferred) < maxDeferred {
		o.deferred = append(o.deferred, stamped{target, o.now})
	} else if o.ready() {
		o.ip(pt.TIP, target)
	}
}

// arrive writes a packet that takes a decoder to s, after s's mode if need be.
func (o *packets) arrive(kind pt.Kind, s step) {
	if !o.ready() {
		return
	}
	if !o.modeKnown || o.mode != s.mode {
		o.setMode(s.mode)
	}
	o.ip(kind, s.addr)
}

func (o *packets) setMode(mode x86.Mode) {
	o.ModeExec(mode == x86.Mode64, mode == x86.Mode32, false)
	o.mode, o.modeKnown = mode, true
}

// transfer notes an uncompressed return or a far transfer to s.
func (o *packets) transfer(s step) { o.arrive(pt.TIP, s) }

// enable starts tracing at s.
func (o *packets) enable(s step) { o.arrive(pt.TIPPGE, s) }

// resume goes on at s after an overflow.
func (o *packets) resume(s step) { o.arrive(pt.FUP, s) }

// leave stops tracing on the way to an address that is not traced.
func (o *packets) leave(target uint64) {
	if o.ready() {
		o.ip(pt.TIPPGD, target)
	}
}

// enterKernel stops tracing at a system call.
func (o *packets) enterKernel() {
	if o.ready() {
		o.IP(pt.TIPPGD, 0, pt.Suppressed)
	}
}

// interrupt stops tracing before the instruction at addr.
func (o *packets) interrupt(addr uint64) {
	if o.ready() {
		o.ip(pt.FUP, addr)
	}
	o.enterKernel()
}

// drop starts an overflow: nothing more is written until ovf ends it.
func (o *packets) drop() {
	o.flush()
	o.dropping = true
}

func (o *packets) ovf() {
	o.dropping, o.overflowed = false, true
	o.cyc(o.now)
	o.OVF()
}

func (o *packets) psbDue() bool {
	return !o.dropping && o.sincePSB+o.Len()-o.psbEnd >= o.opts.PSBPeriod
}

// psb writes a PSB+ before the instruction s.
func (o *packets) psb(s step, enabled bool) {
	o.flush()
	o.PSB()
	o.lastIP, o.overflowed, o.modeKnown = 0, false, false
	o.cyc(o.now)
	if o.opts.TSC {
		o.TSC(o.now)
	}
	if o.opts.TSC && o.opts.MTC {
		o.TMA(uint16(o.now/ticksPerCrystal), uint16(o.now%ticksPerCrystal))
	}
	o.CBR(coreRatio)
	if enabled {
		o.setMode(s.mode)
		o.ip(pt.FUP, s.addr)
	}
	o.PSBEND()
	o.sincePSB, o.psbEnd = 0, o.Len()
}
