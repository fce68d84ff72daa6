// This program uses what the header of TestRehearsal adds. The test replaces
// VFuture with the new version's name.
package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/perfloom/perfloom/perf"
	"github.com/perfloom/perfloom/perf/event"
	"github.com/perfloom/perfloom/uapi"
)

func main() {
	fmt.Println(uapi.PERF_RECORD_FUTURE, "is listed:", slices.Contains(uapi.Values[uapi.RecordType](), uapi.PERF_RECORD_FUTURE))

	a := uapi.Attr{FutureField: 42}
	a.Flags.SetFutureFlag(true)
	fmt.Println("flags:", a.Flags)
	newest, err := a.VFuture()
	check(err)
	fmt.Println("the new version keeps", newest.Attr().FutureField)
	if _, err := a.V0(); err != nil {
		fmt.Println("the first version lacks", err.(*uapi.FitError).Field)
	}

	runtime.LockOSThread()
	faults := event.PageFaults.UserOnly()
	counter, err := perf.Count(perf.CurrentThread(), perf.CountOptions{}, faults)
	if errors.Is(err, os.ErrPermission) {
		fmt.Println("not permitted to count:", err)
		return
	}
	check(err)
	defer counter.Close()
	const pages = 200
	touch(pages)
	readings, err := counter.Append(nil)
	check(err)
	fmt.Println("counted every page fault:", readings[0].Raw >= pages)

	faults.Attr.FutureField = 1
	_, err = perf.Count(perf.CurrentThread(), perf.CountOptions{}, faults)
	fmt.Println("this kernel lacks future_field:", err != nil && strings.Contains(err.Error(), "future_field"))
}

// touch faults in pages, each in a mapping too small for a huge page.
func touch(pages int) {
	for range pages {
		page, err := unix.Mmap(-1, 0, 1, unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANON)
		check(err)
		page[0] = 1
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
