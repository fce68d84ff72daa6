package flow

import (
	"bytes"
	"encoding/binary"
	"math"
	"sync"

	"github.com/perfloom/perfloom/pt"
)

var le = binary.LittleEndian

// A token is the unit that a memo remembers: a run of up to eight TNT.8 and PAD
// packets, and the packet after it, which is its head. Where a token ends
// depends only on its own bytes, so the same stretch of a program gives the same
// tokens in every trace, whatever came before it.
type token struct {
	key
	run  int // bytes in the run
	size int // bytes in all; zero if the head cannot be remembered
}

// A key says exactly what a token does in a state, and no more: the payloads
// that cannot affect edges, such as times, are left out.
type key struct {
	run     uint64 // the bytes of the run
	payload uint64 // the bytes of the head after the first, masked
	tag     uint64 // the state's id, shifted left by 8, and the head's form.head
}

// hash is good in its high bits. The multipliers are arbitrary odd numbers.
func (k key) hash() uint64 {
	return k.run*0x9e3779b97f4a7c15 + k.payload*0xc2b2ae3d27d4eb4f + k.tag*0xd6e8feb86659fd93
}

// tokenWindow is enough bytes to hold any token.
const tokenWindow = 32

// A form tells how to make a key of a packet, given its opcode.
type form struct {
	mask uint64 // the bits of the payload that matter
	size uint8  // zero if the opcode does not tell
	head uint8  // stands for the opcode; PAD's for packets that do nothing
	kind pt.Kind
}

// forms holds a form for every opcode.
type forms struct {
	plain    [256]form // by the first byte
	extended [256]form // by the second byte, if the first is escape
}

// escape is the first byte of the extended opcodes. It is the only even byte
// that is neither a PAD nor a TNT.8.
const escape = 0x02

// allForms asks the packet decoder about every opcode.
var allForms = sync.OnceValue(func() *forms {
	var fs forms
	for i := range 256 {
		fs.plain[i], fs.extended[i] = probe(byte(i)), probe(escape, byte(i))
	}
	fs.plain[escape] = form{}
	fs.extended[psbBytes[1]] = form{kind: pt.PSB}
	return &fs
})

// probe finds the form of an opcode by decoding it with payloads of all zeros
// and all ones.
func probe(opcode ...byte) form {
	f := form{head: opcode[0]}
	valid := 0
	for _, fill := range []byte{0x00, 0xff} {
		b := bytes.Repeat([]byte{fill}, pt.MaxPacketSize)
		copy(b, opcode)
		var s pt.State
		p, size, err := s.Decode(b)
		if err != nil {
			continue
		}
		if s.Block != 0 || valid > 0 && size != int(f.size) {
			return form{}
		}
		f.kind, f.size = p.Kind(), uint8(size)
		valid++
	}
	switch f.kind {
	case pt.TSC, pt.TMA, pt.MTC, pt.CBR, pt.CYC:
		if valid < 2 {
			return form{kind: f.kind} // a CYC of several bytes
		}
		return form{size: f.size, kind: f.kind}
	case pt.PTW, pt.MWAIT, pt.EVD:
		return f.opcodeOnly()
	}
	if f.size == 0 || f.size > 9 {
		return form{}
	}
	f.mask = math.MaxUint64 >> (64 - 8*(f.size-1))
	return f
}

// opcodeOnly returns the form of an extended opcode with its payload left out.
func (f form) opcodeOnly() form {
	f.mask = 0xff
	return f
}

// adapt sets fs to the forms for m.
func (fs *forms) adapt(m *machine) {
	*fs = *allForms()
	for i, f := range fs.extended {
		switch {
		case (f.kind == pt.PIP || f.kind == pt.VMCS) && m.blind():
			fs.extended[i] = f.opcodeOnly()
		case f.kind == pt.TMA && m.opts.Errata&SKZ84 != 0:
			fs.extended[i] = form{}
		}
	}
}

// irregular returns the form of the packet at the start of b, if its first byte
// does not tell its size.
func (fs *forms) irregular(b *[pt.MaxPacketSize]byte) form {
	if b[0] == escape {
		f := fs.extended[b[1]]
		if f.kind == pt.PSB && string(b[:]) == psbBytes {
			return form{mask: 0xff, size: uint8(len(psbBytes)), head: escape}
		}
		return f
	}
	// A CYC ends with its first even byte, unless that is the escape of an OVF that
	// has cut it short (SKD007).
	if fs.plain[b[0]].kind == pt.CYC {
		for i, c := range b[1:4] {
			if c&1 == 0 && (c != escape || b[i+2] != ovfBytes[1]) {
				return form{size: uint8(i + 2)}
			} else if c&1 == 0 {
				break
			}
		}
	}
	return form{}
}
