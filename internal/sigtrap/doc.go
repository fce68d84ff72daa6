// Package sigtrap receives the SIGTRAPs that perf events send to this process.
// It is for Linux.
//
// The Go runtime treats them as fatal, whatever os/signal has been told, so the
// package puts a handler of its own before the runtime's. That handler is in
// assembly because it runs on any thread at any instruction, where no Go code
// may. It copies the signal to a queue, wakes a goroutine and returns.
package sigtrap
