// Package tracee starts a command under ptrace and holds it at its exec, so
// that events can be opened on it before its first instruction. It is for Linux.
package tracee
