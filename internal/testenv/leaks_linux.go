package testenv

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/perfloom/perfloom/internal/host"
)

// NoLeaks fails the test if it ends with a descriptor, a goroutine, a child
// process or a perf or BPF mapping that is not there now. Call it first, and
// not in parallel tests.
func NoLeaks(t testing.TB) {
	t.Helper()
	// The runtime opens its poller's descriptors on first use, and keeps them.
	if r, w, err := os.Pipe(); err == nil {
		r.Close()
		w.Close()
	}
	before := resources()
	t.Cleanup(func() {
		// A finalizer must not hide a leak by closing it while we wait.
		defer debug.SetGCPercent(debug.SetGCPercent(-1))
		// Goroutines that were told to end need a moment to do so.
		for end := time.Now().Add(10 * time.Second); ; time.Sleep(5 * time.Millisecond) {
			var leaks []string
			for id, what := range resources() {
				if _, ok := before[id]; !ok {
					leaks = append(leaks, what)
				}
			}
			if len(leaks) == 0 {
				return
			}
			if time.Now().After(end) {
				slices.Sort(leaks)
				t.Errorf("%d leaks:\n%s", len(leaks), strings.Join(leaks[:min(len(leaks), 20)], "\n"))
				return
			}
		}
	})
}

// resources describes what the process holds, under names that stay the same over time.
func resources() map[string]string {
	held := make(map[string]string)
	add := func(format string, args ...any) {
		what := fmt.Sprintf(format, args...)
		held[what] = what
	}

	fds, _ := filepath.Glob("/proc/self/fd/*")
	for _, fd := range fds {
		if target, err := os.Readlink(fd); err == nil { // the listing's own descriptor is gone
			add("descriptor %s: %s", filepath.Base(fd), target)
		}
	}
	maps, _ := host.Roots{}.Maps(os.Getpid())
	for _, m := range maps {
		if strings.Contains(m.Path, "perf_event") || strings.Contains(m.Path, "bpf-map") {
			add("mapping at %#x: %s", m.Start, m.Path)
		}
	}
	lists, _ := filepath.Glob("/proc/self/task/*/children")
	for _, list := range lists {
		pids, _ := os.ReadFile(list)
		for pid := range strings.FieldsSeq(string(pids)) {
			add("child process %s", pid)
		}
	}
	stacks := make([]byte, 1<<20)
	for stack := range strings.SplitSeq(string(stacks[:runtime.Stack(stacks, true)]), "\n\n") {
		// os/signal keeps its goroutine for good.
		if id, _, _ := strings.Cut(stack, " ["); !strings.Contains(stack, "os/signal.loop") {
			held[id] = stack
		}
	}
	return held
}
