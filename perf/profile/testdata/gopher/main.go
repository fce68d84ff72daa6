// Gopher is as hot.c.
package main

import (
	"os"
	"strconv"
	"syscall"
)

var sink uint64

func mix() {
	for i := range uint64(1_000_000) {
		sink = sink*31 + i
	}
}

//go:noinline
func burn(ms int64) {
	var used syscall.Rusage
	for ms == 0 || used.Utime.Nano() < ms*1e6 {
		mix()
		syscall.Getrusage(syscall.RUSAGE_SELF, &used)
	}
}

func main() {
	ms, _ := strconv.ParseInt(os.Args[len(os.Args)-1], 10, 64)
	os.Stdout.WriteString("\n")
	burn(ms)
}
