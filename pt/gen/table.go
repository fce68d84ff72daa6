package main

// table describes every packet in the chapter "Intel Processor Trace" of
// Intel's Software Developer's Manual, volume 3. See [layout] for the notation.
//
// A row's position is its Kind, so new rows go at the end.
var table = []row{
	{name: "PAD", doc: "is padding", keepsBlock: true,
		layouts: one("00")},
	{name: "TNT8", text: "tnt.8", doc: "tells which conditional branches were taken", style: branches,
		layouts: one("ttttttt0")},
	{name: "TNT64", text: "tnt.64", doc: "is the long form of TNT8", style: branches,
		layouts: one("02 A3 t*6")},

	{name: "TIP", doc: "gives the target of an indirect branch or an event", style: address,
		layouts: compressed("01101")},
	{name: "TIPPGE", text: "tip.pge", doc: "tells where tracing starts", style: address,
		layouts: compressed("10001")},
	{name: "TIPPGD", text: "tip.pgd", doc: "tells that tracing stops", style: address,
		layouts: compressed("00001")},
	{name: "FUP", doc: "gives the address at which an event happened", style: address, keepsBlock: true,
		layouts: compressed("11101")},

	{name: "PSB", doc: "marks a point at which decoding can start", resetsIP: true,
		layouts: one("02 82 02 82 02 82 02 82 02 82 02 82 02 82 02 82")},
	{name: "PSBEND", doc: "ends the status packets that follow a PSB",
		layouts: one("02 23")},
	{name: "OVF", doc: "tells that the processor dropped packets",
		layouts: one("02 F3")},
	{name: "STOP", doc: "tells that execution entered a TraceStop region",
		layouts: one("02 83")},
	{name: "ModeExec", text: "mode.exec", doc: "gives CS.L, CS.D and the interrupt flag",
		layouts: one("99 000--idl"),
		fields:  []field{{letter: 'l', name: "csl"}, {letter: 'd', name: "csd"}, {letter: 'i', name: "intFlag"}}},
	{name: "ModeTSX", text: "mode.tsx", doc: "tells that a transaction begins, commits or aborts",
		layouts: one("99 001---at"),
		fields:  []field{{letter: 't', name: "inTX"}, {letter: 'a', name: "abort"}}},
	{name: "PIP", doc: "gives CR3, and tells whether a guest is running",
		layouts: one("02 43 cccccccn c*5"),
		fields:  []field{{letter: 'c', name: "cr3", shift: 5, hex: true}, {letter: 'n', name: "nonRoot"}}},
	{name: "VMCS", doc: "gives the address of the current VMCS",
		layouts: one("02 C8 b*5"),
		fields:  []field{{letter: 'b', name: "base", shift: 12, hex: true}}},

	{name: "TSC", doc: "gives the low 56 bits of the time-stamp counter", keepsBlock: true,
		layouts: one("19 t*7"),
		fields:  []field{{letter: 't', name: "tsc"}}},
	{name: "TMA", doc: "aligns the crystal clock with the TSC packet before it", keepsBlock: true,
		layouts: one("02 73 c*2 -*1 f*1 -------f"),
		fields:  []field{{letter: 'c', name: "ctc"}, {letter: 'f', name: "fastCounter"}}},
	{name: "MTC", doc: "gives eight bits of the crystal clock", keepsBlock: true,
		layouts: one("59 c*1"),
		fields:  []field{{letter: 'c', name: "ctc"}}},
	{name: "CYC", doc: "counts the core cycles since the last CYC", keepsBlock: true,
		layouts: extensible("ccccc011", "ccccc111", "ccccccc1", "ccccccc0", 9),
		fields:  []field{{letter: 'c', name: "cycles"}}},
	{name: "CBR", doc: "gives the ratio of the core clock to the bus clock", keepsBlock: true,
		layouts: one("02 03 r*1 -*1"),
		fields:  []field{{letter: 'r', name: "ratio"}}},

	{name: "MNT", doc: "holds model-specific maintenance data", keepsBlock: true,
		layouts: one("02 C3 88 p*8"),
		fields:  []field{{letter: 'p', name: "payload", hex: true}}},
	{name: "PTW", doc: "holds the operand of a PTWRITE, of 8 bytes if wide and else of 4",
		layouts: []layout{{bits: "02 f0010010 p*4"}, {bits: "02 f0110010 p*8"}},
		fields:  []field{{letter: 'p', name: "payload", hex: true}, {name: "wide"}, fup}},

	{name: "EXSTOP", doc: "tells that execution stopped for a power event", keepsBlock: true,
		layouts: one("02 f1100010"),
		fields:  []field{fup}},
	{name: "MWAIT", doc: "gives the hints and extensions of an MWAIT that entered a C-state",
		layouts: one("02 C2 h*1 -*3 ------ee -*3"),
		fields:  []field{{letter: 'h', name: "hints", hex: true}, {letter: 'e', name: "ext"}}},
	// libipt reads the HW flag from bit 3, and Linux's perf from bit 7.
	{name: "PWRE", doc: "gives the C-state that a thread enters, and whether hardware chose it", keepsBlock: true,
		layouts: one("02 22 h------- ssssuuuu"),
		fields:  []field{{letter: 's', name: "state"}, {letter: 'u', name: "subState"}, {letter: 'h', name: "hw"}}},
	{name: "PWRX", doc: "gives the last and deepest C-state of a core, and why it woke", keepsBlock: true,
		layouts: one("02 A2 lllldddd ----wwww -*3"),
		fields:  []field{{letter: 'l', name: "last"}, {letter: 'd', name: "deepest"}, {letter: 'w', name: "wake", hex: true}}},

	{name: "CFE", doc: "reports a control-flow event, such as an interrupt",
		layouts: one("02 13 f--ttttt v*1"),
		fields:  []field{{letter: 't', name: "typ", text: "type"}, {letter: 'v', name: "vector"}, fup}},
	{name: "EVD", doc: "holds data for the CFE after it",
		layouts: one("02 53 --tttttt p*8"),
		fields:  []field{{letter: 't', name: "typ", text: "type"}, {letter: 'p', name: "payload", hex: true}}},
	{name: "TRIG", doc: "tells which triggers fired and, if counted, after how many instructions",
		layouts: []layout{{bits: "D9 f0m----- t*1"}, {bits: "D9 f1m----- t*1 c*2"}},
		fields: []field{{letter: 't', name: "triggers", hex: true}, {letter: 'c', name: "count"},
			{name: "counted"}, {letter: 'm', name: "multiple"}, fup}},

	{name: "BBP", doc: "begins a block of items, of 4 bytes each if narrow and else of 8",
		layouts: []layout{{bits: "02 63 0--ttttt", opens: 8}, {bits: "02 63 1--ttttt", opens: 4}},
		fields:  []field{{letter: 't', name: "typ", text: "type"}, {name: "narrow"}}},
	{name: "BIP", doc: "holds one item of a block, of 8 bytes if wide and else of 4", keepsBlock: true,
		layouts: []layout{{bits: "iiiii100 p*4", within: 4}, {bits: "iiiii100 p*8", within: 8}},
		fields:  []field{{letter: 'i', name: "id"}, {letter: 'p', name: "payload", hex: true}, {name: "wide"}}},
	{name: "BEP", doc: "ends a block",
		layouts: one("02 f0110011"),
		fields:  []field{fup}},
}

// fup is the bit that the manual calls IP: a FUP follows and belongs to this packet.
var fup = field{letter: 'f', name: "fup"}

// compressed returns the layouts of an IP packet, given its low five bits.
func compressed(opcode string) []layout {
	return []layout{
		{bits: "000" + opcode},
		{bits: "001" + opcode + " a*2"},
		{bits: "010" + opcode + " a*4"},
		{bits: "011" + opcode + " a*6", signed: true},
		{bits: "100" + opcode + " a*6"},
		{}, // reserved
		{bits: "110" + opcode + " a*8"},
	}
}
