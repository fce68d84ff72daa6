//go:build linux

package perf_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os/exec"
	"runtime"
	"unsafe"

	"github.com/perfloom/perfloom/perf"
	"github.com/perfloom/perfloom/perf/event"
)

// balance is global, because a variable on a stack may move.
var balance int64

//go:noinline
func deposit(n int64) { balance += n }

// Find out who writes a variable of this process.
func ExampleTrap() {
	addr := uint64(uintptr(unsafe.Pointer(&balance)))
	trap, err := perf.Trap(perf.Self(), perf.TrapOptions{Data: 42}, event.Watchpoint(addr, 8, event.Write))
	if err != nil {
		log.Print(err) // arm64 refuses this
		return
	}
	defer trap.Close()

	go deposit(10)

	hit, err := trap.Next(context.Background())
	if err != nil {
		log.Print(err)
		return
	}
	// The PC is just after the store.
	fmt.Println(hit.Data, runtime.FuncForPC(uintptr(hit.PC-1)).Name())
}

// Stop a command at every tenth page fault, and print where it was.
func ExampleTrap_command() {
	cmd, err := perf.Command(exec.Command("ls", "/"))
	if err != nil {
		log.Print(err)
		return
	}
	defer cmd.Kill() //nolint:errcheck // it only cleans up
	trap, err := perf.Trap(cmd, perf.TrapOptions{Period: 10}, event.PageFaults.UserOnly())
	if err != nil {
		log.Print(err)
		return
	}
	defer trap.Close()

	for err = cmd.Start(); err == nil; {
		var hit perf.Hit
		if hit, err = trap.Next(context.Background()); err == nil {
			fmt.Printf("the code at %#x touched %#x\n", hit.PC, hit.Addr)
		}
	}
	if errors.Is(err, io.EOF) { // the command has exited
		err = cmd.Wait()
	}
	if err != nil {
		log.Print(err)
	}
}
