package main

import (
	"fmt"
	"math/bits"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// A scanner is a vector scanner being written: the part that all share.
type scanner struct {
	*asm
	pool   pool
	tables reg.GPVirtual // points at the pool
	in     reg.GPVirtual // where the bytes being unpacked start,
	offset reg.GPVirtual // and their offset in the trace
	pos    reg.GPVirtual // of a packet, from in
	out    reg.GPVirtual // where their packets go
	slot   reg.GPVirtual // of a packet, from out, in words
	lastIP reg.GPVirtual

	scratch reg.GPVirtual // aligned to a cache line
	outEnd  operand.Mem
	inEnd   operand.Mem // the last in at which there is enough to read
}

// begin writes the prologue of a scanner that reads up to reach bytes from in on.
func (a *asm) begin(name string, scratchSize, reach int) *scanner {
	a.Function(name)
	a.SignatureExpr("func(out []struct{ value, meta uint64 }, in []byte, offset, lastIP uint64) (packets, size int, newIP uint64)")
	s := &scanner{
		asm: a, pool: pool{name: name + "Pool"},
		tables: a.GP64(), in: a.GP64(), offset: a.GP64(), pos: a.GP64(), out: a.GP64(), slot: a.GP64(),
		lastIP: a.GP64(), scratch: a.GP64(), outEnd: a.AllocLocal(8), inEnd: a.AllocLocal(8),
	}
	a.JMP(label("findPool"))
	a.Label("start")
	a.Load(a.Param("in").Base(), s.in)
	a.Load(a.Param("out").Base(), s.out)
	a.Load(a.Param("offset"), s.offset)
	a.Load(a.Param("lastIP"), s.lastIP)
	a.LEAQ(a.AllocLocal(scratchSize+blockSize).Offset(blockSize-1), s.scratch)
	a.ANDQ(imm(-blockSize), s.scratch)

	t := a.GP64()
	a.Load(a.Param("out").Len(), t)
	a.SHLQ(imm(packetShift), t)
	a.ADDQ(s.out, t)
	a.MOVQ(t, s.outEnd)
	a.Load(a.Param("in").Len(), t)
	a.LEAQ(at(s.in, -reach, t), t)
	a.MOVQ(t, s.inEnd)

	s.clear(s.pos, s.slot)
	a.CMPQ(s.in, s.inEnd)
	a.JGT(label("stop"))
	return s
}

// end writes the return, at the packet that pos and slot give, and the pool.
func (s *scanner) end() {
	s.Label("stop")
	s.VZEROUPPER()
	t := s.GP64()
	s.LEAQ(s.packet(), s.out)
	s.SUBQ(s.Load(s.Param("out").Base(), t), s.out)
	s.SHRQ(imm(packetShift), s.out)
	s.Store(s.out, s.Return("packets"))
	s.SUBQ(s.Load(s.Param("in").Base(), t), s.in)
	s.ADDQ(s.pos, s.in)
	s.Store(s.in, s.Return("size"))
	s.Store(s.lastIP, s.Return("newIP"))
	s.RET()

	s.Label("findPool")
	s.emitPool(label("start"))
}

func (s *scanner) clear(registers ...reg.GPVirtual) {
	for _, r := range registers {
		s.XORL(r.As32(), r.As32())
	}
}

// packet returns the address of the packet at slot.
func (s *scanner) packet() operand.Mem { return at(s.out, 0).Idx(s.slot, 8) }

// An unpacked is a packet in registers.
type unpacked struct{ value, meta reg.GPVirtual }

func (s *scanner) store(p unpacked) {
	s.MOVQ(p.value, s.packet())
	s.MOVQ(p.meta, s.packet().Offset(8))
}

// tryEach tries forms in turn on the bytes at pos. If one fits, it jumps to
// found with the packet in p. Otherwise control goes on below it.
func (s *scanner) tryEach(forms []*form, p unpacked, found operand.LabelRef) {
	for i, f := range forms {
		next := fmt.Sprint("notSpecial", i)
		s.Commentf("%s: %s", f.packet.name, f.bits)
		s.try(f, p, label(next))
		s.ADDQ(s.offset, p.meta)
		s.ADDQ(s.pos, p.meta)
		s.JMP(found)
		s.Label(next)
	}
}

// try decodes one form, or jumps to next if the bytes are not of it.
func (s *scanner) try(f *form, p unpacked, next operand.LabelRef) {
	constant := func(v uint64) reg.GPVirtual {
		s.MOVQ(operand.U64(v), p.meta)
		return p.meta
	}
	for from := 0; from < f.fixedSize(); from += wordSize {
		to := min(from+wordSize, f.size())
		s.MOVQ(operand.U64(littleEndian(f.fixed[from:to])), p.value)
		s.XORQ(at(s.in, from, s.pos), p.value)
		if mask := littleEndian(f.mask[from:to]); bits.OnesCount64(mask) < 64 {
			s.TESTQ(p.value, constant(mask))
		}
		s.JNE(next)
	}
	if f.width() > 0 {
		s.MOVQ(at(s.in, f.lastWord(), s.pos), p.value)
		s.PEXTQ(constant(f.fieldBits(f.lastWord())), p.value, p.value)
	} else {
		s.clear(p.value)
	}
	aux := s.GP64()
	switch {
	case f.packet.style == branches:
		s.CMPQ(p.value, imm(1))
		s.JLS(next)
		s.BSRQ(p.value, aux)
		s.BTRQ(aux, p.value)
	case f.auxMask != 0:
		s.MOVBLZX(at(s.in, f.auxAt, s.pos), aux.As32())
		s.ANDL(operand.U32(f.auxMask), aux.As32())
	case f.signed:
		s.SHLQ(imm(64-f.width()), p.value)
		s.SARQ(imm(64-f.width()), p.value)
	}
	if f.setsIP() || f.packet.resetsIP {
		if f.keptIP() != 0 {
			s.ANDQ(constant(f.keptIP()), s.lastIP)
			s.ORQ(s.lastIP, p.value)
		}
		s.MOVQ(p.value, s.lastIP)
	}
	if constant(f.meta()); f.packet.style == branches || f.auxMask != 0 {
		s.SHLQ(imm(auxShift), aux)
		s.ORQ(aux, p.meta)
	}
}
