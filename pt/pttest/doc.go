// Package pttest makes Intel Processor Trace of real programs on machines that
// have no such hardware, for testing code that reads it.
//
// [Record] single-steps a program under ptrace, once. [Run.Encode] then writes
// the trace that a processor would have written for that run, under any
// [Options] and as often as wanted. Each [Trace] comes with the instructions
// and edges that a decoder must find in it.
//
// The trace is that of the program's first thread, in user mode. Stepping is
// some ten thousand times slower than running, so keep programs small or name
// the function that matters in [RecordOptions].
//
// The package works on Linux on amd64, with 64-bit and 32-bit programs.
package pttest
