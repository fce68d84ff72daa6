// Package flow turns Intel Processor Trace packets into the instructions,
// edges and events of the traced program.
//
// A trace records only what the code alone cannot tell, so decoding needs the
// code as well: an [Image]. A [Decoder] walks a trace step by step, and
// [Parallel] does so on all cores. A [Coverage] wants only the edges, and
// remembers what it has decoded, which makes it the one for fuzzers.
//
// # Edges
//
// An edge runs from an executed conditional branch (taken or not), indirect
// jump, indirect call, return or far transfer to the next executed
// instruction. No edge crosses an enable, a disable, an asynchronous event, an
// overflow or a gap. A PSB+ does not break one.
//
// # Gaps
//
// Decoding never fails. Missing code, a trace that does not fit the code and
// damaged packets are each reported as a [Gap] event, with the offset and the
// address, and decoding resumes as soon as the trace allows.
package flow
