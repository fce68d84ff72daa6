// Busy is busy.c in Go, but for the pages and the status.
package main

import (
	"fmt"
	"os"
	"strconv"
	"syscall"
)

var sum int

//go:noinline
func hotLoop(n int) {
	for i := range n {
		sum += i
	}
}

func main() {
	ms, _ := strconv.ParseInt(os.Args[2], 10, 64)
	if ms < 0 {
		fmt.Println("running")
	}
	for usage := new(syscall.Rusage); ms < 0 || usage.Utime.Nano() < ms*1e6; {
		hotLoop(1e6)
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, usage)
	}
}
