// Package recording turns what perf records about an Intel PT trace into what
// package flow needs to decode it: the bytes, the code and the clock. It builds
// on any system.
//
// [Read] takes a perf.data file. For live records, use [New] and [Recording.Add].
//
// A recording has a [Stream] of bytes for each CPU or each thread, which is all
// that a packet decoder needs. Following the flow takes more, as one stream can
// pass through many processes and a process can replace its code. So
// [Recording.Traces] cuts the streams into traces of one thread and one address
// space each, and keeps [Recording.Image] in step with them.
//
// A recording names the mapped files but holds no code. The files must be at hand
// when it is decoded; see [Options]. One whose build id has changed is missing
// code, not wrong code.
//
// [Write] goes the other way, and wraps a bare trace for perf to decode.
package recording
